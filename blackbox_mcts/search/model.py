"""One generation's line to the model: it remembers replies, and outlives a lost branch or a spent budget."""

import asyncio
import bisect
import re
from collections.abc import Awaitable, Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from blackbox_mcts.errors import BudgetError, PrefixError, ProviderError
from blackbox_mcts.provider import Capabilities, LogitProvider, Query, Sampling, Span, Token, TopTokens
from blackbox_mcts.runtime.budget import Bill, one_request
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.search.prefix import Prefix

Reply = TypeVar("Reply")

# So many failures with no success between them are the endpoint's fault, not the prefixes'.
_FAILURES_IN_A_ROW = 4
_SPAN_TOP_K = 20  # A span has a list at every position, and long ones slow a server down.


class Model:
    """A method returns None where the prefix failed or, with `exhausted` set, where the budget refused."""

    def __init__(self, provider: LogitProvider, own: LogitProvider, abilities: Capabilities, root: Query) -> None:
        """`own` is the user's provider, and `provider` the same with a meter and a cache around it."""
        self.abilities = abilities
        self.root = root
        self.meter = root.meter
        self.exhausted = False
        self.lost: PrefixError | None = None
        self._provider = provider
        self._own = own
        self._failures = 0
        self._tops: dict[tuple[bytes, bool], asyncio.Task[TopTokens | None]] = {}
        self._spellings: dict[str, tuple[Token, ...]] = {}

    async def top(self, prefix: Prefix, include: Collection[Token] = (), temperature: float = 1.0) -> TopTokens | None:
        key = prefix.digest, bool(include)
        if key not in self._tops:
            query = replace(self.root, tokens=prefix.tokens, include=include, temperature=temperature)
            self._tops[key] = asyncio.create_task(self._top(query))
        return await self._tops[key]

    async def sample(self, prefix: Prefix, how: Sampling, *, with_top_lists: bool) -> Sequence[Span] | None:
        query = replace(
            self.root, tokens=prefix.tokens, top_k=min(self.root.top_k, _SPAN_TOP_K) if with_top_lists else 0
        )
        return await self._survive(self._provider.sample(query, how))

    async def spell(self, text: str) -> tuple[Token, ...]:
        if text not in self._spellings:
            self._spellings[text] = tuple(await self._own.tokenize(text) or _guess_tokens(text))
        return self._spellings[text]

    def bill(self, start: int, n: int, length: int) -> Bill:
        """The expected bill of `n` spans of `length` tokens, after a prefix of `start`."""
        if not self.abilities.samples:
            return one_request(self.root.length + start + length // 2, 1) * (n * length)
        requests = -(-n // (self.abilities.max_n or n))
        return one_request(self.root.length + start, 0) * requests + Bill(generated_tokens=n * length)

    def greatest_bill(self, prefix: Prefix, n: int, length: int) -> Bill:
        """`bill` as the meter would be charged, where the prefix's length is only known to be below a bound."""
        bill = self.bill(prefix.length, n, length)
        query = replace(self.root, tokens=prefix.tokens)
        return bill + Bill(prompt_tokens=(query.greatest_length - query.length) * bill.requests)

    def affordable_samples(self, prefix: Prefix, n: int, length: int) -> int:
        """As many of `n` samples as the budget covers, but at least one."""
        fewer = range(2, n + 1)
        return 1 + bisect.bisect(
            fewer, False, key=lambda k: not self.meter.affords(self.greatest_bill(prefix, k, length))
        )

    def resume(self) -> None:
        """Release the reserve, and forget what the budget refused."""
        self.meter.reserve = Bill()
        self.exhausted = False
        self._tops = {key: task for key, task in self._tops.items() if not _came_back_empty(task)}

    async def aclose(self) -> None:
        await cancel(self._tops.values())
        if self._provider is not self._own:  # Our wrappers are closed; the user's provider is not.
            await self._provider.aclose()

    async def _top(self, query: Query) -> TopTokens | None:
        return await self._survive(self._provider.next_tokens(query))

    async def _survive(self, request: Awaitable[Reply]) -> Reply | None:
        try:
            reply = await request
        except BudgetError:
            self.exhausted = True
            return None
        except PrefixError as error:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise ProviderError(str(error)) from error
            self.lost = error
            return None
        self._failures = 0
        return reply


def _guess_tokens(text: str) -> list[Token]:
    """Without a tokenizer, a text should still take up about as many tokens as it would have."""
    return [
        Token(piece)
        for piece in re.findall(rb" ?[A-Za-z]{1,10}| ?\d{1,3}| ?[!-~]|[\x80-\xff]{1,2}|.", text.encode(), re.DOTALL)
    ]


def _came_back_empty(task: asyncio.Task[TopTokens | None]) -> bool:
    return task.done() and (task.cancelled() or task.result() is None)
