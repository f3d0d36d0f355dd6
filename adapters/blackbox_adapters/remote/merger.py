"""Gathers the top-list queries that one generation makes at the same moment, so that they can share a request."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from blackbox_mcts import Meter, Query, TopTokens

Outcomes = Sequence[TopTokens | Exception]


class Merger:
    """Generations are never mixed: each pays for its own requests, and cancelling one touches no other."""

    def __init__(self, send: Callable[[Sequence[Query]], Awaitable[Outcomes]], size: int) -> None:
        self._send = send
        self._size = size
        self._open: dict[tuple[Meter, int], tuple[list[Query], asyncio.Task[Outcomes]]] = {}

    async def top_list(self, query: Query) -> TopTokens:
        key = query.meter, query.top_k
        if key not in self._open or len(self._open[key][0]) >= self._size:
            fresh: list[Query] = []
            self._open[key] = fresh, asyncio.create_task(self._send_soon(key, fresh))
        queries, request = self._open[key]
        place = len(queries)
        queries.append(query)
        try:
            outcome = (await request)[place]
        finally:
            self._close(key, queries)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _send_soon(self, key: tuple[Meter, int], queries: list[Query]) -> Outcomes:
        await asyncio.sleep(0)
        self._close(key, queries)
        return await self._send(queries)

    def _close(self, key: tuple[Meter, int], queries: list[Query]) -> None:
        if key in self._open and self._open[key][0] is queries:
            del self._open[key]
