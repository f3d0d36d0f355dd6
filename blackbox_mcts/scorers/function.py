"""Scorers from users' plain functions."""

import inspect
from collections.abc import Callable, Iterable, Sequence

from blackbox_mcts.constraints.base import Constraint
from blackbox_mcts.errors import InputError
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, Product, Scorer, ScorerLike, Violation, is_hard, name_of, step_of, terms_of


def hard(predicate: Callable[[str], object]) -> Scorer:
    """A hard constraint from a cheap, pure test of the finished continuation."""
    if not callable(predicate) or inspect.iscoroutinefunction(predicate):
        raise InputError(f"hard() cannot use {predicate!r}; pass a plain function from text to True or False.")
    return _Predicate(predicate)


def checker(find: Callable[[str], Violation | None]) -> Scorer:
    """A hard constraint from a cheap, pure function that reads the text so far, and says where it goes wrong."""
    if not callable(find) or inspect.iscoroutinefunction(find):
        raise InputError(f"checker() cannot use {find!r}; pass a plain function from text to a Violation or None.")
    return _Checker(find)


def when_finished(scorer: ScorerLike) -> Scorer:
    """The same scorer, asked about finished texts only, such as one that runs the text as a program."""
    terms = terms_of(scorer)
    if not any(is_hard(each) for each, _ in terms):
        return _SoftWhenFinished(scorer if isinstance(scorer, Scorer) else terms[0][0])
    return Product([((_HardWhenFinished if is_hard(each) else _SoftWhenFinished)(each), own) for each, own in terms])


class _SoftWhenFinished(Scorer):
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self.asked_after, self.price_per_text = step_of(scorer) and "reply", scorer.price_per_text

    @property
    def name(self) -> str:
        return self._scorer.name

    @property
    def identity(self) -> str:
        return f"when_finished({self._scorer.identity})"

    @property
    def _identity_in_format_1(self) -> str:
        return self.name

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        finished = [candidate for candidate in candidates if candidate.finished]
        scores = iter(await self._scorer.score(finished) if finished else ())
        return [next(scores) if candidate.finished else None for candidate in candidates]

    async def aclose(self) -> None:
        await self._scorer.aclose()


class _HardWhenFinished(_SoftWhenFinished):
    def check(self, candidate: Candidate, /) -> Verdict | None:
        return self._scorer.check(candidate) if candidate.finished else Verdict.UNMET

    def violation(self, candidate: Candidate, /) -> Violation | None:
        return self._scorer.violation(candidate) if candidate.finished else None

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return self._scorer.suggest(candidate)


class _Predicate(Scorer):
    def __init__(self, predicate: Callable[[str], object]) -> None:
        self._predicate = predicate

    @property
    def name(self) -> str:
        return name_of(self._predicate)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return [float(bool(self._predicate(each.text))) if each.finished else None for each in candidates]

    def check(self, candidate: Candidate, /) -> Verdict:
        return Verdict.MET if candidate.finished and self._predicate(candidate.text) else Verdict.UNMET


class _Checker(Constraint):
    def __init__(self, find: Callable[[str], Violation | None]) -> None:
        self._find = find

    @property
    def name(self) -> str:
        return name_of(self._find)

    def violation(self, candidate: Candidate, /) -> Violation | None:
        return self._find(candidate.text)
