"""One generation's line to the model: it remembers replies, and outlives a lost branch or a spent budget."""

import asyncio
import bisect
import contextlib
import json
import random
import re
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from blackbox_mcts.billing.budget import Bill, one_request
from blackbox_mcts.billing.rewind_rate import RewindRate
from blackbox_mcts.errors import BudgetError, PrefixError, ProviderError
from blackbox_mcts.provider import (
    Capabilities,
    Hints,
    LogitProvider,
    Query,
    Sampling,
    Span,
    Step,
    Token,
    TopTokens,
    by_likelihood,
    draw,
)
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.text.messages import with_a_note, with_turns

TEMPERATURE_FOR_ANOTHER_TEXT = 0.7  # A greedy draft would only say the same again.

# So many failures with no success between them are the endpoint's fault, not the prefixes'.
_FAILURES_IN_A_ROW = 4
_SPAN_TOP_K = 20  # A span has a list at every position, and long ones slow a server down.


@dataclass(frozen=True, kw_only=True)
class Style:
    temperature: float = 1.0
    top_p: float = 1.0

    def sampling(self, n: int, length: int, seed: int) -> Sampling:
        return Sampling(n, length=length, seed=seed, needs_logprobs=False, **vars(self))


class Model:
    """A method returns None where the prefix failed or, with `exhausted` set, where the budget refused."""

    def __init__(self, provider: LogitProvider, own: LogitProvider, abilities: Capabilities, root: Query) -> None:
        """`own` is the user's provider, and `provider` the same with a meter and a cache around it."""
        self.abilities = abilities
        self.root = root
        self.meter = root.meter
        self.exhausted = False
        self.lost: PrefixError | None = None
        self.gives_top_lists = True  # Until a request for one shows otherwise.
        self.lists_always = False
        self.rewind_rate: RewindRate | None = None  # Set where drafts may do without log-probabilities.
        self._prompt_length = root.length
        self._provider = provider
        self._own = own
        self._failures = 0
        self._tops: dict[tuple[bytes, bool], asyncio.Task[TopTokens | None]] = {}
        self._spellings: dict[str, tuple[Token, ...]] = {}

    async def top(self, prefix: Prefix, include: Collection[Token] = (), temperature: float = 1.0) -> TopTokens | None:
        key = prefix.digest, bool(include)
        if key not in self._tops:
            query = replace(self._prompted(prefix), tokens=prefix.tokens, include=include, temperature=temperature)
            self._tops[key] = asyncio.create_task(self._top(query))
        return await self._tops[key]

    async def sample(self, prefix: Prefix, how: Sampling, hints: Hints, *, listed: bool) -> Sequence[Span] | None:
        with self._surviving():
            return await self._provider.sample(self._query(prefix, hints, listed), how)
        return None

    async def stream(
        self, prefix: Prefix, how: Sampling, hints: Hints, *, listed: bool, row: int = 0
    ) -> AsyncGenerator[Step, None]:
        """One request's steps, as many as the budget covers."""
        # Servers fail on a sample that starts in mid-character, so that one is finished from top lists.
        if not self.abilities.samples or prefix.half_character:
            top = await self.top(prefix)
            if ranked := [pair for pair in by_likelihood(top.logprobs if top else {}) if pair[0].data or pair[0].eos]:
                rng = random.Random(derive_seed(how.seed, row))
                token, logprob = ranked[draw([value for _, value in ranked], rng, how.temperature, how.top_p)]
                yield Step(token, logprob=logprob, top=top)
            return
        seed = derive_seed(how.seed, row) if row else how.seed
        query = self._query(prefix, hints, listed)
        length = self._most(how.length, lambda size: self.greatest_bill(prefix, 1, size))
        how = replace(how, seed=seed, length=length)
        with self._surviving():
            async with contextlib.aclosing(self._provider.stream(query, how)) as steps:
                async for step in steps:
                    self._failures = 0
                    yield step

    async def spell(self, text: str) -> tuple[Token, ...]:
        if text not in self._spellings:
            self._spellings[text] = tuple(await self._own.tokenize(text) or _guess_tokens(text))
        return self._spellings[text]

    def bill(self, start: int, n: int, length: int) -> Bill:
        """The expected bill of `n` spans of `length` tokens, after a prefix of `start`."""
        if not self.abilities.samples:
            return self._request(start + length // 2, 1) * (n * length)
        return self._request(start, 0) * -(-n // (self.abilities.max_n or n)) + Bill(generated_tokens=n * length)

    def greatest_bill(self, prefix: Prefix, n: int, length: int) -> Bill:
        """`bill` as the meter would be charged, where the prefix's length is only known to be below a bound."""
        bill = replace(self.bill(prefix.size, n, length), cached_tokens=0)
        greatest = replace(self._prompted(prefix), tokens=prefix.tokens).greatest_length
        return bill + Bill(prompt_tokens=(greatest - self._prompt_length - prefix.size) * bill.requests)

    def affordable_samples(self, prefix: Prefix, n: int, length: int) -> int:
        """As many of `n` samples as the budget covers, but at least one."""
        return self._most(n, lambda count: self.greatest_bill(prefix, count, length))

    def price(self, start: int, length: int) -> float:
        """Of one request after a prefix of `start` tokens, in generated tokens."""
        return self.meter.budget.weigh(self._request(start, length))

    def exhaust(self) -> None:
        self.exhausted = True

    def resume(self) -> None:
        """Release the reserve, and forget what the budget refused."""
        self.meter.reserve = Bill()
        self.exhausted = False
        self._tops = {key: task for key, task in self._tops.items() if not _came_back_empty(task)}

    async def aclose(self) -> None:
        await cancel(self._tops.values())
        if self._provider is not self._own:  # Our wrappers are closed; the user's provider is not.
            await self._provider.aclose()

    def _request(self, start: int, length: int) -> Bill:
        """A price for cached tokens says that the server keeps a prompt, which every request but one sends again."""
        bill = one_request(self._prompt_length + start, length)
        return bill if self.meter.budget.price_cached is None else replace(bill, cached_tokens=self._prompt_length)

    def _query(self, prefix: Prefix, hints: Hints, listed: bool) -> Query:
        top_k = min(self.root.top_k, _SPAN_TOP_K) if listed or self.lists_always else 0
        return replace(self._prompted(prefix), tokens=prefix.tokens, top_k=top_k, hints=hints)

    def _prompted(self, prefix: Prefix) -> Query:
        """The prompt that `prefix` answers: the user's, and any note of ours after it."""
        if prefix.note is None:
            return self.root
        prompt = self.root.prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        note = prefix.note
        told = (
            with_turns(messages, json.loads(note.turns)) if note.turns else with_a_note(messages, note.text, note.draft)
        )
        return replace(self.root, prompt=told, prompt_tokens=None)

    def _most(self, wanted: int, bill_of: Callable[[int], Bill]) -> int:
        if self.meter.affords(bill_of(wanted)):
            return wanted
        return 1 + bisect.bisect(range(2, wanted), False, key=lambda count: not self.meter.affords(bill_of(count)))

    async def _top(self, query: Query) -> TopTokens | None:
        with self._surviving():
            return await self._provider.next_tokens(query)
        return None

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except BudgetError:
            self.exhaust()
        except PrefixError as error:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                raise ProviderError(str(error)) from error
            self.lost = error
        else:
            self._failures = 0


def _guess_tokens(text: str) -> list[Token]:
    """Without a tokenizer, a text should still take up about as many tokens as it would have."""
    return [
        Token(piece)
        for piece in re.findall(rb" ?[A-Za-z]{1,10}| ?\d{1,3}| ?[!-~]|[\x80-\xff]{1,2}|.", text.encode(), re.DOTALL)
    ]


def _came_back_empty(task: asyncio.Task[TopTokens | None]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None or task.result() is None)
