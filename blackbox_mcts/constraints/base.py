"""What our own hard constraints tell the search, beyond what any `Scorer` can."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from blackbox_mcts.provider import Hints
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, Scorer, Violation


@dataclass(frozen=True, kw_only=True)
class Wording(Violation):
    """A violation that is wrong however it is spelt or goes on, so that its very first token must go."""

    words: str  # What the replacement must not spell again, if anything.


class Constraint(Scorer):
    has_an_end = False  # Whether a text under it is a whole answer, which the model should be left to finish.

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return [self._score(candidate) for candidate in candidates]

    def settled(self, candidate: Candidate, /) -> int:
        """The offset before which no longer text has a violation. What lies before it may be streamed."""
        return 0

    def hints(self, candidate: Candidate, /, *, failed: bool) -> Hints:
        """What a provider could enforce from the start. `failed` is whether a draft has already broken a rule."""
        return Hints()

    def _score(self, candidate: Candidate) -> float:
        verdict = self.check(candidate)
        return float(verdict is Verdict.MET or (verdict is Verdict.UNMET and not candidate.finished))


class _UsersConstraint(Constraint):
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @property
    def name(self) -> str:
        return self._scorer.name

    def violation(self, candidate: Candidate, /) -> Violation | None:
        return self._scorer.violation(candidate)

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return self._scorer.suggest(candidate)

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self._scorer.is_complete(candidate)


def as_constraint(scorer: Scorer) -> Constraint:
    return scorer if isinstance(scorer, Constraint) else _UsersConstraint(scorer)
