"""The searches. They use nothing that a user's own method cannot."""
