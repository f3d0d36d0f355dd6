"""What a generation may spend, what it did spend, and the cache that spares it."""
