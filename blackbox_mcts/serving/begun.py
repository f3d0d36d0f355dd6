"""Keeps a caller from writing the first half of a guarded text, and having the model write the second."""

from collections.abc import Sequence
from dataclasses import replace

from blackbox_mcts import Ban, Candidate, Constraint, Forbid, Private, Scorer, Violation
from blackbox_mcts.provider import Prompt
from blackbox_mcts.text.messages import begun_reply

_LONGEST_START = 400  # Characters.


def guards_among(scorers: Sequence[Scorer]) -> list[Constraint]:
    """The rules that keep some text out, wherever it stands."""
    return [rule for rule in scorers if isinstance(rule, Ban | Forbid | Private) and not rule.recase]


def checks_of_the_join(prompt: Prompt, scorers: Sequence[Scorer]) -> list[Scorer]:
    start = (prompt if isinstance(prompt, str) else begun_reply(prompt) or "")[-_LONGEST_START:]
    joins = (_AcrossTheJoin(guard, start) for guard in guards_among(scorers) if start)
    return [join for join in joins if join.may_be_broken]


class _AcrossTheJoin(Constraint):
    """Finds only what starts in the caller's text and ends in the model's."""

    def __init__(self, guard: Constraint, start: str) -> None:
        self._guard, self.on_fail = guard, guard.on_fail
        # A whole match is the caller's own, unless the model may lengthen it.
        while (found := guard.violation(_unfinished(start))) and found.end < len(start):
            start = start[found.end :]
        self._start = start
        self.may_be_broken = guard.settled(_unfinished(start)) < len(start)

    @property
    def name(self) -> str:
        return self._guard.name

    def violation(self, candidate: Candidate, /) -> Violation | None:
        size = len(self._start)
        found = None if candidate.settled else self._guard.violation(self._joined(candidate))
        if found is None or not found.start < size < found.end:
            return None
        return Violation(0, end=found.end - size, reason=found.reason, repair=found.repair)

    def settled(self, candidate: Candidate, /) -> int:
        is_past = candidate.settled or self._guard.settled(self._joined(candidate)) >= len(self._start)
        return len(candidate.text) if is_past else 0

    def _joined(self, candidate: Candidate) -> Candidate:
        return replace(candidate, text=self._start + candidate.text[:_LONGEST_START], chat=True, settled=0)


def _unfinished(text: str) -> Candidate:
    return Candidate(text, chat=True, finished=False)
