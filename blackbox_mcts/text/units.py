"""The parts of a text that a rule can count or point at, each as its start and end."""

from collections.abc import Iterator

import regex

from blackbox_mcts.text.scanner import Scan, Span
from blackbox_mcts.text.sentences import sentence_ends
from blackbox_mcts.text.words import UNSPACED

_WORD = regex.compile(rf"{UNSPACED.pattern}|[^\W_](?:(?!{UNSPACED.pattern})[^\s—])*")
_LINE = regex.compile(r"\S(?:[^\n]*\S)?")
_PARAGRAPH = regex.compile(r"\S(?:[^\n]*\S)?(?:[^\S\n]*\n[^\S\n]*\S(?:[^\n]*\S)?)*")
_BULLET = regex.compile(r"(?m)^[ \t]*\K[-*+•][ \t]+[^\w\n]*\w(?:[^\n]*\S)?")
_LETTER = regex.compile(r"[^\W_]")
_TEXT = regex.compile(r"(?s)\S(?:.*\S)?")


def has_words(text: str) -> bool:
    return bool(_LETTER.search(text))


def _sentences(text: str, start: int) -> Iterator[Span]:
    for end in [*sentence_ends(text, start), len(text)]:
        if (found := _TEXT.search(text, start, end)) and has_words(found[0]):
            yield found.span()
            start = end


def _matches_of(pattern: regex.Pattern[str]) -> Scan:
    """A part needs a letter or a digit, so a rule of dashes is no paragraph."""
    return lambda text, start: (found.span() for found in pattern.finditer(text, start) if has_words(found[0]))


UNITS: dict[str, Scan] = {
    "words": _matches_of(_WORD),
    "sentences": _sentences,
    "lines": _matches_of(_LINE),
    "paragraphs": _matches_of(_PARAGRAPH),
    "bullets": _matches_of(_BULLET),
}
