"""Cuts a streamed body into its JSON events, wherever the network cut it."""

from collections.abc import Iterator

STREAM_TYPES = ("text/event-stream", "application/x-ndjson")


class Events:
    """Server-sent events, or one JSON object a line."""

    def __init__(self, content_type: str) -> None:
        self._is_sse = content_type == STREAM_TYPES[0]
        self._line = bytearray()
        self._data = bytearray()

    @property
    def waiting(self) -> int:
        """Bytes of an event that is not whole yet."""
        return len(self._line) + len(self._data)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """An empty chunk ends the body."""
        *ends, rest = (chunk or b"\n\n").split(b"\n")
        for end in ends:
            line, self._line = (self._line + end).rstrip(b"\r"), bytearray()
            name, _, value = line.partition(b":")
            if not self._is_sse:
                self._data = line
            elif name == b"data":
                self._data += value
            elif name == b"error":  # Older llama.cpp.
                self._data += b'{"error":' + value + b"}"
            if not line or not self._is_sse:
                event, self._data = bytes(self._data).strip(), bytearray()
                if event and event != b"[DONE]":
                    yield event
        self._line += rest
