"""Event loops on threads of their own, for work that may keep its loop busy."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class SideLoops:
    """Each runs one piece of work at a time, and is kept for the next, with its connections."""

    def __init__(self) -> None:
        self._all: list[asyncio.AbstractEventLoop] = []
        self._idle: list[asyncio.AbstractEventLoop] = []

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        loop = self._idle.pop() if self._idle else self._new_loop()

        async def on_that_loop() -> T:
            try:
                return await work
            finally:  # Not before: cancelled work may still be busy.
                self._idle.append(loop)

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_that_loop(), loop))

    async def aclose(self) -> None:
        for loop in self._all:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop))

    def _new_loop(self) -> asyncio.AbstractEventLoop:
        self._all.append(loop := asyncio.new_event_loop())
        threading.Thread(target=loop.run_forever, name="blackbox-mcts-side", daemon=True).start()
        return loop
