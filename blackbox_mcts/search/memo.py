"""Asks one scorer: once for each text, no more often than it wants, and within the budget."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Generic, TypeVar

from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.errors import BudgetError
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.text.steps import up_to_a_step

Answer = TypeVar("Answer")


@dataclass(frozen=True, kw_only=True)
class ScorerBudget:
    """What a generation's scorers spend from."""

    meter: Meter
    cache: str | PathLike[str] | None
    on_refusal: Callable[[], None]


class Memo(Generic[Answer]):
    """An answer that the budget refused is None, and may be asked for again."""

    def __init__(
        self,
        ask: Callable[[Sequence[Candidate]], Awaitable[Sequence[Answer | None]]],
        budget: ScorerBudget | None,
        *,
        price: float = 0.0,
        step: str | None = None,
        keep: int = 0,
    ) -> None:
        """A cheap constraint has no budget. Unfinished texts leave `keep` calls for the finished one."""
        self._ask, self._budget, self._price, self._keep = ask, budget, price, keep
        self.step = step
        self._places: dict[bytes, tuple[asyncio.Task[Sequence[Answer | None]], int]] = {}

    def __len__(self) -> int:
        return len(self._places)

    async def answers(self, candidates: Sequence[Candidate], *, for_free: bool = False) -> list[Answer | None]:
        views = [self._view(candidate) for candidate in candidates]
        keys = [hashlib.blake2b(repr(view).encode(), digest_size=12).digest() for view in views]
        new = {key: view for key, view in zip(keys, views, strict=True) if view and key not in self._places}
        allowed = [(key, view) for key, view in new.items() if self._may_ask(view, for_free)]
        # A slow scorer may meet a cap halfway through a batch, and then the scores already paid for would be lost.
        for batch in ([pair] for pair in allowed) if self.step else filter(None, [allowed]):
            task = asyncio.create_task(self._answer(dict(batch)))
            self._places.update({key: (task, index) for index, (key, _) in enumerate(batch)})
        places = [self._places.get(key) for key in keys]
        # Shielded, since others may wait for the same answer when this caller is hung up.
        return [(await asyncio.shield(place[0]))[place[1]] if place else None for place in places]

    async def aclose(self) -> None:
        await cancel({task for task, _ in self._places.values()})

    def _view(self, candidate: Candidate) -> Candidate | None:
        if not self.step or candidate.finished:
            return candidate
        text = up_to_a_step(candidate.text, self.step)
        return replace(candidate, text=text, tokens_left=None) if text else None

    def _may_ask(self, candidate: Candidate, for_free: bool) -> bool:
        if not self._budget or for_free:
            return not self.step
        try:
            self._budget.meter.count_call(self._price, keep=0 if candidate.finished else self._keep)
        except BudgetError:
            self._budget.on_refusal()
            return False
        return True

    async def _answer(self, batch: dict[bytes, Candidate]) -> Sequence[Answer | None]:
        if not (budget := self._budget):
            return await self._ask(list(batch.values()))
        try:
            return await self._ask([replace(view, meter=budget.meter, cache=budget.cache) for view in batch.values()])
        except BudgetError:
            budget.on_refusal()
            budget.meter.scorer_calls -= len(batch)
            for key in batch:
                del self._places[key]
            return [None] * len(batch)
