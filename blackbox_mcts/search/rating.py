"""What the scorers say about a prefix. They are asked once for each text."""

import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from blackbox_mcts.constraint import Constraint
from blackbox_mcts.errors import blaming
from blackbox_mcts.result import Score, Verdict
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Candidate, Scorer, Term, scores_from, step_of, verdict_from, weighted_product
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.gate import Gate
from blackbox_mcts.search.memo import Memo, ScorerBudget
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.slow_checks import SlowChecks
from blackbox_mcts.search.trace import Trace
from blackbox_mcts.text.units import has_words

CallCheck = Callable[[Candidate], Awaitable[str | None]]  # Why a reply's calls, or its lack of one, will not do.

_CUT_OFF = (None, "dead_end", "budget", "refusal", "content_filter")
_HOPELESS = 0.01  # A constraint's score for a text that is about to break it.


@dataclass(frozen=True, kw_only=True)
class Rating:
    prefix: Prefix
    scores: tuple[Score, ...] = ()
    score: float | None = None
    soft_score: float | None = None  # The product without the hard constraints.
    hard_score: float | None = None
    constraints_missed: int = 0
    soft_met: bool = True
    falls_short: bool = False  # A soft scorer that has an opinion gave less than `min_score`.
    is_rated: bool = False  # False for a prefix that the scorers have not seen yet.
    satisfied: bool = False
    objection: str | None = None  # Why a finished text is not satisfied.
    value: Any = None  # What a finished text that meets the constraints stands for.
    answer: Hashable | None = None  # What a vote counts it as, if not as that value.

    @property
    def ended_well(self) -> bool:
        return _ended_well(self.prefix)

    @property
    def is_valid(self) -> bool:
        """Whether it is finished, and meets every hard constraint."""
        return self.ended_well and self.constraints_missed == 0

    @property
    def rank(self) -> tuple[bool, int, bool, bool]:
        """What orders texts before any method's own value does."""
        return self.ended_well, -self.constraints_missed, self.satisfied, bool(self.prefix.text.strip())

    def log_value(self, alpha: float) -> float:
        """The paper's `score ** alpha * likelihood ** (1 - alpha)`, in log space. No opinion counts as even odds."""
        score = 0.5 if self.score is None else self.score
        return alpha * math.log(max(score, 1e-300)) + (1 - alpha) * self.prefix.logprob


class _Opinion(NamedTuple):
    """One scorer's, about one text."""

    score: float | None
    verdict: Verdict
    factor: float | None  # What it adds to a search's value. A slow constraint only passes or fails.
    fault: Fault | None = None


class Rater:
    """For one generation. Every hard scorer among its terms is a `Constraint`."""

    def __init__(
        self,
        terms: Sequence[Term],
        gate: Gate,
        slow: SlowChecks,
        check_calls: CallCheck | None,
        min_score: float,
        trace: Trace,
        budget: ScorerBudget,
    ) -> None:
        self._check_calls = check_calls
        self._terms, self._gate, self._slow, self._min_score, self._trace = terms, gate, slow, min_score, trace
        self._checks, self._builder = gate.checks, gate.checks.builder
        self._soft_terms = [(scorer, weight) for scorer, weight in terms if not isinstance(scorer, Constraint)]
        self._memos: dict[int, Memo[float]] = {}
        for scorer, _ in terms:
            ask = partial(scores_from, scorer)
            if not isinstance(scorer, Constraint):
                price, keep = scorer.price_per_text, len(self._soft_terms)
                self._memos[id(scorer)] = Memo(ask, budget, price=price, step=step_of(scorer), keep=keep)
            elif not step_of(scorer):
                self._memos[id(scorer)] = Memo(ask, None)

    @property
    def scored_texts(self) -> int:
        return max(map(len, self._all_memos), default=0)

    async def rate(self, prefixes: Sequence[Prefix]) -> list[Rating]:
        ratings = await self._rate(prefixes, for_free=False)
        self._trace.note((rating.prefix, rating.score) for rating in ratings)
        return ratings

    async def score_quietly(self, prefixes: Sequence[Prefix]) -> list[float | None]:
        """For prefixes that are no part of the search. A slow scorer is not asked again."""
        return [rating.score for rating in await self._rate(prefixes, for_free=True)]

    async def reread(self, prefixes: Sequence[Prefix]) -> list[float | None]:
        """The soft score of each prefix in its scorers' second view, or in the first where they have no other."""
        candidates = [self._builder.candidate(prefix) for prefix in prefixes]
        columns = await gather(
            self._memos[id(scorer)].answers([_reread(scorer, candidate) for candidate in candidates])
            for scorer, _ in self._soft_terms
        )
        weights = [weight for _, weight in self._soft_terms]
        rows = ([column[row] for column in columns] for row in range(len(prefixes)))
        return [weighted_product(zip(row, weights, strict=True)) for row in rows]

    async def aclose(self) -> None:
        await gather(memo.aclose() for memo in self._all_memos)

    @property
    def _all_memos(self) -> list[Memo[Any]]:
        return [*self._memos.values(), *self._slow.memos.values()]

    async def _rate(self, prefixes: Sequence[Prefix], *, for_free: bool) -> list[Rating]:
        columns = await gather(self._opinions(scorer, prefixes, for_free) for scorer, _ in self._terms)
        return [
            self._rating(prefix, [column[row] for column in columns], await self._about_its_calls(prefix))
            for row, prefix in enumerate(prefixes)
        ]

    async def _about_its_calls(self, prefix: Prefix) -> str | None:
        """Calls that hold guarded text have failed already, and are not shown to a user's check."""
        if not self._check_calls or not _ended_well(prefix) or self._checks.fault(prefix):
            return None
        return await self._check_calls(self._builder.candidate(prefix))

    async def _opinions(self, scorer: Scorer, prefixes: Sequence[Prefix], for_free: bool) -> list[_Opinion]:
        if isinstance(scorer, Constraint) and step_of(scorer):
            return await gather(self._slow_opinion(scorer, prefix, for_free) for prefix in prefixes)
        is_hard = isinstance(scorer, Constraint)
        # A tool call or a refusal is no answer, so only what its text may not hold is checked.
        asked = [prefix for prefix in prefixes if not prefix.step.ending or (not is_hard and has_words(prefix.text))]
        candidates = [self._builder.candidate(prefix) for prefix in asked]
        scores = await self._memos[id(scorer)].answers(candidates, for_free=for_free)
        opinions = {
            id(prefix): self._hard_opinion(scorer, prefix, candidate, score) if is_hard else self._soft_opinion(score)
            for prefix, candidate, score in zip(asked, candidates, scores, strict=True)
        }
        return [opinions.get(id(prefix)) or self._opinion_of_an_ending(scorer, prefix) for prefix in prefixes]

    async def _slow_opinion(self, constraint: Constraint, prefix: Prefix, for_free: bool) -> _Opinion:
        score, fault = await self._slow.assess(constraint, prefix, for_free=for_free)
        has_passed = score is not None and fault is None
        return _Opinion(score, _verdict(has_passed), None if score is None else float(has_passed), fault)

    def _soft_opinion(self, score: float | None) -> _Opinion:
        return _Opinion(score, _verdict(score is not None and score >= self._min_score), score)

    def _hard_opinion(self, scorer: Scorer, prefix: Prefix, candidate: Candidate, score: float | None) -> _Opinion:
        if score is not None and score < _HOPELESS and not prefix.finish and self._awaits_an_edit(prefix):
            score = 1.0  # Or a token search would turn to another fact, which passes and is false.
        return _Opinion(score, verdict_from(scorer, candidate) or Verdict.UNMET, score)

    def _opinion_of_an_ending(self, scorer: Scorer, prefix: Prefix) -> _Opinion:
        fault = self._checks.fault(prefix)
        has_passed = fault is None or fault.constraint is not scorer
        return _Opinion(float(has_passed), _verdict(has_passed), None)

    def _awaits_an_edit(self, prefix: Prefix) -> bool:
        if prefix.is_held:
            return True
        ended = self._checks.ended(prefix)
        return (ended.prefix if isinstance(ended, Fault) else ended).edits != prefix.edits

    def _rating(self, prefix: Prefix, opinions: list[_Opinion], about_its_calls: str | None) -> Rating:
        rows = [(scorer, weight, opinion) for (scorer, weight), opinion in zip(self._terms, opinions, strict=True)]
        hard = [(opinion, weight) for scorer, weight, opinion in rows if isinstance(scorer, Constraint)]
        soft = [(opinion, weight) for scorer, weight, opinion in rows if not isinstance(scorer, Constraint)]
        scores = tuple(Score(name=scorer.name, score=said.score, verdict=said.verdict) for scorer, _, said in rows)
        missed = sum(opinion.verdict is not Verdict.MET for opinion, _ in hard) + bool(about_its_calls)
        soft_misses = [opinion for opinion, _ in soft if opinion.verdict is not Verdict.MET]
        slow_fault = next((opinion.fault for opinion in opinions if opinion.fault), None)
        objection = self._gate.objection(prefix, scores, slow_fault, about_its_calls) if prefix.finish else None
        is_valid = _ended_well(prefix) and not missed
        return Rating(
            prefix=prefix,
            scores=scores,
            score=weighted_product((opinion.score, weight) for _, weight, opinion in rows),
            soft_score=weighted_product((opinion.factor, weight) for opinion, weight in soft),
            hard_score=weighted_product((opinion.factor, weight) for opinion, weight in hard),
            constraints_missed=missed,
            soft_met=not soft_misses,
            falls_short=any(opinion.score is not None for opinion in soft_misses),
            is_rated=True,
            satisfied=prefix.finish is not None and objection is None,
            objection=objection,
            value=self._gate.value_of(prefix) if is_valid else None,
            answer=self._gate.answer_of(prefix) if is_valid else None,
        )


def _ended_well(prefix: Prefix) -> bool:
    """A text that we stopped is no reply, and neither are thoughts alone."""
    is_all_thought = prefix.skipped and not prefix.text
    return prefix.finish not in _CUT_OFF and (not is_all_thought or prefix.finish == "tool_calls")


def _verdict(has_passed: bool) -> Verdict:
    return Verdict.MET if has_passed else Verdict.UNMET


def _reread(scorer: Scorer, candidate: Candidate) -> Candidate:
    with blaming(scorer):
        return scorer.reread(candidate) or candidate
