"""A regular expression that the whole answer must match."""

import bisect
import functools
import string
import time
from collections import Counter
from collections.abc import Iterable

import regex

from blackbox_mcts.constraint import Constraint, Format
from blackbox_mcts.constraints.automaton import Automaton
from blackbox_mcts.constraints.expressions import (
    MATCH_SECONDS,
    TOO_SLOW,
    SlowCheckError,
    compile_pattern,
    every_way,
    in_time,
)
from blackbox_mcts.constraints.syntax import Syntax
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, space_before
from blackbox_mcts.text.words import is_inside_a_word
from blackbox_mcts.violation import Replace, Violation

_LONG_TEXT = 200  # Characters. From here on, matching the whole text again costs more than the automaton does.
_LOOK_AHEAD = 24  # Steps, in the search for an ending.
_LOOK_BACK = 32  # Characters, in the search for the match that the model left.
_SUGGESTIONS = 12


class Regex(Constraint):
    """The whole continuation, less one optional leading space, must match.

    The text ends once the match cannot grow, or where the model leaves a full match at the end of a word.
    """

    def __init__(self, pattern: str) -> None:
        self._pattern = compile_pattern(pattern)
        self._every_way = every_way(self._pattern)
        # The search for an ending asks about the same texts from each of its starting points.
        self._steps_after = functools.lru_cache(1024)(self._next_steps)
        self.format = Format(unwraps="`" not in pattern and not self.may_start_with("\n"))

    @property
    def name(self) -> str:
        return "regex"

    @property
    def identity(self) -> str:
        return f"regex {self._pattern.pattern}"

    def check(self, candidate: Candidate, /) -> Verdict:
        if self._matches(self._pattern, candidate.text, partial=False):
            return Verdict.MET
        return Verdict.UNMET if self.may_start_with(candidate.text) else Verdict.DEAD

    def violation(self, candidate: Candidate, /) -> Violation | None:
        text = candidate.text
        verdict = Verdict.MET if not candidate.finished and self._surely_goes_on(text) else self.check(candidate)
        if verdict is Verdict.DEAD:
            start = bisect.bisect(range(1, len(text)), False, key=lambda size: not self.may_start_with(text[:size]))
            return self._located(text, start, f"the pattern does not allow {text[start : start + 20]!r} there")
        if verdict is Verdict.UNMET and candidate.finished:
            return self._located(text, len(text), "it ends before the pattern does")
        return None

    def is_complete(self, candidate: Candidate, /) -> bool:
        text = candidate.text
        if self._surely_goes_on(text) or self.check(candidate) is not Verdict.MET:
            return False
        return not self._matches(self._every_way, text, partial=True)

    def end_of(self, candidate: Candidate, /) -> int | None:
        text, found = candidate.text, self.violation(candidate)
        assert found
        wrong = found.start if found.end is None else found.end
        for end in range(wrong, max(0, wrong - _LOOK_BACK), -1):
            if self._matches(self._pattern, text[:end], partial=False) and text[:end].strip():
                in_a_word = is_inside_a_word(regex.sub(r"(?<=\w)['’](?=\w)", "x", text), end)
                return None if in_a_word or self._is_open_ended(text[:end]) else end
            if text[end - 1].isalnum():  # Only marks and spaces may be given up.
                break
        return None

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        """Single steps, after which the model has its say again. The one that leads to an end soonest goes first."""
        text = candidate.text
        if self.check(candidate) is Verdict.MET:
            return []
        steps = [step for step in self._steps_after(text) if step.strip()] or self._steps_after(text)
        steps = list(dict.fromkeys([*self._ending(text)[:1], *steps[:_SUGGESTIONS]]))
        runs = (self._forced_run(text, step) for step in steps)
        return [run if run[0] == " " else space_before(candidate) + run for run in runs]

    def may_start_with(self, text: str) -> bool:
        return self._matches(self._pattern, text, partial=True)

    def _located(self, text: str, wrong: int, reason: str) -> Violation:
        """A wrong digit, or one too few, is a wrong value. Any other character is only the wrong form."""
        before = text[:wrong]
        if not (text[wrong : wrong + 1].isdigit() or before[-1:].isdigit()):
            return Violation(wrong, reason=reason)
        steps = [] if self._matches(self._pattern, before, partial=False) else self._steps_after(before)
        takes_a_digit = [step[0].isdigit() for step in steps]
        if not steps or not (any if text[wrong : wrong + 1].isdigit() else all)(takes_a_digit):
            return Violation(wrong, reason=reason)
        start = len(before) - len(regex.split(r"[^\w.-]", before[-_LOOK_BACK:])[-1])
        end = wrong + 1 if text[wrong : wrong + 1].isdigit() else wrong
        return Violation(start, end=end, reason=f"the pattern does not allow {text[start:end]!r}", repair=Replace())

    def _surely_goes_on(self, text: str) -> bool:
        return len(text) > _LONG_TEXT and self._automaton.may_go_on_after(text)

    def _is_open_ended(self, match: str) -> bool:
        """Whether any number of words could follow, so that what left the pattern is a slip and not an ending."""
        word = next(iter(regex.findall(r"(?r)\p{L}+", match[-_LOOK_BACK:])), "and")
        return self.may_start_with(match.rstrip(" ") + f" {word}" * 12)

    def _matches(self, pattern: regex.Pattern[str], text: str, *, partial: bool) -> bool:
        forms = dict.fromkeys([text.removeprefix(" "), text])
        return any(in_time(pattern.fullmatch, form, partial=partial) for form in forms)

    def _next_steps(self, text: str) -> list[str]:
        deadline, steps = time.thread_time() + MATCH_SECONDS, []
        for step in self._steps:
            if self.may_start_with(text + step):
                steps.append(step)
            if time.thread_time() > deadline:
                raise SlowCheckError(TOO_SLOW)
        return steps

    def _forced_run(self, text: str, run: str) -> str:
        for _ in range(_LOOK_AHEAD):
            steps = self._steps_after(text + run)
            if len(steps) != 1 or self._matches(self._pattern, text + run, partial=False):
                break
            run += steps[0]
        return run

    def _ending(self, text: str) -> list[str]:
        """Steps that complete it soon, if any are found. Steps take turns, because always taking the first can loop."""
        ending, taken = list[str](), Counter[tuple[int, str]]()

        def completes(steps: list[str]) -> bool:
            return self._matches(self._pattern, text + "".join(steps), partial=False)

        while len(ending) < _LOOK_AHEAD and len(text) < _LONG_TEXT:
            steps = self._steps_after(text + "".join(ending))
            if last := next((step for step in steps if completes([*ending, step])), None):
                ending.append(last)
                return next(ending[first:] for first in reversed(range(len(ending))) if completes(ending[first:]))
            if not steps:
                break
            # After a letter, a mark tends to close a part, such as the name in an address.
            closes = (text + "".join(ending))[-1:].isalnum()
            step = min(steps, key=lambda step: (taken[len(steps), step], step.isalnum() == closes))
            taken[len(steps), step] += 1
            ending.append(step)
        return []

    @functools.cached_property
    def _automaton(self) -> Automaton:
        return Automaton(f" ?(?:{self._pattern.pattern.removeprefix('^').removesuffix('$')})")

    @functools.cached_property
    def _steps(self) -> list[str]:
        """What is worth trying next: the pattern's own words, ASCII, and examples of its other character sets."""
        syntax = Syntax(self._pattern.pattern)
        usual = [*"1234567890", *string.ascii_letters, *string.punctuation]
        own = sorted([*syntax.characters(), *" \n\t"], key=str.isspace)
        return list(dict.fromkeys([*syntax.words(), *usual, *own]))
