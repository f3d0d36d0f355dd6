"""Chooses the repair for a violation, and makes those that need no request."""
