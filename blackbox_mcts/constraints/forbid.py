"""A pattern that may match nowhere."""

import functools

import regex

from blackbox_mcts.constraints.base import Constraint, Wording
from blackbox_mcts.constraints.expressions import CHARACTER_SET, MATCH_SECONDS, compile_pattern, every_way, in_time
from blackbox_mcts.errors import InputError
from blackbox_mcts.provider import Hints
from blackbox_mcts.scorer import Candidate, Violation
from blackbox_mcts.text.words import case_that_avoids

_LOOKS_AROUND = regex.compile(r"\(\?<?[=!]|\(\?\(|\(\*|\\[bBAZzmMGKX]|[$^]")
_SHORTEST_WORD = 3  # A shorter match, such as a capital, is no word that a replacement could respell.
_MOST_HINTED = 4096  # Characters.


class Forbid(Constraint):
    """`pattern` may match nowhere in the continuation."""

    def __init__(self, pattern: str) -> None:
        self._pattern = compile_pattern(pattern)
        self._every_way = every_way(self._pattern)
        self._looks_around = bool(_LOOKS_AROUND.search(CHARACTER_SET.sub("x", pattern)))
        if not self._looks_around and self._pattern.fullmatch(""):
            raise InputError(f"{pattern[:100]!r} matches an empty text, so it forbids all; use + in place of * or ?.")

    @property
    def name(self) -> str:
        return "forbid"

    @property
    def identity(self) -> str:
        return f"forbid {self._pattern.pattern}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        with in_time():
            match = self._pattern.search(candidate.text, candidate.settled, timeout=MATCH_SECONDS)
        if match and (candidate.finished or not self._looks_around or match.start() < self._undecided(candidate)):
            words = match[0] if len(match[0]) >= _SHORTEST_WORD else ""
            return Wording(match.start(), reason=f"{match[0][:60]!r} is forbidden", words=words)
        return None

    def settled(self, candidate: Candidate, /) -> int:
        return self._undecided(candidate)

    def hints(self, candidate: Candidate, /, *, failed: bool) -> Hints:
        """Masked from the start, a letter case leaves only oddities to begin with. A rewind recases the first word."""
        return Hints(avoid=self._lone_characters if failed or not case_that_avoids(self._lone_characters) else "")

    def _undecided(self, candidate: Candidate) -> int:
        """The first offset at which more text could change whether the pattern matches."""
        # The `regex` package takes `\b` and `$` at the end of a text, or before its last newline, for decided.
        end = max(candidate.settled, len(candidate.text) - 2 * self._looks_around)
        with in_time():
            match = self._every_way.search(candidate.text, candidate.settled, end, partial=True, timeout=MATCH_SECONDS)
        return match.start() if match else end

    @functools.cached_property
    def _lone_characters(self) -> str:
        """Those that match alone, and so wherever they stand."""
        characters = () if self._looks_around else map(chr, [*range(1, 0xD800), *range(0x1F000, 0x1FB00)])
        with in_time():
            found = [each for each in characters if self._pattern.fullmatch(each, timeout=MATCH_SECONDS)]
        return "".join(found[:_MOST_HINTED])
