"""Output that a terminal shows and never obeys."""

import json
import logging
import re
import sys
from typing import Any

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_REMEMBERED_NOTICES = 100


def harmless(text: str) -> str:
    return _CONTROLS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def show(text: str, end: str = "\n") -> None:
    """A pipe or a file gets the exact text."""
    print(harmless(text) if sys.stdout.isatty() else text, end=end, flush=True)


def show_json(value: Any) -> None:
    written = json.dumps(value, ensure_ascii=False)
    print(_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", written), flush=True)


def tell(message: str) -> None:
    """One line on stderr, over the progress bar if there is one."""
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{erase}blackbox-mcts: {harmless(' '.join(message.splitlines()))}", file=sys.stderr, flush=True)


class Notices(logging.Handler):
    """Shows each of the library's warnings once."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown = {message} | (self._shown if len(self._shown) < _REMEMBERED_NOTICES else set())
            tell(message)
