"""Hard constraints."""
