"""A number of words, sentences, lines, paragraphs, bullets or matches of a pattern."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from blackbox_mcts.constraints.expressions import (
    all_matches,
    compile_pattern,
    every_way,
    lone_characters,
    undecided,
)
from blackbox_mcts.constraints.placed import Placed
from blackbox_mcts.constraints.syntax import Syntax
from blackbox_mcts.errors import InputError, require_choice, require_count
from blackbox_mcts.provider import Hints
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.text.scanner import Scanner, Span
from blackbox_mcts.text.units import UNITS
from blackbox_mcts.violation import Missing, Place, Reword, Shorten, Violation

MAX_COUNT = 100_000

_ONE_MORE = {
    "words": Missing(place=Place.MORE, tokens=1),
    "sentences": Missing(place=Place.MORE, tokens=20),
    "lines": Missing(place=Place.LINE, opener="\n", tokens=12),
    "paragraphs": Missing(place=Place.LINE, opener="\n\n", tokens=30),
    "bullets": Missing(place=Place.LINE, opener="\n-", tokens=15),
}
_TOKENS_FOR_A_MATCH = {Place.START: 8, Place.WORD: 6, Place.LINE: 30}
_COMES_BY_ITSELF = 0.5  # With this share of its matches, a text gets the rest by going on.


class Count(Placed):
    """How many there must be of `unit`: words, sentences, lines, paragraphs, bullets, or matches of `pattern`.

    A reply with too many words, sentences, lines or paragraphs is asked for again, shorter. A bullet or a match too
    many is replaced, and the text goes on.

    Args:
        pattern: What counts as one, in place of the unit's own definition.
        opener: What begins one that is missing. After a space it goes between words, after a newline on a new line,
            after two in a new paragraph, and with neither at the start. By default, the pattern's fixed start.
        closer: What ends it, if the model does not. By default, the pattern's fixed end.
    """

    def __init__(
        self,
        unit: str = "matches",
        *,
        at_least: int | None = None,
        at_most: int | None = None,
        exactly: int | None = None,
        pattern: str | None = None,
        opener: str | None = None,
        closer: str | None = None,
    ) -> None:
        self.unit = checked_unit(unit, [*UNITS, "matches"])
        if (exactly is None) == (at_least is None and at_most is None):
            raise InputError(f"a count of {self.unit} needs a range; pass at_least, at_most or both, or else exactly.")
        for name, value in (("at_least", at_least), ("at_most", at_most), ("exactly", exactly)):
            require_count(name, 0 if value is None else value, least=0, most=MAX_COUNT)
        self.least, self.most = (at_least or 0, at_most) if exactly is None else (exactly, exactly)
        if self.most is not None and self.least > self.most:
            raise InputError(f"at_least is {at_least} and at_most is {at_most}, so no count fits; change one.")
        if pattern is None and self.unit == "matches":
            raise InputError(f"a count of matches needs a pattern; pass one, or a unit: {', '.join(UNITS)}.")
        self.pattern, self._given = pattern, (opener, closer)
        self._pattern = None if pattern is None else compile_pattern(pattern)
        self.looks_around = Syntax(pattern or "").looks_around
        self.spans = (
            _scanner_for(self._pattern, self.looks_around) if self._pattern else Scanner(UNITS[self.unit])
        ).spans
        self._one_more = self._one_missing(opener, closer)

    @property
    def name(self) -> str:
        return "count"

    @property
    def identity(self) -> str:
        return f"count {self.unit} {self.least} {self.most} {self.pattern!r} {self._given}"

    @property
    def description(self) -> str:
        if self.least == self.most:
            return f"exactly {self.most} {self._things}"
        bounds = [f"at least {self.least}"] if self.least else []
        if self.most is not None:
            bounds.append(f"at most {self.most}")
        return f"{' and '.join(bounds) or 'any number of'} {self._things}"

    @property
    def least_tokens(self) -> int:
        return self.least * {"matches": 0, "words": 1}.get(self.unit, 2)

    def violation(self, candidate: Candidate, /) -> Violation | None:
        text = candidate.text
        if self.most is not None and len(spans := self.spans(text)) > self.most:
            start, end = spans[self.most]
            if candidate.finished or not self._pattern or end < len(text):  # Or it may yet stop matching.
                return self._excess(start)
        if candidate.finished and self.least and (count := self._count(text)) < self.least:
            return Violation(len(text), reason=f"it has {count} {self._things}, and needs {self.least - count} more")
        return None

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        text, one = candidate.text, self._one_more
        count = self._count(text)
        if count >= self.least:
            return []
        if one.fits and count >= _COMES_BY_ITSELF * self.least:
            one = Missing(place=Place.MORE, tokens=1 + len(text) // 4 // count)
        if self.unit == "bullets" and count and self._given[0] is None:
            one = replace(one, opener="\n" + text[self.spans(text)[0][0] :].lstrip()[0])
        return [replace(one, count=self.least - count)]

    def hints(self, candidate: Candidate, /) -> Hints:
        if not candidate.is_a_retry or self.unit != "matches" or self.most is None:
            return Hints()
        return Hints(avoid=self._lone_characters if self._count(candidate.text) >= self.most else "")

    @property
    def _things(self) -> str:
        return f"matches of {self.pattern!r:.60}" if self.unit == "matches" else self.unit

    def _excess(self, start: int) -> Violation:
        reason = f"it has more than {self.most} {self._things}"
        if self.unit in ("matches", "bullets"):
            return Violation(start, reason=reason, repair=Reword(even_if_meant=True))
        words = self.most if self.unit == "words" and not self.least else None
        return Violation(start, reason=reason, repair=Shorten(limit=self.description, words=words))

    def _count(self, text: str) -> int:
        return len(self.spans(text))

    def _one_missing(self, opener: str | None, closer: str | None) -> Missing:
        if not isinstance(opener, str | None) or not isinstance(closer, str | None):
            raise InputError("an opener or a closer is a text; pass one.")
        if self.unit in _ONE_MORE and not opener:
            return _ONE_MORE[self.unit]
        start, end = Syntax(self.pattern or "").fixed_ends()
        opener, closer = opener or start, end if closer is None else closer
        if not opener or (opener[0] == " " and len(opener + closer) <= 2):  # One letter or mark opens nothing.
            return Missing(place=Place.WORD, fits=self._count, tokens=_TOKENS_FOR_A_MATCH[Place.WORD])
        place = {" ": Place.WORD, "\n": Place.LINE}.get(opener[:1], Place.START)
        return Missing(place=place, opener=opener, closer=closer, tokens=_TOKENS_FOR_A_MATCH[place])

    @functools.cached_property
    def _lone_characters(self) -> str:
        return lone_characters(self._pattern) if self._pattern else ""


def _scanner_for(pattern: regex.Pattern[str], looks_around: bool) -> Scanner:
    def scan(text: str, start: int) -> Iterator[Span]:
        return (found.span() for found in all_matches(pattern, text, start) if found[0])

    return Scanner(scan, functools.partial(undecided, every_way(pattern), looks_around=looks_around))


def checked_unit(unit: object, known: Sequence[str]) -> str:
    """In any case, and singular or plural."""
    name = str(unit).strip().lower()
    name = next((each for each in known if each in (name + "s", name + "es")), name)
    require_choice("unit", name, known)
    return name
