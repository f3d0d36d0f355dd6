"""What every method builds on: prefixes, drafts, ratings, and the context that holds them."""
