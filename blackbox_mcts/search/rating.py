"""What the scorers say about a prefix. They are asked once for each text."""

import asyncio
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from blackbox_mcts.errors import blaming
from blackbox_mcts.result import Score, Verdict
from blackbox_mcts.runtime.tasks import cancel, gather
from blackbox_mcts.scorer import Candidate, Scorer, Term, is_hard, scores_from, verdict_from, weighted_product
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rules import Rules
from blackbox_mcts.search.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Rating:
    prefix: Prefix
    scores: tuple[Score, ...] = ()
    score: float | None = None
    soft_score: float | None = None  # The product without the hard constraints.
    hard_score: float | None = None
    constraints_missed: int = 0
    soft_met: bool = True
    is_rated: bool = False  # False for a prefix that the scorers have not seen yet.

    @property
    def ended_well(self) -> bool:
        """A text that we cut is no reply, and neither are thoughts alone."""
        is_all_thought = self.prefix.skipped and not self.prefix.text
        return self.prefix.finish not in (None, "dead_end", "budget") and not is_all_thought

    @property
    def is_valid(self) -> bool:
        """Whether it is finished, and meets every hard constraint."""
        return self.ended_well and self.constraints_missed == 0

    @property
    def satisfied(self) -> bool:
        return self.is_rated and self.ended_well and all(score.verdict is Verdict.MET for score in self.scores)

    @property
    def standing(self) -> tuple[bool, int, bool, bool]:
        """What ranks a text before any method's own value does."""
        return self.ended_well, -self.constraints_missed, self.satisfied, bool(self.prefix.text.strip())

    def log_value(self, alpha: float) -> float:
        """The paper's `score ** alpha * likelihood ** (1 - alpha)`, in log space. No opinion counts as even odds."""
        score = 0.5 if self.score is None else self.score
        return alpha * math.log(max(score, 1e-300)) + (1 - alpha) * self.prefix.logprob


class Rater:
    def __init__(self, terms: Sequence[Term], rules: Rules, min_score: float, trace: Trace) -> None:
        self._trace = trace
        self._terms = terms
        self._rules = rules
        self._min_score = min_score
        self._memos = [_Memo(scorer) for scorer, _ in terms]
        self._soft = [not is_hard(scorer) for scorer, _ in terms]

    @property
    def scored_texts(self) -> int:
        return max((len(memo) for memo in self._memos), default=0)

    @property
    def has_soft_scorers(self) -> bool:
        return any(self._soft)

    async def rate(self, prefixes: Sequence[Prefix]) -> list[Rating]:
        ratings = await self._rate(prefixes)
        self._trace.note((rating.prefix, rating.score) for rating in ratings)
        return ratings

    async def score_quietly(self, prefixes: Sequence[Prefix]) -> list[float | None]:
        """For prefixes that are no part of the search."""
        return [rating.score for rating in await self._rate(prefixes)]

    async def _rate(self, prefixes: Sequence[Prefix]) -> list[Rating]:
        candidates = [self._rules.candidate(prefix) for prefix in prefixes]
        columns = await gather(memo.scores(candidates) for memo in self._memos)
        return [self._rating(prefix, [column[row] for column in columns]) for row, prefix in enumerate(prefixes)]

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

    async def aclose(self) -> None:
        await gather(memo.aclose() for memo in self._memos)

    def _rating(self, prefix: Prefix, values: list[float | None]) -> Rating:
        candidate = self._rules.candidate(prefix)
        scores, constraints_missed = [], 0
        for (scorer, _), soft, value in zip(self._terms, self._soft, values, strict=True):
            if soft:
                verdict = Verdict.MET if value is not None and value >= self._min_score else Verdict.UNMET
            else:
                verdict = verdict_from(scorer, candidate) or Verdict.UNMET
                constraints_missed += verdict is not Verdict.MET
            scores.append(Score(name=scorer.name, score=value, verdict=verdict))
        return Rating(
            prefix=prefix,
            scores=tuple(scores),
            score=weighted_product(zip(values, (weight for _, weight in self._terms), strict=True)),
            soft_score=self._product(values, soft=True),
            hard_score=self._product(values, soft=False),
            constraints_missed=constraints_missed,
            is_rated=True,
            soft_met=all(score.verdict is Verdict.MET for score, soft in zip(scores, self._soft, strict=True) if soft),
        )

    def _product(self, values: list[float | None], *, soft: bool) -> float | None:
        rows = zip(values, self._terms, self._soft, strict=True)
        return weighted_product((value, weight) for value, (_, weight), is_soft in rows if is_soft == soft)


def _reread(scorer: Scorer, candidate: Candidate) -> Candidate:
    with blaming(scorer):
        return scorer.reread(candidate) or candidate


class _Memo:
    """One scorer's scores, including those still being computed."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._places: dict[bytes, tuple[asyncio.Task[list[float | None]], int]] = {}

    def __len__(self) -> int:
        return len(self._places)

    async def scores(self, candidates: Sequence[Candidate]) -> list[float | None]:
        keys = [hashlib.blake2b(repr(candidate).encode(), digest_size=12).digest() for candidate in candidates]
        new = {key: candidate for key, candidate in zip(keys, candidates, strict=True) if key not in self._places}
        if new:
            batch = asyncio.create_task(scores_from(self._scorer, list(new.values())))
            self._places.update({key: (batch, index) for index, key in enumerate(new)})
        places = [self._places[key] for key in keys]
        return [(await batch)[index] for batch, index in places]

    async def aclose(self) -> None:
        await cancel({batch for batch, _ in self._places.values()})
