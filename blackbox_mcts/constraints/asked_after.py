"""The same scorer, asked only about each sentence or about the finished reply."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from blackbox_mcts.constraint import Constraint, TokenSpan, as_constraint
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, Product, Scorer, ScorerLike, scores_from, step_of, terms_of
from blackbox_mcts.violation import Missing, Violation


def per_sentence(scorer: ScorerLike) -> Scorer:
    """Every sentence must reach `min_score`. Drafting runs ahead of the scorer, and one that fails is rewound."""
    return _applied_to_each(lambda term: term if isinstance(term, PerSentence) else PerSentence(term), scorer)


def when_finished(scorer: ScorerLike) -> Scorer:
    """The same scorer, asked about finished texts only. A hard constraint stays hard."""
    terms = terms_of(scorer)
    if not any(term.is_hard for term, _ in terms):
        return _SoftWhenFinished(scorer if isinstance(scorer, Scorer) else terms[0][0])
    return _applied_to_each(lambda term: _HardWhenFinished(term) if term.is_hard else _SoftWhenFinished(term), scorer)


def _applied_to_each(wrap: Callable[[Scorer], Scorer], scorer: ScorerLike) -> Scorer:
    terms = [(wrap(term), weight) for term, weight in terms_of(scorer)]
    return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 else Product(terms)


class _Wrapper(Scorer):
    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.price_per_text = scorer, scorer.price_per_text

    @property
    def name(self) -> str:
        return self.scorer.name

    @property
    def identity(self) -> str:
        return f"when_finished({self.scorer.identity})"

    @property
    def functions(self) -> tuple[Callable[..., object], ...]:
        return self.scorer.functions

    async def aclose(self) -> None:
        await self.scorer.aclose()


class _SoftWhenFinished(_Wrapper):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer)
        self.asked_after = "reply" if step_of(scorer) else None

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        finished = [candidate for candidate in candidates if candidate.finished]
        scores = iter(await self.scorer.score(finished) if finished else ())
        return [next(scores) if candidate.finished else None for candidate in candidates]


class _SlowWrapper(_Wrapper, Constraint):
    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer)
        self._constraint = as_constraint(scorer)
        self.on_fail = self._constraint.on_fail

    def violation(self, candidate: Candidate, /) -> Any:
        return self._constraint.violation(candidate)

    def check(self, candidate: Candidate, /) -> Verdict | None:
        answers_at_once = self.scorer.is_hard and not inspect.iscoroutinefunction(self.scorer.violation)
        return super().check(candidate) if answers_at_once and self.scorer.check(candidate) else None

    async def review(self, part: Candidate, /) -> Violation | float | None:
        if self.scorer.is_hard and step_of(self._constraint) in (None, "reply"):
            return await self._constraint.review(part)
        [score] = await scores_from(self.scorer, [part])
        return score


class PerSentence(_SlowWrapper):
    """A text scores as its worst sentence."""

    asked_after = "sentence"

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer)

    @property
    def name(self) -> str:
        return f"per_sentence({self.scorer.name})"

    @property
    def identity(self) -> str:
        return f"per_sentence({self.scorer.identity})"


class _HardWhenFinished(_SlowWrapper):
    asked_after = "reply"

    def __init__(self, scorer: Scorer) -> None:
        super().__init__(scorer)
        self.format = self._constraint.format

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return self._constraint.suggest(candidate)

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        return self._constraint.missing(candidate)

    def end_of(self, candidate: Candidate, /) -> int | None:
        return self._constraint.end_of(candidate)

    def value(self, candidate: Candidate, /) -> Any:
        return self._constraint.value(candidate)

    def confidence(self, candidate: Candidate, tokens: Sequence[TokenSpan], /) -> dict[str, float] | None:
        return self._constraint.confidence(candidate, tokens)
