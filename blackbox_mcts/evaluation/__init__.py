"""Compares methods on a set of prompts: quality against cost."""
