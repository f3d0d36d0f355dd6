"""The model's replies in a file, so that a repeated run pays nothing. The format is in docs/cost.md."""

import contextlib
import hashlib
import json
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from blackbox_mcts.billing.cache_file import CacheFile
from blackbox_mcts.errors import InputError
from blackbox_mcts.provider import (
    WITH_WEIGHTS,
    Ending,
    Hints,
    LogitProvider,
    Query,
    Sampling,
    Span,
    Step,
    Token,
    TopTokens,
)

_HINTS_IN_EVERY_KEY = "stops", "avoid", "schema"  # Format 1 has these even where they are empty.
_HUNG_UP = " hung up"
_RISE_OF_THE_DEFAULT_LIMIT = 2048 - 512  # Users' caches hold chat replies that were asked for with either.


class Cached(LogitProvider):
    def __init__(self, provider: LogitProvider, identity: str | None, path: str | PathLike[str]) -> None:
        if identity is None:
            raise InputError("a cache must know which model it holds; set `identity` in the provider's Capabilities.")
        self._provider, self._identity, self._file = provider, identity, CacheFile(path)
        self._identities: list[str] = []

    async def next_tokens(self, query: Query, /) -> TopTokens:
        keys = await self._keys(query, [sorted(map(_write_token, query.include), key=repr), float(query.temperature)])
        if (stored := await self._file.get(*keys)) is not None:
            return _read_top(stored)
        top = await self._provider.next_tokens(query)
        self._file.put(keys[0], _write_top(top))
        return top

    async def sample(self, query: Query, how: Sampling, /) -> Sequence[Span]:
        keys = await self._sample_keys(query, how)
        if stored := await self._file.get(*keys) or await self._ended_sooner(query, how):
            return [Span(tuple(map(_read_step, steps))) for steps in stored]
        spans = await self._provider.sample(query, how)
        if len(spans) == how.n:  # Fewer means that a fault or the budget got in the way.
            self._file.put(keys[0], [list(map(_write_step, span.steps)) for span in spans])
        return spans

    async def stream(self, query: Query, how: Sampling, /) -> AsyncGenerator[Step, None]:
        """A whole stream is stored as a sample. One that was hung up is replayed as far as it got, and ends there."""
        keys = await self._sample_keys(query, replace(how, n=1))
        if stored := await self._file.get(*keys, *_hung_up(keys, query)) or await self._ended_sooner(query, how):
            for written in stored[0]:
                yield _read_step(written)
            return
        received: list[Step] = []
        try:
            async with contextlib.aclosing(self._provider.stream(query, how)) as steps:
                async for step in steps:
                    received.append(step)
                    yield step
        finally:
            if received:
                is_whole = received[-1].token.eos or len(received) >= how.length
                self._file.put(keys[0] if is_whole else keys[0] + _HUNG_UP, [list(map(_write_step, received))])

    async def aclose(self) -> None:
        await self._file.aclose()

    async def _ended_sooner(self, query: Query, how: Sampling) -> Any:
        """Format 1 keys a reply by its limit, but one that did not reach the limit is the same under a higher one."""
        if how.length <= _RISE_OF_THE_DEFAULT_LIMIT:
            return None
        lower = replace(how, length=how.length - _RISE_OF_THE_DEFAULT_LIMIT)
        keys = await self._sample_keys(query, lower)
        stored = await self._file.get(*keys, *_hung_up(keys, query))
        return stored if stored and all(len(steps) < lower.length for steps in stored) else None

    async def _sample_keys(self, query: Query, how: Sampling) -> list[str]:
        """The key to store under, and then the one without hints: any provider may ignore those."""
        settings: list[Any] = [how.n, how.length, how.seed, float(how.temperature), float(how.top_p)]
        hints = {name: value for name, value in vars(query.hints).items() if value or name in _HINTS_IN_EVERY_KEY}
        hinted = await self._keys(query, [*settings, hints]) if query.hints != Hints() else []
        # Format 1 has replies to tools that were asked for without top lists. They still answer the same request.
        unlisted = await self._keys(replace(query, top_k=0), settings) if "tools" in query.fields else []
        return [*hinted, *await self._keys(query, settings), *unlisted]

    async def _keys(self, query: Query, settings: list[Any]) -> list[str]:
        asked: list[Any] = [query.prompt, list(map(_write_token, query.tokens)), query.top_k, settings]
        if query.fields:
            asked.append(query.fields)
        self._identities = self._identities or await self._own_identities()
        return [_digest([identity, *asked]) for identity in self._identities]

    async def _own_identities(self) -> list[str]:
        """Replies that were stored without the model's weights belong to the first model that asks for them."""
        shorter = self._identity.partition(WITH_WEIGHTS)[0]
        if shorter == self._identity:
            return [shorter]
        if (owner := await self._file.get(key := _digest(["owner", shorter]))) is None:
            self._file.put(key, owner := self._identity)
        return [self._identity, shorter] if owner == self._identity else [self._identity]


def _digest(asked: list[Any]) -> str:
    return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


def _hung_up(keys: list[str], query: Query) -> list[str]:
    """A stream that was hung up is replayed only under the same hints."""
    return [key + _HUNG_UP for key in (keys if query.hints == Hints() else keys[: len(keys) // 2])]


def _write_token(token: Token) -> list[Any]:
    return [token.data.hex(), token.id, token.eos]


def _read_token(stored: Any) -> Token:
    return Token(bytes.fromhex(stored[0]), id=stored[1], eos=stored[2])


def _write_top(top: TopTokens) -> list[Any]:
    pairs = [[_write_token(token), float(logprob)] for token, logprob in top.logprobs.items()]
    return [pairs, top.logit_offset, top.log_tempered_mass]


def _read_top(stored: Any) -> TopTokens:
    logprobs = {_read_token(token): logprob for token, logprob in stored[0]}
    return TopTokens(logprobs, logit_offset=stored[1], log_tempered_mass=stored[2])


def _write_step(step: Step) -> list[Any]:
    ending = [vars(step.ending)] if step.ending else []
    return [_write_token(step.token), step.logprob, step.top and _write_top(step.top), *ending]


def _read_step(stored: Any) -> Step:
    ending = Ending(**stored[3]) if stored[3:] else None
    return Step(_read_token(stored[0]), logprob=stored[1], top=stored[2] and _read_top(stored[2]), ending=ending)
