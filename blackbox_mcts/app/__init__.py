"""The command line: the only part of this package that may import the adapters."""
