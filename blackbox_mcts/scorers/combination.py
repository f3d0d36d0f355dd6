"""What `a * b`, `a ** weight` and `~a` build."""

import math
from collections.abc import Iterable, Sequence

from blackbox_mcts.errors import require_between
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Candidate, Scorer, ScorerLike, Verdict
from blackbox_mcts.scorers.function import as_scorer
from blackbox_mcts.scorers.guard import is_hard, scores_from

Term = tuple[Scorer, float]  # A scorer and its weight.


def terms_of(scorer: ScorerLike | None) -> list[Term]:
    if scorer is None:
        return []
    return scorer.terms if isinstance(scorer, Product) else [(as_scorer(scorer), 1.0)]


def weighted_product(scores: Iterable[tuple[float | None, float]]) -> float | None:
    """The product of `score ** weight` over the scorers that have an opinion; None if none has."""
    factors = [score**weight for score, weight in scores if score is not None]
    return math.prod(factors) if factors else None


class Product(Scorer):
    def __init__(self, terms: list[Term]) -> None:
        for _, weight in terms:
            require_between("a scorer's weight", weight, 1e-6)
        self.terms = terms

    @property
    def name(self) -> str:
        return " * ".join(scorer.name + (f" ** {weight:g}" if weight != 1 else "") for scorer, weight in self.terms)

    @property
    def identity(self) -> str:
        return " * ".join(f"{scorer.identity} ** {weight:g}" for scorer, weight in self.terms)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        columns = await gather(scores_from(scorer, candidates) for scorer, _ in self.terms)
        weights = [weight for _, weight in self.terms]
        return [weighted_product(zip(row, weights, strict=True)) for row in zip(*columns, strict=True)]

    def check(self, candidate: Candidate, /) -> Verdict | None:
        verdicts = {scorer.check(candidate) for scorer, _ in self.terms}
        return next((worst for worst in (Verdict.DEAD, Verdict.UNMET, Verdict.MET) if worst in verdicts), None)

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return [text for scorer, _ in self.terms for text in scorer.suggest(candidate)]

    def is_complete(self, candidate: Candidate, /) -> bool:
        return any(scorer.is_complete(candidate) for scorer, _ in self.terms)

    async def aclose(self) -> None:
        await gather(scorer.aclose() for scorer, _ in self.terms)


class Complement(Scorer):
    def __init__(self, scorer: Scorer) -> None:
        if is_hard(scorer):
            raise TypeError(f"~ cannot negate the hard constraint {scorer.name}; write the opposite with hard().")
        self._scorer = scorer

    @property
    def name(self) -> str:
        return f"~({self._scorer.name})"

    @property
    def identity(self) -> str:
        return f"~({self._scorer.identity})"

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return [None if score is None else 1 - score for score in await scores_from(self._scorer, candidates)]

    def reread(self, candidate: Candidate, /) -> Candidate | None:
        return self._scorer.reread(candidate)

    async def aclose(self) -> None:
        await self._scorer.aclose()
