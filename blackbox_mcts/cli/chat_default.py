"""Whether a prompt goes as a user's message, where neither `--chat` nor `--no-chat` was given.

It does for a chat model. What was stored keeps the way in which it was begun, or it would be paid for again.
"""

import asyncio
import logging
from contextlib import aclosing
from pathlib import Path

from blackbox_mcts import LogitProvider, ProviderError, Query
from blackbox_mcts.batch.journal import Record
from blackbox_mcts.billing.cache_file import CacheFile
from blackbox_mcts.cli.flag_groups import SteeringFlags
from blackbox_mcts.runtime.loop import run_blocking

_NOTE_IN_A_CACHE = "chat by default"  # No reply has this key: theirs are hashes.

log = logging.getLogger("blackbox_mcts")


def follow_stored(flags: SteeringFlags, settings: Record | None = None) -> None:
    """Call it before the cache is opened. `settings` are those of the run that is resumed."""
    if flags.chat is None and settings is not None:
        flags.chat = bool(settings.get("chat"))
    if flags.cache and not Path(flags.cache).exists():
        run_blocking(_begin_cache(flags.cache))


def settle_chat(flags: SteeringFlags, provider: LogitProvider) -> bool:
    """Fills in `flags.chat`, and returns it. Nothing billed is sent."""
    if flags.chat is None:
        flags.chat = run_blocking(_suits_a_chat(flags, provider))
    return bool(flags.chat)


async def _begin_cache(path: str) -> None:
    async with aclosing(CacheFile(path)) as cache:
        cache.put(_NOTE_IN_A_CACHE, True)


async def _suits_a_chat(flags: SteeringFlags, provider: LogitProvider) -> bool:
    try:
        async with asyncio.timeout(flags.max_seconds):
            abilities = await provider.capabilities_for(Query(""))
    except TimeoutError:
        raise ProviderError(f"the model did not answer within {flags.max_seconds:g} s; raise max_seconds.") from None
    # A chat route makes a message of a string by itself, and its replies are cached under that string.
    if not abilities.chat_model or abilities.chat_route:
        return False
    if flags.cache:
        async with aclosing(CacheFile(flags.cache)) as cache:
            if not await cache.get(_NOTE_IN_A_CACHE):
                log.warning(
                    "The cache %s was begun with prompts that are continued; for a chat, pass --chat.", flags.cache
                )
                return False
    return True
