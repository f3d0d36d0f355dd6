"""Bills a provider that does not charge the meter itself, as an API would bill it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from blackbox_mcts.errors import BlackboxError, ProviderError, describe
from blackbox_mcts.provider import LogitProvider, Query, Sampling, Span, TopTokens
from blackbox_mcts.runtime.budget import Meter, one_request

Reply = TypeVar("Reply")


class Metered(LogitProvider):
    """Each call is one request, with its prefix in full, however many samples it gives."""

    def __init__(self, provider: LogitProvider) -> None:
        self._provider = provider

    async def next_tokens(self, query: Query, /) -> TopTokens:
        top = await self._bill(query, 1, self._provider.next_tokens, lambda _: 1)
        if not isinstance(top, TopTokens):
            raise ProviderError(
                f"{type(self._provider).__name__}.next_tokens returned a {type(top).__name__}; "
                "return TopTokens.from_strings({text: logprob})."
            )
        return top

    async def sample(self, query: Query, how: Sampling, /) -> Sequence[Span]:
        return await self._bill(
            query,
            how.n * how.length,
            lambda unmetered: self._provider.sample(unmetered, how),
            lambda spans: sum(len(span.steps) for span in spans),
        )

    async def _bill(
        self, query: Query, most: int, call: Callable[[Query], Awaitable[Reply]], count: Callable[[Reply], int]
    ) -> Reply:
        charge = query.meter.charge(one_request(query.length, most))
        generated = 0
        try:
            # A spare meter, or a provider that wraps one of ours would be billed twice.
            reply = await call(replace(query, meter=Meter()))
            generated = count(reply)
            return reply
        except BlackboxError:
            raise
        except Exception as error:
            raise ProviderError(f"the provider {type(self._provider).__name__} raised {describe(error)}") from error
        finally:
            query.meter.settle(charge, prompt_tokens=query.length, generated_tokens=generated)
