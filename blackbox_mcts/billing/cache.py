"""The model's replies in an SQLite file, so that a repeated run pays nothing. The format is in docs/cost.md."""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from blackbox_mcts.errors import InputError
from blackbox_mcts.provider import Ending, Hints, LogitProvider, Query, Sampling, Span, Step, Token, TopTokens

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"BBMC")
_HUNG_UP = " hung up"
_PATIENCE = 60  # Seconds to wait while another process writes.


class Cached(LogitProvider):
    """Each reply is one transaction, so several processes may share the file, and a kill loses at most one."""

    def __init__(self, provider: LogitProvider, identity: str | None, path: str | PathLike[str]) -> None:
        if identity is None:
            raise InputError("a cache must know which model it holds; set `identity` in the provider's Capabilities.")
        self._provider, self._identity, self._path = provider, identity, path
        with self._explained():
            self._database = sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None)
            try:
                self._adopt()
            except BaseException:
                self._database.close()
                raise

    async def next_tokens(self, query: Query, /) -> TopTokens:
        key = self._key(query, [sorted(map(_write_token, query.include), key=repr), float(query.temperature)])
        if (stored := self._get(key)) is not None:
            return _read_top(stored)
        top = await self._provider.next_tokens(query)
        self._put(key, _write_top(top))
        return top

    async def sample(self, query: Query, how: Sampling, /) -> Sequence[Span]:
        keys = self._sample_keys(query, how)
        if stored := self._get(*keys):
            return [Span(tuple(map(_read_step, steps))) for steps in stored]
        spans = await self._provider.sample(query, how)
        if len(spans) == how.n:  # Fewer means that a fault or the budget got in the way.
            self._put(keys[0], [list(map(_write_step, span.steps)) for span in spans])
        return spans

    async def stream(self, query: Query, how: Sampling, /) -> AsyncGenerator[Step, None]:
        """A whole stream is stored as a sample. One that was hung up is replayed as far as it got, and ends there."""
        keys = self._sample_keys(query, replace(how, n=1))
        if stored := self._get(*keys, keys[0] + _HUNG_UP):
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
                self._put(keys[0] if is_whole else keys[0] + _HUNG_UP, [list(map(_write_step, received))])

    async def aclose(self) -> None:
        self._database.close()

    def _adopt(self) -> None:
        """Set up an empty file. Touch nothing that is another program's, or a later release's."""
        run = self._database.execute
        run("BEGIN IMMEDIATE")
        owner, version = (run(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
        if not run("SELECT 1 FROM sqlite_master").fetchone():
            run("CREATE TABLE replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)")
            run(f"PRAGMA application_id = {_APPLICATION_ID}")
            run(f"PRAGMA user_version = {FORMAT_VERSION}")
        elif owner != _APPLICATION_ID:
            raise InputError(f"{self._path} is another program's database; pass a new file as the cache.")
        elif version > FORMAT_VERSION:
            raise InputError(f"the cache {self._path} is from a later release; upgrade, or pass another file.")
        run("COMMIT")

    def _sample_keys(self, query: Query, how: Sampling) -> list[str]:
        """The key to store under, and then the one without hints: any provider may ignore those."""
        settings: list[Any] = [how.n, how.length, how.seed, float(how.temperature), float(how.top_p)]
        hinted = [[*settings, vars(query.hints)]] if query.hints != Hints() else []
        return [self._key(query, each) for each in (*hinted, settings)]

    def _key(self, query: Query, settings: list[Any]) -> str:
        asked: list[Any] = [self._identity, query.prompt, list(map(_write_token, query.tokens)), query.top_k, settings]
        asked += [query.fields] * bool(query.fields)
        return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()

    def _get(self, *keys: str) -> Any:
        with self._explained():
            rows = (self._database.execute("SELECT reply FROM replies WHERE key = ?", [key]).fetchone() for key in keys)
            return next((json.loads(row[0]) for row in rows if row), None)

    def _put(self, key: str, reply: Any) -> None:
        with self._explained():
            self._database.execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", [key, json.dumps(reply)])

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, json.JSONDecodeError) as error:
            raise InputError(f"cannot use {self._path} as a cache ({error}); pass another file.") from error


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
