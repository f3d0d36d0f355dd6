"""Agreement among samples."""
