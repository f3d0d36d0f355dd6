"""JSON that a schema, a Pydantic model or a dataclass accepts."""
