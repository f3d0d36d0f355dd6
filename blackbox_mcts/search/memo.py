"""Asks one scorer: once for each text, no more often than it wants, and within the budget."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from os import PathLike

from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.errors import BudgetError
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.scorer import Candidate, Scorer, scores_from
from blackbox_mcts.text.steps import up_to_a_step


@dataclass(frozen=True, kw_only=True)
class Purse:
    """What a generation's scorers spend from."""

    meter: Meter
    cache: str | PathLike[str] | None
    on_refusal: Callable[[], None]


class Memo:
    """A score that the budget refused is None, and may be asked for again."""

    def __init__(self, scorer: Scorer, purse: Purse | None, *, step: str | None, keep: int = 0) -> None:
        """A hard constraint has no purse. Unfinished texts leave `keep` calls for the finished one."""
        self._scorer, self._purse, self._keep = scorer, purse, keep
        self.step = step
        self._places: dict[bytes, tuple[asyncio.Task[list[float | None]], int]] = {}

    def __len__(self) -> int:
        return len(self._places)

    async def scores(self, candidates: Sequence[Candidate], *, for_free: bool = False) -> list[float | None]:
        views = [self._view(candidate) for candidate in candidates]
        keys = [hashlib.blake2b(repr(view).encode(), digest_size=12).digest() for view in views]
        new = {key: view for key, view in zip(keys, views, strict=True) if view and key not in self._places}
        allowed = [(key, view) for key, view in new.items() if self._may_ask(view, for_free)]
        # A slow scorer may meet a cap halfway through a batch, and then the scores already paid for would be lost.
        for batch in ([each] for each in allowed) if self.step else filter(None, [allowed]):
            task = asyncio.create_task(self._ask(dict(batch)))
            self._places.update({key: (task, index) for index, (key, _) in enumerate(batch)})
        places = [self._places.get(key) for key in keys]
        # Shielded, since others may wait for the same score when this caller is hung up.
        return [(await asyncio.shield(place[0]))[place[1]] if place else None for place in places]

    async def aclose(self) -> None:
        await cancel({task for task, _ in self._places.values()})

    def _view(self, candidate: Candidate) -> Candidate | None:
        if not self.step or candidate.finished:
            return candidate
        text = up_to_a_step(candidate.text, self.step)
        return replace(candidate, text=text, tokens_left=None) if text else None

    def _may_ask(self, candidate: Candidate, for_free: bool) -> bool:
        if not self._purse or for_free:
            return not self.step
        try:
            self._purse.meter.count_call(self._scorer.price_per_text, keep=self._keep * (not candidate.finished))
        except BudgetError:
            self._purse.on_refusal()
            return False
        return True

    async def _ask(self, batch: dict[bytes, Candidate]) -> list[float | None]:
        if not (purse := self._purse):
            return await scores_from(self._scorer, list(batch.values()))
        try:
            given = [replace(each, meter=purse.meter, cache=purse.cache) for each in batch.values()]
            return await scores_from(self._scorer, given)
        except BudgetError:
            purse.on_refusal()
            purse.meter.scorer_calls -= len(batch)
            for key in batch:
                del self._places[key]
            return [None] * len(batch)
