"""From flags to objects: the only code that may import the adapters."""
