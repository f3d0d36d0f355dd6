"""Strings that end a text."""

from collections.abc import Sequence


def first_stop(text: str, stops: Sequence[str], added: int) -> int | None:
    """Where the first stop starts that ends in the last `added` characters."""
    found = (text.find(stop, max(0, len(text) - added - len(stop))) for stop in stops)
    return min((position for position in found if position >= 0), default=None)


def without_half_a_stop(text: str, stops: Sequence[str]) -> str:
    starts = (stop[:size] for stop in stops for size in range(1, len(stop)))
    return text[: len(text) - max((len(start) for start in starts if text.endswith(start)), default=0)]
