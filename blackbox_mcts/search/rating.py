"""What the scorers say about a prefix. They are asked once for each text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from blackbox_mcts.constraints.per_sentence import PerSentence, Rejected, alone, sentences_of
from blackbox_mcts.errors import blaming
from blackbox_mcts.result import Score, Verdict
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Candidate, Scorer, Term, is_hard, step_of, verdict_from, weighted_product
from blackbox_mcts.search.memo import Memo, Purse
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rules import Fault, Rules
from blackbox_mcts.search.trace import Trace

_CUT_OFF = (None, "dead_end", "budget", "refusal", "content_filter")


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

    @property
    def ended_well(self) -> bool:
        """A text that we cut is no reply, and neither are thoughts alone."""
        is_all_thought = self.prefix.skipped and not self.prefix.text
        return self.prefix.finish not in _CUT_OFF and (not is_all_thought or self.prefix.finish == "tool_calls")

    @property
    def is_valid(self) -> bool:
        """Whether it is finished, and meets every hard constraint."""
        return self.ended_well and self.constraints_missed == 0

    @property
    def satisfied(self) -> bool:
        are_met = all(score.verdict is Verdict.MET for score in self.scores)
        return self.is_rated and self.ended_well and are_met and not self.prefix.cause

    @property
    def standing(self) -> tuple[bool, int, bool, bool]:
        """What ranks a text before any method's own value does."""
        return self.ended_well, -self.constraints_missed, self.satisfied, bool(self.prefix.text.strip())

    def log_value(self, alpha: float) -> float:
        """The paper's `score ** alpha * likelihood ** (1 - alpha)`, in log space. No opinion counts as even odds."""
        score = 0.5 if self.score is None else self.score
        return alpha * math.log(max(score, 1e-300)) + (1 - alpha) * self.prefix.logprob


def is_soft(scorer: Scorer) -> bool:
    return not isinstance(scorer, PerSentence) and not is_hard(scorer)


class Rater:
    def __init__(self, terms: Sequence[Term], rules: Rules, min_score: float, trace: Trace, purse: Purse) -> None:
        self._trace = trace
        self._terms = terms
        self._rules = rules
        self._min_score = min_score
        self._soft = [is_soft(scorer) for scorer, _ in terms]
        self._memos = [
            Memo(each.of_a_sentence, purse, step="reply")
            if isinstance(each, PerSentence)
            else Memo(each, purse if soft else None, step=step_of(each) if soft else None, keep=sum(self._soft))
            for (each, _), soft in zip(terms, self._soft, strict=True)
        ]

    @property
    def scored_texts(self) -> int:
        return max((len(memo) for memo in self._memos), default=0)

    @property
    def has_soft_scorers(self) -> bool:
        return any(self._soft)

    @property
    def step(self) -> str | None:
        """After which the slow soft scorers want to be asked. None if there are none."""
        steps = [memo.step for memo in compress(self._memos, self._soft) if memo.step]
        return min(steps, key=lambda step: step == "reply", default=None)

    async def rate(self, prefixes: Sequence[Prefix]) -> list[Rating]:
        ratings = await self._rate(prefixes, for_free=False)
        self._trace.note((rating.prefix, rating.score) for rating in ratings)
        return ratings

    async def score_quietly(self, prefixes: Sequence[Prefix]) -> list[float | None]:
        """For prefixes that are no part of the search. A slow scorer is not asked again."""
        return [rating.score for rating in await self._rate(prefixes, for_free=True)]

    async def reread(self, prefixes: Sequence[Prefix]) -> list[float | None]:
        """The soft score of each prefix in its scorers' second view, or in the first where they have no other."""
        candidates = [self._rules.candidate(prefix) for prefix in prefixes]
        soft = list(compress(zip(self._memos, self._terms, strict=True), self._soft))
        columns = await gather(
            memo.scores([_reread(scorer, candidate) for candidate in candidates]) for memo, (scorer, _) in soft
        )
        weights = [weight for _, (_, weight) in soft]
        rows = ([column[row] for column in columns] for row in range(len(prefixes)))
        return [weighted_product(zip(row, weights, strict=True)) for row in rows]

    async def review(self, prefix: Prefix, start: int, end: int) -> Fault | None:
        """What is wrong with one sentence of `prefix`, by the scorers that check each."""
        sentence = alone(self._rules.candidate(prefix), start, end)
        pairs = zip((scorer for scorer, _ in self._terms), self._memos, strict=True)
        own = [(scorer, memo) for scorer, memo in pairs if isinstance(scorer, PerSentence)]
        for (scorer, _), [score] in zip(own, await gather(memo.scores([sentence]) for _, memo in own), strict=True):
            if score is None or score < self._min_score:
                reason = f"{sentence.text[:80]!r} scored {score or 0:.2f}, below min_score"
                return Fault(prefix, Rejected(start, end=end, score=score or 0.0, reason=reason), scorer)
        return None

    async def aclose(self) -> None:
        await gather(memo.aclose() for memo in self._memos)

    async def _rate(self, prefixes: Sequence[Prefix], *, for_free: bool) -> list[Rating]:
        """A tool call or a refusal is no answer, so no scorer is asked about it."""
        answers = [prefix for prefix in prefixes if not prefix.step.ending]
        candidates = [self._rules.candidate(prefix) for prefix in answers]

        async def column(scorer: Scorer, memo: Memo) -> list[float | None]:
            if not isinstance(scorer, PerSentence):
                return await memo.scores(candidates, for_free=for_free)
            rows = await gather(memo.scores(sentences_of(each), for_free=for_free) for each in candidates)
            return [None if None in row else min((score or 0.0 for score in row), default=None) for row in rows]

        columns = await gather(column(scorer, memo) for (scorer, _), memo in zip(self._terms, self._memos, strict=True))
        rated = (self._rating(prefix, [column[row] for column in columns]) for row, prefix in enumerate(answers))
        return [Rating(prefix=each, is_rated=True) if each.step.ending else next(rated) for each in prefixes]

    def _rating(self, prefix: Prefix, values: list[float | None]) -> Rating:
        candidate, scores, factors = self._rules.candidate(prefix), list[Score](), list[float | None]()
        for (scorer, _), soft, value in zip(self._terms, self._soft, values, strict=True):
            is_high = value is not None and value >= self._min_score
            is_hard = not soft and not isinstance(scorer, PerSentence)
            verdict = verdict_from(scorer, candidate) if is_hard else Verdict.MET if is_high else None
            scores.append(Score(name=scorer.name, score=value, verdict=verdict or Verdict.UNMET))
            factors.append(value if soft or is_hard or value is None else float(is_high))
        missed = [(soft, score) for score, soft in zip(scores, self._soft, strict=True) if score.verdict != Verdict.MET]
        return Rating(
            prefix=prefix,
            scores=tuple(scores),
            score=weighted_product(zip(values, (weight for _, weight in self._terms), strict=True)),
            soft_score=self._product(factors, soft=True),
            hard_score=self._product(factors, soft=False),
            constraints_missed=sum(not soft for soft, _ in missed),
            is_rated=True,
            soft_met=not any(soft for soft, _ in missed),
            falls_short=any(soft and score.score is not None for soft, score in missed),
        )

    def _product(self, values: list[float | None], *, soft: bool) -> float | None:
        rows = zip(values, self._terms, self._soft, strict=True)
        return weighted_product((value, weight) for value, (_, weight), is_soft in rows if is_soft == soft)


def _reread(scorer: Scorer, candidate: Candidate) -> Candidate:
    with blaming(scorer):
        return scorer.reread(candidate) or candidate
