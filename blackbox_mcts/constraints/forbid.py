"""A pattern that may match nowhere, and letter case as one."""

import bisect
import functools
from dataclasses import replace

from blackbox_mcts.constraint import Constraint, checked_on_fail
from blackbox_mcts.constraints.expressions import (
    compile_pattern,
    every_way,
    in_time,
    lone_characters,
    undecided,
)
from blackbox_mcts.constraints.syntax import Syntax
from blackbox_mcts.errors import InputError, require_choice
from blackbox_mcts.provider import Hints
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.text.markup import Plain, may_read_otherwise, plain
from blackbox_mcts.text.words import case_that_avoids
from blackbox_mcts.violation import Reword, Violation

_CONTEXT = 100  # Characters before a match that a pattern may look at.
_SHORTEST_WORD = 3
_OTHER_CASE = {"lower": r"[\p{Lu}\p{Lt}]", "upper": r"\p{Ll}"}


class Forbid(Constraint):
    """`pattern` may match nowhere in the continuation. Wording is rewound, and what the model means is redacted."""

    def __init__(self, pattern: str, *, on_fail: str | None = None) -> None:
        self.on_fail = checked_on_fail(on_fail)
        self._pattern = compile_pattern(pattern)
        self._every_way = every_way(self._pattern)
        self.looks_around = Syntax(pattern).looks_around
        if not self.looks_around and self._pattern.fullmatch(""):
            raise InputError(f"{pattern[:100]!r} matches an empty text, so it forbids all; use + in place of * or ?.")

    @property
    def name(self) -> str:
        return "forbid"

    @property
    def identity(self) -> str:
        return f"forbid {self._pattern.pattern}" + (f" {self.on_fail}" if self.on_fail else "")

    @property
    def description(self) -> str:
        return f"no match of {self._pattern.pattern!r:.60}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        text = candidate.text
        spans = [self._match(text, candidate.settled, candidate.finished)]
        if seen := _as_read(candidate):
            start = bisect.bisect_left(seen.offsets, candidate.settled)
            # A rule about marks means the marks that were written, so only words are looked for behind markup.
            while (span := self._match(seen.text, start, candidate.finished)) and not _has_a_word(seen.text, span):
                start = span[0] + 1
            spans.append(span and seen.span(*span))
        if not (first := min(filter(None, spans), key=lambda span: (span[0], -span[1]), default=None)):
            return None
        words = text[first[0] : first[1]]
        recase = case_that_avoids(self._lone_characters) if len(words) == 1 and words.isalpha() else None
        return Violation(first[0], end=first[1], reason=f"{words[:60]!r} is forbidden", repair=Reword(recase=recase))

    def settled(self, candidate: Candidate, /) -> int:
        settled = self._undecided(candidate.text, candidate.settled)
        if seen := _as_read(candidate):
            start = min(bisect.bisect_left(seen.offsets, candidate.settled), len(seen.text))
            settled = min(settled, max(candidate.settled, seen.offsets[self._undecided(seen.text, start)]))
        return settled

    def hints(self, candidate: Candidate, /) -> Hints:
        # Masked from the start, a letter case leaves only oddities to begin with. A rewind recases the first word.
        if case_that_avoids(self._lone_characters) and not candidate.is_a_retry:
            return Hints()
        # Behind a mask, a number or an address would come out in another form, and nobody would see it happen.
        may_hide_a_fact = any(character.isdigit() or character == "@" for character in self._lone_characters)
        may_mask = self.on_fail == "rewind" or (self.on_fail is None and not may_hide_a_fact)
        return Hints(avoid=self._lone_characters if may_mask else "")

    def _match(self, text: str, start: int, finished: bool) -> tuple[int, int] | None:
        """The first from `start` on, unless more text could undo it."""
        match = in_time(self._pattern.search, text, start) if start <= len(text) else None
        if match and (finished or not self.looks_around or match.start() < self._undecided(text, start)):
            return match.span()
        return None

    def _undecided(self, text: str, start: int) -> int:
        return undecided(self._every_way, text, start, looks_around=self.looks_around)

    @functools.cached_property
    def _lone_characters(self) -> str:
        return lone_characters(self._pattern)


class LetterCase(Forbid):
    """Every letter is in `"lower"` or in `"upper"` case.

    A model that is made to write in capitals writes nonsense, so it writes as it likes, and its words are recased.
    """

    def __init__(self, case: str) -> None:
        self.case = str(case).lower().removesuffix("case").strip(" -_")
        require_choice("case", self.case, _OTHER_CASE)
        super().__init__(_OTHER_CASE[self.case])
        self.recase = str.lower if self.case == "lower" else str.upper

    @property
    def name(self) -> str:
        return "letter-case"

    @property
    def description(self) -> str:
        return f"only {self.case} case"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        found = super().violation(candidate)
        if found is None:
            return None
        reason = f"{candidate.text[found.start]!r} is not in {self.case} case"
        return replace(found, reason=reason, repair=Reword(even_if_meant=True, recase=self.recase))

    def hints(self, candidate: Candidate, /) -> Hints:
        return Hints()


def _as_read(candidate: Candidate) -> Plain | None:
    """None where a reader sees just what is written."""
    origin = max(0, candidate.settled - _CONTEXT)
    is_plain = not may_read_otherwise(candidate.text, origin)
    return None if is_plain else _plain(candidate.text, origin, finished=candidate.finished)


def _has_a_word(text: str, span: tuple[int, int]) -> bool:
    return sum(map(str.isalnum, text[span[0] : span[1]])) >= _SHORTEST_WORD


_plain = functools.lru_cache(maxsize=8)(plain)  # Each pattern is asked two things about a text.
