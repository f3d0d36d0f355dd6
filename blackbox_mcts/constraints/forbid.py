"""A pattern that may match nowhere, and letter case as one."""

import functools
from dataclasses import replace

from blackbox_mcts.constraints.base import Constraint, Wording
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
from blackbox_mcts.scorer import Candidate, Violation
from blackbox_mcts.text.words import case_that_avoids

_SHORTEST_WORD = 3  # A shorter match, such as a capital, is no word that a replacement could respell.
_OTHER_CASE = {"lower": r"[\p{Lu}\p{Lt}]", "upper": r"\p{Ll}"}


class Forbid(Constraint):
    """`pattern` may match nowhere in the continuation."""

    def __init__(self, pattern: str) -> None:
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
        return f"forbid {self._pattern.pattern}"

    @property
    def wish(self) -> str:
        return f"no match of {self._pattern.pattern!r:.60}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        with in_time():
            match = self._pattern.search(candidate.text, candidate.settled, timeout=MATCH_SECONDS)
        if match and (candidate.finished or not self.looks_around or match.start() < self._undecided(candidate)):
            words = match[0] if len(match[0]) >= _SHORTEST_WORD else ""
            recase = case_that_avoids(self._lone_characters) if len(match[0]) == 1 and match[0].isalpha() else None
            return Wording(match.start(), reason=f"{match[0][:60]!r} is forbidden", words=words, recase=recase)
        return None

    def settled(self, candidate: Candidate, /) -> int:
        return self._undecided(candidate)

    def hints(self, candidate: Candidate, /, *, failed: bool) -> Hints:
        """Masked from the start, a letter case leaves only oddities to begin with. A rewind recases the first word."""
        return Hints(avoid=self._lone_characters if failed or not case_that_avoids(self._lone_characters) else "")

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
    def wish(self) -> str:
        return f"only {self.case} case"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        found = super().violation(candidate)
        return found and replace(found, reason=f"{candidate.text[found.start]!r} is not in {self.case} case")

    def hints(self, candidate: Candidate, /, *, failed: bool) -> Hints:
        return Hints()
