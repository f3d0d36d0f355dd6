"""Sends one wire format's requests, and learns from the replies how much a request may ask for."""

import contextlib
import itertools
import logging
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from blackbox_adapters.remote import faults
from blackbox_adapters.remote.api import Api, Ask, Json
from blackbox_adapters.remote.reply import Choice, Reply
from blackbox_adapters.remote.stream import Received
from blackbox_adapters.remote.transport import Tally
from blackbox_mcts import InputError, PrefixError, Query, Sampling, Span, Step, Token, TopTokens
from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.errors import BudgetError, NoLogprobsError
from blackbox_mcts.provider import Hints
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather

_SMALLEST_CAP_ON_K = 5
_LISTING_ATTEMPTS = 3
_REMEMBERED_HINTS = 100
_BRANCH_ERRORS = (faults.RejectedError, faults.InvalidOutputError, faults.PassingError, BudgetError)

log = logging.getLogger("blackbox_mcts")


class Client:
    def __init__(self, api: Api, top_k: int | None, extra_body: Mapping[str, Any]) -> None:
        self.api = api
        self._given_top_k = top_k
        self._extra_body = extra_body
        self._where = api.transport.endpoint.shown
        self.largest_top_k: int | None = None
        self.refused_n: int | None = None  # The smallest `n` that the server refused or ignored.
        self.merges: bool | None = None if api.is_generic else api.max_prompts > 1
        self._failed_merges = 0
        self._merges_to_skip = 0
        self._warned = False
        self._refused_hints = deque[Hints](maxlen=_REMEMBERED_HINTS)
        self.streams = api.streams
        self.route_is_missing = False

    async def top_lists(self, queries: Sequence[Query]) -> list[TopTokens | Exception]:
        """One request for all where that works. Otherwise one each, so that a bad prefix fails alone."""
        merged = await self._merged(queries)
        choices: Sequence[Choice | None] = merged if merged else [None for _ in queries]
        return await gather(self._top_list(query, choice) for query, choice in zip(queries, choices, strict=True))

    async def spans(self, query: Query, how: Sampling) -> list[Span]:
        """Those that could be had. It raises only if there are none."""
        size = self.api.max_n or how.n
        parts = await gather(
            self._choices(query, how, first, min(size, how.n - first)) for first in range(0, how.n, size)
        )
        outcomes = [outcome for part in parts for outcome in part]
        choices = [outcome for outcome in outcomes if isinstance(outcome, Choice)]
        if not choices and isinstance(outcomes[0], Exception):
            raise outcomes[0]
        self._warn_if(any(choice.fakes_certainty for choice in choices))
        return [choice.span(with_fragments=self.api.takes_fragments) for choice in choices]

    async def stream(self, query: Query, how: Sampling) -> AsyncGenerator[Step, None]:
        """A stream that breaks goes on from the tokens received. Where that cannot be, it is asked for again."""
        received: list[Token] = []
        for attempt in itertools.count(1):
            kept = received if self.api.continues else []
            rest = (
                replace(query, tokens=(*query.tokens, *kept), hints=replace(query.hints, schema=None))
                if kept
                else query
            )
            own = replace(how, length=how.length - len(kept), seed=derive_seed(how.seed, len(kept))) if kept else how
            before = len(received)
            repeated = iter(received[len(kept) :])
            try:
                async with contextlib.aclosing(self._stream_once(rest, own)) as steps:
                    async for step in steps:
                        if (earlier := next(repeated, None)) is None:
                            received.append(step.token)
                            yield step
                        elif earlier.data != step.token.data:
                            raise PrefixError(f"a reply from {self._where} broke off; try again.")
                return
            except _BRANCH_ERRORS as error:
                may_go_on = len(received) > before or (received and not kept and attempt < faults.ATTEMPTS)
                if not may_go_on or not isinstance(error, faults.PassingError | faults.InvalidOutputError):
                    raise self._branch_error(error, rest) from None
            if len(received) >= how.length:
                return

    async def _stream_once(self, query: Query, how: Sampling) -> AsyncGenerator[Step, None]:
        """A refusal is tried again unstreamed, which finds out what the server will not take."""
        ask = self._within_limits(self._sampling(query, how, 0, 1))
        body, tally = await self._prepared(ask)
        route, body = self.api.stream_request(body)

        def read(events: AsyncIterator[Any], is_whole: bool) -> AsyncGenerator[Step, None]:
            return (self._steps_of_a_reply if is_whole else self._steps_of_a_stream)(events, ask, tally)

        try:
            async with contextlib.aclosing(
                self.api.transport.stream(route, _merge(body, self._extra_body), read=read, tally=tally)
            ) as steps:
                async for step in steps:
                    yield step
            return
        except (faults.RejectedError, faults.InvalidOutputError) as error:
            is_refused = _may_be_a_limit(error) or (route != self.api.route and type(error) is faults.RejectedError)
            if tally.generated_tokens or not (is_refused or isinstance(error, faults.InvalidOutputError)):
                raise
        [choice, *_] = await self._sample(ask)
        self.streams = not is_refused or self._within_limits(ask) != ask
        for step in choice.span(with_fragments=self.api.takes_fragments).steps:
            yield step

    async def _steps_of_a_stream(
        self, events: AsyncIterator[Any], ask: Ask, tally: Tally
    ) -> AsyncGenerator[Step, None]:
        received, read = (
            Received(ask.how.length, with_fragments=self.api.takes_fragments),
            self.api.transport.read_reply,
        )
        async for event in events:
            steps = read(event, lambda event: received.add(self.api.read_event(event, ask, received)))
            tally.prompt_tokens = received.prompt_tokens
            tally.generated_tokens = max(received.generated_tokens or 0, received.tokens - received.is_whole)
            self._warn_if(received.fakes_certainty)
            for step in steps:
                yield step
        if not received.is_whole:
            raise faults.PassingError(f"the stream from {self._where} broke off; try again.")
        tally.generated_tokens = received.generated_tokens or max(1, received.tokens)
        for step in read(received, Received.rest):
            yield step

    async def _steps_of_a_reply(self, bodies: AsyncIterator[Any], ask: Ask, tally: Tally) -> AsyncGenerator[Step, None]:
        reply = self.api.transport.read_reply(await anext(bodies), lambda body: self._read(body, ask))
        self.streams = False
        self._warn_if(reply.choices[0].fakes_certainty)
        tally.prompt_tokens, tally.generated_tokens = reply.prompt_tokens, reply.generated()
        for step in reply.choices[0].span(with_fragments=self.api.takes_fragments).steps:
            yield step

    def _warn_if(self, fakes_certainty: bool) -> None:
        if fakes_certainty and not self._warned:
            self._warned = True
            log.warning("%s reports no real log-probability for some tokens, so theirs is unknown.", self._where)

    def _sampling(self, query: Query, how: Sampling, first: int, n: int) -> Ask:
        top_k = self._given_top_k or query.top_k or 1  # One alternative tells a real certainty from a missing value.
        return Ask(
            queries=[query], how=replace(how, n=n, seed=derive_seed(how.seed, first)), top_k=top_k, hints=query.hints
        )

    async def _choices(self, query: Query, how: Sampling, first: int, n: int) -> list[Choice | Exception]:
        """Samples `first` to `first + n`. A request's seed depends on `first` alone, whatever was learnt before."""
        if n > 1 and self.refused_n is not None and n >= self.refused_n:
            parts = await gather(self._choices(query, how, row, 1) for row in range(first, first + n))
            return [outcome for part in parts for outcome in part]
        try:
            choices = await self._sample(self._sampling(query, how, first, n))
        except _BRANCH_ERRORS as error:
            return [self._branch_error(error, query)]
        if len(choices) == 1 < n:
            self.refused_n = min(self.refused_n or n, n)
        rest = await self._choices(query, how, first + len(choices), n - len(choices)) if len(choices) < n else []
        return [*choices, *rest]

    async def _sample(self, ask: Ask) -> Sequence[Choice]:
        try:
            return (await self._send(ask)).choices[: ask.how.n]
        except faults.InvalidOutputError:
            return (await self._send(replace(ask, how=replace(ask.how, seed=derive_seed(ask.how.seed))))).choices
        except faults.RejectedError as error:
            if ask.how.n == 1 or not _may_be_a_limit(error):
                raise
        return (await self._send(replace(ask, how=replace(ask.how, n=1)))).choices[:1]

    async def _merged(self, queries: Sequence[Query]) -> Sequence[Choice] | None:
        if len(queries) == 1 or self.merges is False:
            return None
        if self._merges_to_skip:
            self._merges_to_skip -= 1
            return None
        try:
            choices = (await self._send(self._listing(queries, 0), retry=bool(self.merges))).choices
        except BudgetError:
            return None
        except (faults.RejectedError, faults.InvalidOutputError, faults.PassingError) as error:
            if self.merges is None and _may_be_a_limit(error):
                self.merges = False
            elif self.merges is None:
                # Some servers answer a list of prompts with a 500. That proves nothing, so try ever more rarely.
                self._failed_merges += 1
                self._merges_to_skip = 4**self._failed_merges
            return None
        self.merges = len(choices) == len(queries)
        return choices if self.merges else None

    async def _top_list(self, query: Query, choice: Choice | None) -> TopTokens | Exception:
        """A sampled end token or half character hides the list on some servers. Another sample then shows it."""
        ended = False
        for attempt in range(_LISTING_ATTEMPTS):
            try:
                choice = choice or (await self._send(self._listing([query], attempt))).choices[0]
            except _BRANCH_ERRORS as error:
                return self._branch_error(error, query)
            if ended:
                choice = choice.knowing_the_end()
            if top := choice.top(with_fragments=self.api.takes_fragments):
                return top
            if choice.entries and choice.text and choice.text.isascii():
                raise NoLogprobsError(
                    f"{self._where} gives no top lists of log-probabilities, which this method needs; "
                    "use the method rerank, or another model."
                )
            ended, choice = ended or choice.ended, None
        if ended:
            return TopTokens({Token(b"", eos=True): 0.0})
        return PrefixError(f"{self._where} gives no log-probabilities after this prefix; try another model or api.")

    def _listing(self, queries: Sequence[Query], attempt: int) -> Ask:
        # One seed for all, so that a list does not depend on which others it was merged with.
        how = Sampling(1, length=1, seed=attempt + 1)
        top_k = self._given_top_k or queries[0].top_k or self.api.default_top_k
        return Ask(queries=queries, how=how, top_k=top_k, listing=True, insist=attempt > 0)

    def _within_limits(self, ask: Ask) -> Ask:
        hints = Hints() if ask.hints in self._refused_hints else ask.hints
        return replace(ask, top_k=min(ask.top_k, self.largest_top_k or ask.top_k), hints=hints)

    async def _send(self, ask: Ask, *, retry: bool = True) -> Reply:
        """Leaves out hints, and then lowers a `top_k` that we chose ourselves, if the server refuses them."""
        ask = self._within_limits(ask)
        try:
            return await self._post(ask, retry)
        except faults.RejectedError as error:
            stated = re.search(r"max allowed: ([1-9]\d{0,5})", str(error))
            cap = int(stated[1]) if stated else _SMALLEST_CAP_ON_K
            may_be_k = not self._given_top_k and ask.top_k > cap and (ask.how.n == len(ask.queries) == 1 or stated)
            may_be_hints = self.api.hint_fields(ask.hints) and not (may_be_k and re.search("logprob|top_n", str(error)))
            if not _may_be_a_limit(error) or not (may_be_k or may_be_hints):
                raise
        if may_be_hints:
            reply = await self._send(replace(ask, hints=Hints()), retry=retry)
            self._refused_hints.append(ask.hints)
            return reply
        reply = await self._send(replace(ask, top_k=cap), retry=retry)
        self.largest_top_k = cap
        return reply

    async def _post(self, ask: Ask, retry: bool) -> Reply:
        body, tally = await self._prepared(ask)
        return await self.api.transport.generate(
            self.api.route,
            _merge(body, self._extra_body),
            read=lambda body: self._read(body, ask),
            tally=tally,
            retry=retry,
        )

    async def _prepared(self, ask: Ask) -> tuple[Json, Tally]:
        ask = replace(ask, queries=[await self.api.with_ids(query) for query in ask.queries])
        most = Bill(
            requests=1,
            prefixes=len(ask.queries),
            prompt_tokens=sum(query.greatest_length for query in ask.queries),
            generated_tokens=len(ask.queries) * ask.how.n * (ask.how.length + self.api.overrun),
        )
        tally = Tally(ask.queries[0].meter, most, expected=sum(query.length for query in ask.queries))
        return _merge(self.api.request(ask), self.api.hint_fields(ask.hints)), tally

    def _read(self, body: Any, ask: Ask) -> Reply:
        reply = self.api.read(body, ask)
        if ask.how.needs_logprobs and any(choice.lacks_logprobs for choice in reply.choices):
            raise NoLogprobsError(
                f"{self._where} gives no log-probabilities (logprobs) for this model or route; "
                "try another model or api, or the default method, which needs none."
            )
        return reply

    def _branch_error(self, error: Exception, query: Query) -> Exception:
        """What a failed request means for one branch. What would fail every branch is raised instead."""
        if isinstance(error, BudgetError):
            return error
        if isinstance(error, faults.TooLongError) and not query.tokens:
            raise InputError(str(error)) from None
        status = getattr(error, "status", 500)
        if not self.api.transport.has_generated and isinstance(error, faults.RejectedError):
            self.route_is_missing = error.blames_the_route
        if isinstance(error, faults.InvalidOutputError) or (
            self.api.transport.has_generated and status in (400, 413, 422, 424, 500)
        ):
            return PrefixError(str(error))
        raise error


def _may_be_a_limit(error: Exception) -> bool:
    return type(error) is faults.RejectedError and error.status in (400, 422)


def _merge(body: Json, extra: Mapping[str, Any]) -> Json:
    """The user's fields win. Objects merge, and a null removes the field."""
    merged = dict(body)
    for name, value in extra.items():
        nested = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merge(merged[name], value) if nested else value
    return {name: value for name, value in merged.items() if value is not None}
