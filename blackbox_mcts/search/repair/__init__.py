"""The repairs that take another request."""
