"""A user's provider, made ready for a generation or a judge."""

from dataclasses import replace
from os import PathLike

from blackbox_mcts.billing.cache import Cached
from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.billing.metered import Metered
from blackbox_mcts.provider import Capabilities, LogitProvider


async def abilities_of(provider: LogitProvider, meter: Meter) -> Capabilities:
    """With `samples` filled in."""
    abilities, own = await provider.capabilities(meter), type(provider)
    samples = own.sample is not LogitProvider.sample or own.stream is not LogitProvider.stream
    return replace(abilities, samples=samples) if abilities.samples is None else abilities


def billed(provider: LogitProvider, abilities: Capabilities, cache: str | PathLike[str] | None) -> LogitProvider:
    """`provider` with a meter and a cache around it. Closing a wrapper leaves `provider` open."""
    metered = provider if abilities.charges_meter else Metered(provider)
    return metered if cache is None else Cached(metered, abilities.identity, cache)
