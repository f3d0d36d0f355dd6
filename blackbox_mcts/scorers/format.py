"""What a pattern and a schema share: from "may the text start like this?" to verdicts and suggestions."""

import functools
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from math import exp

from blackbox_mcts.scorer import Candidate, Scorer, Verdict

_LONGEST_ENDING = 400  # Steps.
_CHARACTERS_PER_TOKEN = 4
_SUGGESTIONS = 12


class Format(Scorer):
    """A hard constraint on the whole continuation."""

    _match_seconds = 1.0  # The time limit for one match of a pattern.

    def __init__(self) -> None:
        # The search for an ending asks about the same texts from each of its starting points.
        self._steps_after = functools.lru_cache(4096)(self._next_steps)

    @abstractmethod
    def _accepts(self, text: str) -> bool: ...

    @abstractmethod
    def _may_start_with(self, text: str) -> bool: ...

    @abstractmethod
    def _next_steps(self, text: str) -> list[str]:
        """Characters, or short texts, that may follow: enough to stand for every kind that may."""

    def check(self, candidate: Candidate, /) -> Verdict:
        if self._accepts(candidate.text):
            return Verdict.MET
        return Verdict.UNMET if self._may_start_with(candidate.text) else Verdict.DEAD

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self._accepts(candidate.text) and not self._steps_after(candidate.text)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        return [self._score(candidate) for candidate in candidates]

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        """A whole ending, then single steps, after which the model has its say again."""
        text = candidate.text
        if self._accepts(text):
            return []
        steps = [step for step in self._steps_after(text) if step.strip()] or self._steps_after(text)
        suggestions = [self._ending(candidate), *(self._forced_run(text, step) for step in steps[:_SUGGESTIONS])]
        follows_a_word = not text and not candidate.chat and candidate.prompt[-1:].strip()
        return [" " + each if follows_a_word and each[0] != " " else each for each in suggestions if each]

    def _score(self, candidate: Candidate) -> float:
        """An unfinished text loses score as the room to end it runs out."""
        verdict = self.check(candidate)
        if candidate.finished or candidate.tokens_left is None or verdict is not Verdict.UNMET:
            return float(verdict is Verdict.MET or (verdict is Verdict.UNMET and not candidate.finished))
        ending = self._ending(candidate)
        tokens_needed = len(ending) / 2 + 4 if ending else 2 * candidate.tokens_left + 4
        return exp(-0.5 * max(0, tokens_needed - candidate.tokens_left))

    def _forced_run(self, text: str, run: str) -> str:
        while len(run) < _LONGEST_ENDING and not self._accepts(text + run):
            steps = self._steps_after(text + run)
            if len(steps) != 1:
                break
            run += steps[0]
        return run

    def _ending(self, candidate: Candidate) -> str:
        """A short text that completes it, or "". Closing things greedily can loop, so then steps take turns."""
        room = min(_LONGEST_ENDING, _CHARACTERS_PER_TOKEN * (candidate.tokens_left or _LONGEST_ENDING))
        return self._walk(candidate.text, room, take_turns=False) or self._walk(candidate.text, room, take_turns=True)

    def _walk(self, text: str, room: int, *, take_turns: bool) -> str:
        ending, taken = "", Counter[tuple[int, str]]()
        for _ in range(room):
            steps = self._steps_after(text + ending)
            if not steps:
                break
            preferred = _closers(steps)
            steps = sorted(steps, key=lambda step: (step.isspace(), -preferred[::-1].find(step)))
            if last := next((step for step in steps if self._accepts(text + ending + step)), None):
                return ending + last
            step = min(steps, key=lambda step: taken[len(steps), step]) if take_turns else steps[0]
            taken[len(steps), step] += 1
            ending += step
        return ""


def _closers(steps: list[str]) -> str:
    """The characters that lead to an end soonest: in free text, in a word such as an address, or between the parts."""
    if "x" in steps:
        return '"x' if " " in steps else '"@x'
    return '}],:"1'
