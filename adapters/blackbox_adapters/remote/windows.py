"""Cuts a text that is too long for a classifier into pieces that it can read."""

import re

_WORD = re.compile(r"\S{1,12}\s*")  # A longer run, as in a script without spaces, counts as several words.


def words_in(text: str) -> list[str]:
    """Each with the spaces that follow it."""
    return _WORD.findall(text)


def windows(words: list[str], size: int, *, first_needed: int = 0) -> list[str]:
    """Runs of `size` words that cover `words[first_needed:]`, and may reach back before it.

    They overlap by a third, so that a phrase at the edge of one is whole in the next.
    """
    found, end = [], len(words)
    while True:
        start = max(0, end - size)
        found.append("".join(words[start:end]).strip())
        if start <= first_needed:
            return found
        end = start + size // 3
