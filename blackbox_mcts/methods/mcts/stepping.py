"""The search under a slow scorer: keep the steps that it accepts, and draft the rest again."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Sequence

from blackbox_mcts.methods.mcts.tuning import Tuning
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.model import TEMPERATURE_FOR_ANOTHER_TEXT
from blackbox_mcts.search.prefix import Prefix, fork_of
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.search.step_checks import StepChecks
from blackbox_mcts.text.steps import whole_steps


class Stepping:
    def __init__(self, context: SearchContext, tuning: Tuning, step: str) -> None:
        self._context, self._tuning = context, tuning
        self._step = step if context.setup.continues else "reply"
        self._path = [context.root]  # The accepted steps of the latest draft.
        self._failed = defaultdict[bytes, list[Prefix]](list)  # What came to nothing after each.
        self._accepts_steps = False  # Some scorers accept only whole replies, and a low score for a part means nothing.

    async def run(self) -> Sequence[Prefix]:
        """The model's own reply is judged whole, so a good one costs one request and one call."""
        draft = await self._context.draft(self._context.root, listed=self._step != "reply")
        if not draft.finish:
            return []
        [best] = await self._context.rate([draft])
        self._context.follow(best)
        allowance = (self._tuning.fewest_replies - 1) * self._price(self._context.root, draft)
        context = self._context.changed(temperature=max(self._context.setup.temperature, TEMPERATURE_FOR_ANOTHER_TEXT))
        seeds = (derive_seed(context.seed, number) for number in itertools.count())
        while not best.satisfied and allowance > 0 and not context.exhausted and not draft.step.ending:
            seed = next(seeds)
            start = await self._way_on(draft, seed)
            draft = await self._redraft(context, start, seed)
            allowance -= self._price(start, draft)
            if draft.finish:
                best = max(best, *await context.rate([draft]), key=lambda each: (each.rank, each.score or 0))
                context.follow(best)
        return [best.prefix]

    async def _way_on(self, failed: Prefix, seed: int) -> Prefix:
        """Something new after the last accepted step or, where that keeps failing, after an earlier one."""
        if not self._accepts_steps:
            failed = await self._find_first_failure(failed)
        while self._accepts_steps:
            stem = self._path[-1]
            tried = self._failed[stem.digest]
            tried.append(failed)
            may_try = len(tried) <= self._tuning.drafts_from_a_step or len(self._path) == 1
            if may_try and (way := await self._context.other_than(tried, after=stem, seed=seed)):
                return way
            if len(self._path) == 1:
                break
            failed = self._path.pop()
        return self._context.root

    async def _find_first_failure(self, draft: Prefix) -> Prefix:
        """By bisection, to spare calls."""
        ends = (draft.token_at(end - 1) for _, end in whole_steps(draft.text, self._step))
        steps = [each for each in ends if each.characters < len(draft.text.rstrip())]
        low, high = 0, len(steps)
        while low < high:
            middle = (low + high) // 2
            [rating] = await self._context.rate([steps[middle]])
            low, high = (middle + 1, high) if _is_accepted(rating) else (low, middle)
        self._path, self._accepts_steps = [self._context.root, *steps[:low]], low > 0
        return [*steps, draft][low]

    async def _redraft(self, context: SearchContext, start: Prefix, seed: int) -> Prefix:
        """The finished text, or its first step that fell short. Steps are scored while the draft goes on."""

        async def check(step: Prefix, *_: int) -> Prefix | None:
            [rating] = await context.rate([step])
            return None if _is_accepted(rating) else step

        async def keep_going(prefix: Prefix) -> bool:
            return checks.see(prefix)

        if not self._accepts_steps:
            return await context.draft(start, seed=seed, listed=self._step != "reply")
        accepted: list[Prefix] = []
        checks = StepChecks(self._step, check, accepted.append, self._path[-1].characters)
        async with contextlib.aclosing(checks):
            draft = await context.draft(start, seed=seed, listed=True, keep_going=keep_going)
            draft = await checks.first_failure() or draft
        # A constraint may have rewound past some, and the last one of a finished text is no place to go on from.
        kept = (each for each in accepted if fork_of(each, draft).size == each.size)
        self._path += [each for each in kept if each.characters < len(draft.text.rstrip())]
        return draft

    def _price(self, start: Prefix, draft: Prefix) -> float:
        """As planned, not as metered: how far a draft ran ahead of the scorer must not change the text."""
        return self._context.costs.price(self._context.costs.bill(start.size, 1, max(1, draft.size - start.size)))


def _is_accepted(rating: Rating) -> bool:
    return rating.soft_score is not None and not rating.falls_short
