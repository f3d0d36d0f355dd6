"""Asks the constraints that are slow: about whole sentences, lines or replies, and once about each."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from blackbox_mcts.constraint import Constraint, as_a_score, part_of, parts_of
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Candidate, step_of
from blackbox_mcts.search.builder import PrefixBuilder
from blackbox_mcts.search.edits.choice import fault_for
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.memo import Memo, ScorerBudget
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.text.units import has_words
from blackbox_mcts.violation import Violation

Review = Violation | float


class SlowChecks:
    """For one generation."""

    def __init__(
        self, constraints: Sequence[Constraint], builder: PrefixBuilder, min_score: float, budget: ScorerBudget
    ) -> None:
        self._builder, self._min_score = builder, min_score
        self.is_cached = budget.cache is not None
        self._steps = {constraint: step for constraint in constraints if (step := step_of(constraint))}
        self.memos = {
            constraint: Memo(partial(_reviews, constraint), budget, price=constraint.price_per_text, step="reply")
            for constraint in self._steps
        }
        # The step at which a draft is checked while it is being written. Any other waits for the end.
        self.step = next((step for step in self._steps.values() if step != "reply"), None)
        self.waits_for_the_end = any(step != self.step for step in self._steps.values())

    async def fault_in_step(self, prefix: Prefix, start: int, end: int) -> Fault | None:
        part = part_of(self._builder.candidate(prefix), start, end)
        constraints = [constraint for constraint, step in self._steps.items() if step == self.step]
        reviews = await gather(self.memos[constraint].answers([part]) for constraint in constraints)
        pairs = zip(constraints, reviews, strict=True)
        faults = (self._fault(prefix, constraint, start, part, review) for constraint, [review] in pairs)
        return next(filter(None, faults), None)

    async def first_fault(self, prefix: Prefix) -> Fault | None:
        faults = [fault for _, fault in await gather(self.assess(constraint, prefix) for constraint in self._steps)]
        return min(filter(None, faults), key=lambda fault: fault.start, default=None)

    async def assess(
        self, constraint: Constraint, prefix: Prefix, *, for_free: bool = False
    ) -> tuple[float | None, Fault | None]:
        """The score of the worst part, and the first fault. The score is None unless every part was asked about."""
        candidate = self._builder.candidate(prefix)
        if prefix.step.ending and (constraint.format or not has_words(candidate.text)):
            return 1.0, None
        parts = parts_of(candidate, self._steps[constraint])
        reviews = await self.memos[constraint].answers([part for _, part in parts], for_free=for_free)
        pairs = zip(parts, reviews, strict=True)
        faults = (self._fault(prefix, constraint, start, part, review) for (start, part), review in pairs)
        scores = list(map(as_a_score, reviews))
        worst = None if None in scores else min((score or 0.0 for score in scores), default=None)
        return worst, next(filter(None, faults), None)

    def _fault(
        self, prefix: Prefix, constraint: Constraint, start: int, part: Candidate, review: Review | None
    ) -> Fault | None:
        end, score = start + len(part.text), None
        is_a_reply = self._steps[constraint] == "reply"
        if review is None:
            found, score = Violation(start, end=end, reason="the budget did not cover asking it; raise it"), 0.0
        elif (score := _score_in(review)) is not None and score >= self._min_score:
            return None
        elif not isinstance(review, Violation):
            found = Violation(start, end=end, reason=f"{part.text[:80]!r} scored {review:.2f}, below min_score")
        elif is_a_reply:
            found = review
        elif review.start == len(part.text) or not (review.start or review.end):
            found = Violation(start, end=end, reason=review.reason)  # Nothing is inserted into one sentence.
        else:
            found = replace(review, start=start + review.start, end=start + review.end if review.end else end)
        fault = fault_for(found, constraint, prefix, self._builder.candidate(prefix), self._builder.conversation)
        return replace(fault, sentence=None if is_a_reply else (start, end), score=score)


def _score_in(review: Review) -> float | None:
    return review.score if isinstance(review, Violation) else review


async def _reviews(constraint: Constraint, parts: Sequence[Candidate]) -> list[Review]:
    """None is kept to mean that the budget refused."""
    return [1.0 if review is None else review for review in await gather(map(constraint.review, parts))]
