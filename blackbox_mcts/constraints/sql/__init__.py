"""A reply that holds one SQL query, which only reads and which the database takes."""
