"""Ready-made scorers that need no model."""
