"""Compares methods on a set of prompts: quality against cost."""

HOW_TO_ADD_THE_EXTRA = "run pip install '.[evaluate]' in a clone, and then this command again"
