"""Hosted models: one HTTP transport, and a file for each wire format."""
