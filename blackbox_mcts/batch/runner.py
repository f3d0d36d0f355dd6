"""Decides which row starts when, and when a batch stops."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from blackbox_mcts.batch.output import Output, Record, State
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.batch.worker import Outcome
from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import cancel

Perform = Callable[[Cells, int], Awaitable[Outcome]]  # From a row and its seed.

# So many failures of the model with no success between them are its fault, not the rows'.
_FAILURES_AT_THE_START = 3
_FAILURES_IN_A_ROW = 20


@dataclass(frozen=True, kw_only=True)
class BatchSummary:
    """The rows and the spending count every run on this output; `seconds` is this run's."""

    rows: int
    satisfied: int
    unsatisfied: int
    failed: int
    remaining: int  # Not tried yet.
    stopped: str | None  # Why rows remain.
    requests: int
    billed_tokens: float
    cost: float | None
    seconds: float
    scorer_requests: int = 0


@dataclass(kw_only=True)
class Runner:
    rows: Rows
    output: Output
    seed: int
    jobs: int
    cap: Budget
    perform: Perform
    spent: Callable[[], Bill]
    on_row: Callable[[Record], object] | None

    def __post_init__(self) -> None:
        self._running: dict[asyncio.Future[Outcome], tuple[int, Cells]] = {}
        self._succeeded = self._failures = 0
        self._bill_of_successes = Bill()
        self._stopped: str | None = None
        self._started = time.monotonic()

    async def run(self) -> None:
        try:
            for index, cells in self._waiting():
                while self._running and not self._has_room():
                    await self._collect()
                if self._stopped:
                    break
                started = asyncio.ensure_future(self.perform(cells, derive_seed(self.seed, index)))
                self._running[started] = index, cells
            while self._running:
                await self._collect()
        finally:
            await cancel(self._running)

    def summary(self) -> BatchSummary:
        count, spent = self.output.states.count, self.spent()
        remaining = count(State.TO_DO) + count(State.FAILED_BEFORE)
        return BatchSummary(
            rows=self.rows.count,
            satisfied=count(State.SATISFIED),
            unsatisfied=count(State.UNSATISFIED),
            failed=count(State.FAILED),
            remaining=remaining,
            stopped=self._stopped if remaining else None,
            requests=spent.requests,
            billed_tokens=spent.billed_tokens,
            cost=self.cap.cost(spent),
            seconds=round(time.monotonic() - self._started, 3),
            scorer_requests=spent.scorer_requests,
        )

    def _waiting(self) -> Iterator[tuple[int, Cells]]:
        """Rows that failed before go last, so that they never keep the others from their turn."""
        for state in (State.TO_DO, State.FAILED_BEFORE):
            if state in self.output.states:
                yield from (row for row in enumerate(self.rows) if self.output.states[row[0]] == state)

    def _has_room(self) -> bool:
        """One at a time until one succeeds, and again near the cap, where every row under way would be lost."""
        if not self._succeeded or len(self._running) >= self.jobs:
            return False
        if self.cap.max_cost is None and self.cap.max_requests is None:
            return True
        return self.cap.covers(
            self.spent() + self._bill_of_successes * (2 * (len(self._running) + 1) / self._succeeded)
        )

    async def _collect(self) -> None:
        finished, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
        for task in finished:
            index, cells = self._running.pop(task)
            outcome = task.result()
            if outcome.record is None:
                self._stopped = "the cap for the whole run is reached; raise it to go on."
                continue
            self._learn(outcome.record, outcome.blames_the_model and self.output.states[index] == State.TO_DO)
            record = {"row": index, "input": cells} | outcome.record
            self.output.add(record)
            if self.on_row:
                self.on_row(record)

    def _learn(self, record: Record, blames_the_model: bool) -> None:
        if "error" not in record:
            self._succeeded, self._failures = self._succeeded + 1, 0
            self._bill_of_successes += Bill(**{name: record["usage"][name] for name in vars(Bill())})
        elif blames_the_model:
            self._failures += 1
            if self._failures >= (_FAILURES_IN_A_ROW if self._succeeded else _FAILURES_AT_THE_START):
                self._stopped = f"the model keeps failing: {record['error']}"
