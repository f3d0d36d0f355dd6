"""Ready-made soft scorers that need no model."""
