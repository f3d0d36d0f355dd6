"""`"x-quoted": true`: a string must occur in a source text."""

import contextvars
import functools
from typing import Any

from blackbox_mcts.text.words import fold

QUOTED = "x-quoted"

source_now = contextvars.ContextVar[str]("source")  # The validator cannot pass it to a keyword.


class QuotedKeyword:
    def __init__(self, parent: Any, value: Any, path: Any) -> None:
        self._is_on = value is True

    def validate(self, instance: Any) -> None:
        if self._is_on and not is_quoted(instance, source_now.get()):
            raise ValueError(f"{instance!r:.60} is not in the source")


def is_quoted(value: Any, source: str) -> bool:
    """In any case. A list counts by its items, and what is no string needs no source."""
    if isinstance(value, list):
        return all(is_quoted(item, source) for item in value)
    return not isinstance(value, str) or (bool(value.strip()) and fold(value).strip() in _folded(source))


_folded = functools.lru_cache(maxsize=64)(fold)
