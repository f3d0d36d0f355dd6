"""Drafts that run side by side, given in the order in which they would end if all ran at one speed."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Prefix


async def shortest_first(context: SearchContext, seeds: Sequence[int]) -> AsyncGenerator[Prefix, None]:
    """A draft for each seed. The order does not depend on the network. Closing it hangs up on the rest."""
    tokens, moved = [0] * len(seeds), asyncio.Event()

    async def draft(index: int) -> Prefix:
        async def count(_: Prefix) -> bool:
            tokens[index] += 1
            moved.set()
            await asyncio.sleep(0)  # A provider that never waits would run one draft to its end before the next.
            return True

        try:
            return await context.draft(context.root, seed=seeds[index], keep_going=count)
        finally:
            moved.set()

    running = {index: asyncio.create_task(draft(index)) for index in range(len(seeds))}
    try:
        while running:
            moved.clear()
            if running[last := min(running, key=lambda index: (tokens[index], index))].done():
                yield running.pop(last).result()
            else:
                await moved.wait()
    finally:
        await cancel(running.values())
