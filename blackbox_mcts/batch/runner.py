"""Decides which row starts when, and when a run stops. `batch` and `evaluate` both use it."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Generic, TypeVar

from blackbox_mcts.batch.doubts import Doubt
from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.worker import Outcome
from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.runtime.tasks import cancel

Row = TypeVar("Row")

# So many failures of the model or the cache with no success between them are not the rows' fault.
_FAILURES_AT_THE_START = 3
_FAILURES_IN_A_ROW = 20


class State(IntEnum):
    TO_DO = 0
    FAILED_BEFORE = 1
    FAILED = 2
    UNSATISFIED = 3
    SATISFIED = 4

    @classmethod
    def of(cls, record: Record) -> "State":
        return cls.FAILED if "error" in record else cls.SATISFIED if record["satisfied"] else cls.UNSATISFIED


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
    least_confident: tuple[Doubt, ...] = ()  # Of the rows that have a value, a label or a vote.


@dataclass(kw_only=True)
class Runner(Generic[Row]):
    rows: Iterable[Row]  # It is read twice.
    states: bytearray  # A `State` for each.
    jobs: int
    perform: Callable[[int, Row], Awaitable[Outcome]]
    write: Callable[[int, Row, Record], object]  # A result, or an `error`.
    cap: Budget = field(default_factory=Budget)
    spent: Callable[[], Bill] = Bill

    def __post_init__(self) -> None:
        self._running: dict[asyncio.Future[Outcome], tuple[int, Row]] = {}
        self._succeeded = self._failures = 0
        self._bill_of_successes = Bill()
        self._stopped: str | None = None
        self._started = time.monotonic()

    async def run(self) -> None:
        try:
            for index, row in self._waiting():
                while self._running and not self._has_room():
                    await self._collect()
                if self._stopped:
                    break
                self._running[asyncio.ensure_future(self.perform(index, row))] = index, row
            while self._running:
                await self._collect()
        finally:
            await cancel(self._running)

    def summary(self) -> BatchSummary:
        count, spent = self.states.count, self.spent()
        remaining = count(State.TO_DO) + count(State.FAILED_BEFORE)
        return BatchSummary(
            rows=len(self.states),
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

    def _waiting(self) -> Iterator[tuple[int, Row]]:
        """Rows that failed before go last, so that they never keep the others from their turn."""
        for state in (State.TO_DO, State.FAILED_BEFORE):
            if state in self.states:
                yield from (row for row in enumerate(self.rows) if self.states[row[0]] == state)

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
        for task in sorted(finished, key=lambda task: task.exception() is not None):  # What is paid for is kept.
            index, row = self._running.pop(task)
            outcome = task.result()
            if outcome.record is None:
                self._stopped = "the cap for the whole run is reached; raise it to go on."
                continue
            self._learn(outcome.record, outcome.may_fail_others and self.states[index] == State.TO_DO)
            self.write(index, row, outcome.record)
            self.states[index] = State.of(outcome.record)

    def _learn(self, record: Record, may_fail_others: bool) -> None:
        if "error" not in record:
            self._succeeded, self._failures = self._succeeded + 1, 0
            self._bill_of_successes += Bill(**{name: record["usage"][name] for name in vars(Bill())})
        elif may_fail_others:
            self._failures += 1
            if self._failures >= (_FAILURES_IN_A_ROW if self._succeeded else _FAILURES_AT_THE_START):
                self._stopped = f"row after row fails: {record['error']}"
