"""Paces requests: so many in flight, fewer while the server throttles, and so many a minute."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future

_lock = threading.Lock()  # A provider may be used from several event loops, and its limits hold for all together.


class Limiter:
    """First come, first served, so that a tight budget goes to the requests selected first."""

    def __init__(self, concurrency: int, requests_per_minute: float | None) -> None:
        self._most = concurrency
        self._interval = 60 / requests_per_minute if requests_per_minute else 0.0
        self._limit = 1.0  # Until something succeeds: a wrong key should cost one request, not a wave of them.
        self._opened = False
        self._in_flight = 0
        self._waiting: deque[Future[None]] = deque()
        self._next_start = 0.0
        self._last_cut = 0.0

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        turn = Future[None]()
        with _lock:
            self._waiting.append(turn)
            self._admit()
        try:
            await asyncio.wrap_future(turn)
            while early := self._seconds_until_a_start():
                await asyncio.sleep(early)
            yield
        finally:
            with _lock:
                if not turn.cancel():
                    self._in_flight -= 1
                self._admit()

    def succeeded(self) -> None:
        with _lock:
            self._limit = min(self._most, self._limit + 1 / self._limit) if self._opened else self._most
            self._opened = True
            self._admit()  # A stream keeps its slot long after it has shown that the server answers.

    def throttled(self, sent_at: float) -> None:
        """Halve the limit, but once for all the requests that were sent under the old one."""
        if sent_at > self._last_cut:
            self._limit = max(1.0, min(self._limit, self._in_flight) / 2)
            self._last_cut = time.monotonic()

    def _seconds_until_a_start(self) -> float:
        """0 takes the start."""
        with _lock:
            if (early := self._next_start - time.monotonic()) > 0:
                return early
            self._next_start = time.monotonic() + self._interval
            return 0

    def _admit(self) -> None:
        while self._waiting and self._in_flight < int(self._limit):
            turn = self._waiting.popleft()
            if turn.set_running_or_notify_cancel():
                self._in_flight += 1
                turn.set_result(None)
