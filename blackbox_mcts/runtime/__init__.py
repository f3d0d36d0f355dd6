"""Batching, budgets, caching and the background loop."""
