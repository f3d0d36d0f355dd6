"""The background loop, batching, tasks and seeds."""
