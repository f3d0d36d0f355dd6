"""A user's provider, made ready for a generation or a judge."""

from dataclasses import replace
from os import PathLike

from blackbox_mcts.billing.cache import Cached
from blackbox_mcts.billing.metered import Metered
from blackbox_mcts.provider import Capabilities, LogitProvider, Query


async def abilities_of(provider: LogitProvider, query: Query) -> Capabilities:
    """For this prompt, with `samples` filled in."""
    abilities, own = await provider.capabilities_for(query), type(provider)
    samples = own.sample is not LogitProvider.sample or own.stream is not LogitProvider.stream
    continues = abilities.continues and (isinstance(query.prompt, str) or abilities.continues_chat)
    return replace(
        abilities,
        samples=samples if abilities.samples is None else abilities.samples,
        continues=continues,
        chat_route=abilities.chat_route or not continues,
    )


def billed(provider: LogitProvider, abilities: Capabilities, cache: str | PathLike[str] | None) -> LogitProvider:
    """`provider` with a meter and a cache around it. Closing a wrapper leaves `provider` open."""
    metered = provider if abilities.charges_meter else Metered(provider)
    return metered if cache is None else Cached(metered, abilities.identity, cache)
