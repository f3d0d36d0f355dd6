"""The search methods, and the text, model and score bookkeeping that they share."""
