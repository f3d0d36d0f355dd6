"""Plain functions of the continuation, as scorers."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from blackbox_mcts.errors import InputError
from blackbox_mcts.runtime.batching import Batcher
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Candidate, ScoreFunction, Scorer, ScorerLike, Verdict


def as_scorer(scorer: ScorerLike) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    if isinstance(scorer, type) or not callable(scorer):
        raise InputError(f"{scorer!r} is no scorer; pass an instance of Scorer, or a function from text to a score.")
    return _Function(scorer)


def hard(predicate: Callable[[str], object]) -> Scorer:
    """A hard constraint from a cheap, pure test of the finished continuation."""
    if not callable(predicate) or inspect.iscoroutinefunction(predicate):
        raise InputError(f"hard() cannot use {predicate!r}; pass a plain function from text to True or False.")
    return _Predicate(predicate)


def when_finished(scorer: ScorerLike) -> Scorer:
    """A soft scorer that is asked about finished texts only, such as one that runs the text as a program."""
    return _WhenFinished(as_scorer(scorer))


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


class _Function(Scorer):
    def __init__(self, function: ScoreFunction) -> None:
        self._function = function
        # One thread: a slow function must not hold up requests, and need not be thread-safe.
        # Small batches, because one that has begun cannot be cancelled.
        self._calls: Batcher[str, Any] = Batcher(lambda texts: list(map(function, texts)), size=8)

    @property
    def name(self) -> str:
        return _name_of(self._function)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return await gather(self._score(candidate.text) for candidate in candidates)

    async def _score(self, text: str) -> float | None:
        score = await self._calls.submit(text)
        return await score if inspect.isawaitable(score) else score  # type: ignore[no-any-return]


class _WhenFinished(Scorer):
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @property
    def name(self) -> str:
        return self._scorer.name

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        finished = [candidate for candidate in candidates if candidate.finished]
        scores = iter(await self._scorer.score(finished) if finished else ())
        return [next(scores) if candidate.finished else None for candidate in candidates]

    async def aclose(self) -> None:
        await self._scorer.aclose()


class _Predicate(Scorer):
    def __init__(self, predicate: Callable[[str], object]) -> None:
        self._predicate = predicate

    @property
    def name(self) -> str:
        return _name_of(self._predicate)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return [float(bool(self._predicate(each.text))) if each.finished else None for each in candidates]

    def check(self, candidate: Candidate, /) -> Verdict:
        return Verdict.MET if candidate.finished and self._predicate(candidate.text) else Verdict.UNMET
