"""A pattern that may match nowhere, and letter case as one."""

import functools
from dataclasses import replace

from blackbox_mcts.constraint import Constraint, checked_on_fail
from blackbox_mcts.constraints.expressions import (
    MATCH_SECONDS,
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
from blackbox_mcts.text.words import case_that_avoids
from blackbox_mcts.violation import Reword, Violation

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
        with in_time():
            match = self._pattern.search(candidate.text, candidate.settled, timeout=MATCH_SECONDS)
        if match and (candidate.finished or not self.looks_around or match.start() < self._undecided(candidate)):
            recase = case_that_avoids(self._lone_characters) if len(match[0]) == 1 and match[0].isalpha() else None
            reason = f"{match[0][:60]!r} is forbidden"
            return Violation(match.start(), end=match.end(), reason=reason, repair=Reword(recase=recase))
        return None

    def settled(self, candidate: Candidate, /) -> int:
        return self._undecided(candidate)

    def hints(self, candidate: Candidate, /) -> Hints:
        # Masked from the start, a letter case leaves only oddities to begin with. A rewind recases the first word.
        if case_that_avoids(self._lone_characters) and not candidate.is_a_retry:
            return Hints()
        # Behind a mask, a number or an address would come out in another form, and nobody would see it happen.
        may_hide_a_fact = any(character.isdigit() or character == "@" for character in self._lone_characters)
        may_mask = self.on_fail == "rewind" or (self.on_fail is None and not may_hide_a_fact)
        return Hints(avoid=self._lone_characters if may_mask else "")

    def _undecided(self, candidate: Candidate) -> int:
        return undecided(self._every_way, candidate.text, candidate.settled, looks_around=self.looks_around)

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
