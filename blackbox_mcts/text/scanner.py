"""Finds the parts of a text that grows a token at a time, without reading its start again."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

Span = tuple[int, int]
Scan = Callable[[str, int], Iterable[Span]]  # The parts of a text from an offset on.

_REMEMBERED_TEXTS = 64


class Scanner:
    def __init__(self, scan: Scan, undecided: Callable[[str, int], int] | None = None) -> None:
        """`undecided` gives the first offset from which more text could change the parts. By default, the last may."""
        self._scan, self._undecided = scan, undecided
        self._read: deque[tuple[str, tuple[Span, ...], int]] = deque(maxlen=_REMEMBERED_TEXTS)

    def spans(self, text: str) -> Sequence[Span]:
        earlier = (each for each in self._read.copy() if text.startswith(each[0]))  # Threads may share a rule.
        _, final, start = next(earlier, ("", (), 0))
        found = list(self._scan(text, start))
        open_from = self._undecided(text, start) if self._undecided else found[-1][0] if found else start
        closed = tuple(span for span in found if span[0] < open_from)
        further = max(closed[-1][1] if closed else start, open_from if self._undecided else start)
        self._read.appendleft((text, final + closed, further))
        return final + tuple(found)
