"""An HTTP session that is closed by whichever comes first: its owner, the garbage collector, or the end of its loop."""

import asyncio
from collections.abc import AsyncGenerator

import aiohttp

_KEEP_ALIVE = 4  # Seconds. Several servers drop a connection after 5, and aiohttp never resends a POST.

# If an open one were collected, asyncio would close its generator in a task that nobody waits for.
_open_sessions: set["Session"] = set()


class Session:
    def __init__(self, timeout: float) -> None:
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE)
        limits = aiohttp.ClientTimeout(sock_connect=min(timeout, 10))
        self.http = aiohttp.ClientSession(connector=connector, timeout=limits)
        self._loop = asyncio.get_running_loop()
        self._keeper = self._keep_open()
        self._closer: asyncio.Task[None] | None = None
        self._is_closing = False

    @classmethod
    async def open(cls, timeout: float) -> "Session":
        _open_sessions.difference_update([session for session in _open_sessions.copy() if session._loop.is_closed()])
        session = cls(timeout)
        _open_sessions.add(session)
        await anext(session._keeper)
        return session

    async def aclose(self) -> None:
        if self._loop is not asyncio.get_running_loop():
            self.close_soon()  # That loop may be blocked on this very call, so do not wait for it.
            return
        # The keeper is finished last, so that a loop which ends meanwhile still finds it, and waits for us there.
        await self.http.close()
        if not self._is_closing:
            await self._keeper.aclose()

    def close_soon(self) -> None:
        """From any thread."""
        if self._loop.is_running():
            self._loop.call_soon_threadsafe(self._start_closer)

    def _start_closer(self) -> None:
        if self._closer is None and not self._is_closing:
            self._closer = self._loop.create_task(self.aclose())

    async def _keep_open(self) -> AsyncGenerator[None, None]:
        """A generator, because a loop that ends closes those and waits for them. It does not wait for a new task."""
        try:
            yield
        finally:
            self._is_closing = True
            await self.http.close()
            if self._closer and not self._closer.done() and self._closer is not asyncio.current_task():
                await asyncio.wait([self._closer])
            _open_sessions.discard(self)
