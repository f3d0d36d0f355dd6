"""Turns single calls, from any generation, into batches for a model that has a thread of its own."""

import asyncio
import functools
import heapq
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# A caller needs a few turns of the loop to get from one answer to its next question.
_TURNS_TO_SETTLE = 4


class Batcher(Generic[Item, Answer]):
    """What arrives while one batch runs goes into the next. A cancelled caller never disturbs the others.

    `run` may give an exception in place of an answer, which then goes to that caller alone.
    """

    def __init__(
        self, run: Callable[[list[Item]], Sequence[Answer]], *, size: int, thread: Executor | None = None
    ) -> None:
        self._run = run
        self._size = size
        self._tickets = itertools.count()
        self._thread = thread or ThreadPoolExecutor(1, thread_name_prefix="blackbox-mcts-model")
        self._queues: dict[asyncio.AbstractEventLoop, list[tuple[int, int, Item, asyncio.Future[Answer]]]] = {}
        self._draining: set[asyncio.Task[None]] = set()  # The loop itself keeps only weak references.

    def ticket(self) -> int:
        """A place in the queue that a caller keeps for a series of items, so that work once begun goes first."""
        return next(self._tickets)

    def submit(self, item: Item, ticket: int | None = None) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        if loop not in self._queues:
            self._queues[loop] = []
            task = loop.create_task(self._drain(loop))
            self._draining.add(task)
            task.add_done_callback(self._draining.discard)
        answer: asyncio.Future[Answer] = loop.create_future()
        arrival = self.ticket()
        heapq.heappush(self._queues[loop], (arrival if ticket is None else ticket, arrival, item, answer))
        return answer

    async def between_batches(self, work: Callable[[], None]) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _drain(self, loop: asyncio.AbstractEventLoop) -> None:
        queue = self._queues[loop]
        try:
            while True:
                for _ in range(_TURNS_TO_SETTLE):
                    await asyncio.sleep(0)
                if not queue:
                    return
                taken = [heapq.heappop(queue)[2:] for _ in range(min(len(queue), self._size))]
                if wanted := [(item, answer) for item, answer in taken if not answer.done()]:
                    await self._answer(loop, wanted)
        finally:
            del self._queues[loop]

    async def _answer(self, loop: asyncio.AbstractEventLoop, batch: list[tuple[Item, asyncio.Future[Answer]]]) -> None:
        try:
            results: Sequence[Any] = await loop.run_in_executor(self._thread, self._run, [item for item, _ in batch])
        except Exception as error:
            results = [error] * len(batch)
        for (_, answer), result in zip(batch, results, strict=True):
            if not answer.done():
                (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)


class OwnThread(Generic[Item, Answer]):
    """Calls a user's function on one thread, so that it holds up no request and need not be thread-safe."""

    def __init__(self, function: Callable[[Item], Answer], *, size: int) -> None:
        self._calls: Batcher[Item, Any] = Batcher(functools.partial(_call_on_each, function), size=size)

    async def call(self, item: Item) -> Answer:
        answer: Answer = await self._calls.submit(item)
        return answer


def _call_on_each(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    """A batch holds the texts of many generations, and one that the function cannot take fails only its own."""
    answers: list[Any] = []
    for item in items:
        try:
            answers.append(function(item))
        except StopIteration as error:  # A future cannot hold one.
            answers.append(RuntimeError(repr(error)))
        except Exception as error:
            answers.append(error)
    return answers
