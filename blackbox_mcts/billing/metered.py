"""Bills a provider that does not charge the meter itself, as an API would bill it."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from blackbox_mcts.billing.budget import Budget, one_request
from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.errors import BlackboxError, ProviderError, describe
from blackbox_mcts.provider import LogitProvider, Query, Sampling, Span, Step, TopTokens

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

    async def stream(self, query: Query, how: Sampling, /) -> AsyncGenerator[Step, None]:
        if type(self._provider).stream is LogitProvider.stream:  # Then each piece is a request of its own.
            async for step in super().stream(query, how):
                yield step
            return
        charge, generated = query.meter.charge(one_request(query.length, how.length)), 0
        try:
            with self._blaming():
                async with contextlib.aclosing(self._provider.stream(_unmetered(query), how)) as steps:
                    async for step in steps:
                        generated += 1
                        yield step
        finally:
            query.meter.settle(charge, prompt_tokens=query.length, generated_tokens=generated)

    async def _bill(
        self, query: Query, most: int, call: Callable[[Query], Awaitable[Reply]], count: Callable[[Reply], int]
    ) -> Reply:
        charge, generated = query.meter.charge(one_request(query.length, most)), 0
        try:
            with self._blaming():
                reply = await call(_unmetered(query))
                generated = count(reply)
            return reply
        finally:
            query.meter.settle(charge, prompt_tokens=query.length, generated_tokens=generated)

    @contextlib.contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except BlackboxError:
            raise
        except Exception as error:
            raise ProviderError(f"the provider {type(self._provider).__name__} raised {describe(error)}") from error


def _unmetered(query: Query) -> Query:
    """With a spare meter, or a provider that wraps one of ours would be billed twice."""
    return replace(query, meter=Meter(Budget(price_in=query.meter.budget.prompt_price, price_out=1)))
