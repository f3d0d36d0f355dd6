"""One event loop on a background thread, so that blocking calls work in a notebook and from any thread."""

import asyncio
import atexit
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

T = TypeVar("T")

_starting = threading.Lock()


@functools.cache
def _loop_of(process_id: int) -> asyncio.AbstractEventLoop:
    """Keyed by process, because a forked child inherits the loop but not its thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="blackbox-mcts", daemon=True).start()

    @atexit.register
    def close_sessions() -> None:
        if os.getpid() == process_id:
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()

    return loop


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    with _starting:
        loop = _loop_of(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C the work must stop spending.


class Closeable:
    """Gives `close` and both `with` forms to a class that overrides `aclose`."""

    async def aclose(self) -> None:
        """Release connections, threads and memory."""

    def close(self) -> None:
        run_blocking(self.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
