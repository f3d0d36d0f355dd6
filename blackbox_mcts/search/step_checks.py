"""Checks each step of one draft as it becomes whole, while the draft runs ahead."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.search.prefix import Prefix, fork_of
from blackbox_mcts.text.steps import all_steps, whole_steps

Failure = TypeVar("Failure")


class StepChecks(Generic[Failure]):
    """The outcome is the first failure in the order of the steps, so it does not depend on how far the draft got."""

    def __init__(
        self,
        step: str,
        check: Callable[[Prefix, int, int], Coroutine[Any, Any, Failure | None]],
        on_pass: Callable[[Prefix], None],
        start: int = 0,
        *,
        in_turn: bool = False,
    ) -> None:
        """`check` gets the prefix that a step ends in, and that step's start and end. Steps begin at offset `start`.

        `in_turn` asks about a step only once the one before has passed, so that every run asks about the same ones.
        """
        self._in_turn = in_turn
        self._step, self._check, self._on_pass = step, check, on_pass
        self._ends = [start]
        self._seen: Prefix | None = None
        self._pending: deque[tuple[Prefix, asyncio.Task[Failure | None]]] = deque()

    def see(self, prefix: Prefix) -> bool:
        """False once a step is known to have failed."""
        if self._seen and prefix.parent is not self._seen:  # It may have been rewound.
            kept = fork_of(prefix, self._seen).characters
            self._ends[1:] = [end for end in self._ends[1:] if end <= kept]
        self._seen = prefix
        for start, end in (all_steps if prefix.finish else whole_steps)(prefix.text, self._step, self._ends[-1]):
            whole = prefix if prefix.finish and end == prefix.characters else prefix.token_at(end - 1)
            self._ends.append(end)
            before = self._pending[-1][1] if self._in_turn and self._pending else None
            self._pending.append((whole, asyncio.create_task(self._check_after(before, whole, start, end))))
        while self._pending and _has_passed(self._pending[0][1]):
            self._on_pass(self._pending.popleft()[0])
        return all(_has_passed(task) for _, task in self._pending if task.done())

    async def first_failure(self) -> Failure | None:
        while self._pending:
            if (failure := await self._pending[0][1]) is not None:
                return failure
            self._on_pass(self._pending.popleft()[0])
        return None

    async def _check_after(
        self, before: asyncio.Task[Failure | None] | None, prefix: Prefix, start: int, end: int
    ) -> Failure | None:
        failure = await before if before else None
        return await self._check(prefix, start, end) if failure is None else failure

    async def aclose(self) -> None:
        await cancel(task for _, task in self._pending)


def _has_passed(task: asyncio.Task[Any]) -> bool:
    return task.done() and not task.exception() and task.result() is None
