"""Sends one request of one wire format, and again without whatever the server refuses."""

import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import replace
from typing import Any

from blackbox_adapters.remote import faults
from blackbox_adapters.remote.api import Api, Ask, Json
from blackbox_adapters.remote.ends import Ends
from blackbox_adapters.remote.refusals import SMALLEST_CAP_ON_K, Refusals, cap_on_k
from blackbox_adapters.remote.reply import Choice, Reply
from blackbox_adapters.remote.schema_notes import SchemaNotes
from blackbox_adapters.remote.schemas import SchemaForm
from blackbox_adapters.remote.services import Meaning
from blackbox_adapters.remote.stream import Received
from blackbox_adapters.remote.transport import Tally
from blackbox_mcts import Step, TopTokens
from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.errors import NoLogprobsError
from blackbox_mcts.text.opening import THINK

log = logging.getLogger("blackbox_mcts")


class Sender:
    def __init__(self, api: Api, *, may_lower_top_k: bool) -> None:
        self.api = api
        self.refusals = Refusals(api)
        self.schema_notes = SchemaNotes(api)
        self.streams = api.streams
        self._may_lower_top_k = may_lower_top_k
        self._where = api.transport.endpoint.shown
        self._ends = Ends()
        self._warned = False

    async def send(self, ask: Ask, *, retry: bool = True) -> Reply:
        """After a refusal, it leaves out the field that is named, weakens the hints, or lowers our own `top_k`."""
        ask = self.refusals.within_limits(ask)
        attempt = await self._attempt(ask)
        try:
            return await self.api.transport.generate(
                attempt.request, read=lambda body: self._read(body, attempt.ask), tally=attempt.tally, retry=retry
            )
        except faults.InvalidJsonError as error:  # It is a reply like any other, in which the search finds the fault.
            return Reply(choices=[Choice(text=error.reply, ended=True)])
        except faults.RejectedError as error:
            if error.meaning is Meaning.SPENT_ON_THOUGHTS:
                return Reply(choices=[Choice(text=THINK, length=ask.how.length)])
            again, cap = self._learn(error, ask, attempt), cap_on_k(error)
            is_alone = ask.how.n == len(ask.queries) == 1
            may_be_k = self._may_lower_top_k and ask.top_k > (cap or SMALLEST_CAP_ON_K) and (cap or is_alone)
            may_be_hints = self.api.fields_for_hints(ask) and not (may_be_k and cap)
            if not again and not (may_be_a_limit(error) and (may_be_k or may_be_hints)):
                raise
        if again:
            return await self.send(again, retry=retry)
        if may_be_hints:
            reply = await self.send(replace(ask, form=SchemaForm(ask.form + 1)), retry=retry)
            self.refusals.hints.append((ask.hints, ask.form))
            return reply
        reply = await self.send(replace(ask, top_k=cap or SMALLEST_CAP_ON_K), retry=retry)
        self.refusals.largest_top_k = min(cap or SMALLEST_CAP_ON_K, self.refusals.largest_top_k or ask.top_k)
        return reply

    async def stream(self, ask: Ask) -> AsyncGenerator[Step, None]:
        """It raises `RejectedError` where only an unstreamed request can show what the server will not take."""
        ask = self.refusals.within_limits(ask)
        attempt = await self._attempt(ask, streamed=True)

        def read(events: AsyncIterator[Any], is_whole: bool) -> AsyncGenerator[Step, None]:
            return (self._steps_of_a_reply if is_whole else self._steps_of_a_stream)(events, attempt.ask, attempt.tally)

        try:
            async with contextlib.aclosing(
                self.api.transport.stream(attempt.request, read=read, tally=attempt.tally)
            ) as steps:
                async for step in steps:
                    yield step
            return
        except faults.InvalidJsonError as error:
            unsent = "" if attempt.tally.generated_tokens else error.reply
            for step in await self.steps_of(Choice(text=unsent, ended=True)):
                yield step
            return
        except faults.RejectedError as error:
            if attempt.tally.generated_tokens or not (again := self._learn(error, ask, attempt)):
                raise
        async with contextlib.aclosing(self.stream(again)) as steps:
            async for step in steps:
                yield step

    async def steps_of(self, choice: Choice) -> list[Step]:
        self._warn_if(choice.fakes_certainty)
        return [await self._tidy_step(step) for step in choice.span(with_fragments=self.api.takes_fragments).steps]

    async def tidy(self, top: TopTokens) -> TopTokens:
        return self._ends.marked(await self.api.respelt(top))

    async def _tidy_step(self, step: Step) -> Step:
        top = step.top and await self.tidy(step.top)
        return step if top is step.top else replace(step, top=top)

    def _learn(self, error: faults.RejectedError, ask: Ask, attempt: "_Attempt") -> Ask | None:
        if isinstance(error, faults.TooLongError) and self._may_fill_the_context(attempt.ask):
            return replace(ask, fills_the_context=True)
        if not may_be_a_limit(error):
            return None
        again = self.refusals.learn(error, ask, attempt.ours)
        # Only a reasoning model refuses these, and its hidden thoughts count against the length.
        if again and again.how.thinking_tokens and {"temperature", "top_p"}.intersection(self.refusals.fields):
            self.api.may_think, how = True, again.how
            if again.queries[0].meter.affords(attempt.tally.most + Bill(generated_tokens=how.n * how.thinking_tokens)):
                return replace(again, how=replace(how, length=how.length + how.thinking_tokens, thinking_tokens=0))
        return again

    async def _attempt(self, ask: Ask, *, streamed: bool = False) -> "_Attempt":
        queries = [await self.api.with_ids(await self.schema_notes.added_to(query, ask)) for query in ask.queries]
        ask, context = replace(ask, queries=queries), self.api.context
        if context and self._may_fill_the_context(ask) and len(queries[0].text.split()) + ask.how.length > context:
            ask = replace(ask, fills_the_context=True)  # A word is at least one token.
        return _Attempt(self.api, self.refusals, ask, streamed)

    def _may_fill_the_context(self, ask: Ask) -> bool:
        """A chat route refuses a length that passes the context, and only the server knows the prompt's size."""
        return self.api.is_chat and self.api.context is not None and not ask.fills_the_context

    async def _steps_of_a_stream(
        self, events: AsyncIterator[Any], ask: Ask, tally: Tally
    ) -> AsyncGenerator[Step, None]:
        received = Received(ask.how.length, with_fragments=self.api.takes_fragments)
        read = self.api.transport.read_reply
        async for event in events:
            steps = read(event, lambda event: received.add(self.api.read_event(event, ask, received)))
            tally.prompt_tokens, tally.details = received.prompt_tokens, received.details
            tally.generated_tokens = max(received.generated_tokens or 0, received.tokens - received.is_whole)
            self._warn_if(received.fakes_certainty)
            for step in steps:
                yield await self._tidy_step(step)
        if not received.is_whole:
            raise faults.PassingError(f"the stream from {self._where} broke off; try again.")
        tally.generated_tokens = received.generated_tokens or max(1, received.tokens)
        self.api.may_think |= received.details.reasoning_tokens > 0 and not ask.queries[0].fields
        rest = read(received, Received.rest)
        self._ends.learn(received.unlisted_end)
        for step in rest:
            yield await self._tidy_step(step)

    async def _steps_of_a_reply(self, bodies: AsyncIterator[Any], ask: Ask, tally: Tally) -> AsyncGenerator[Step, None]:
        reply = self.api.transport.read_reply(await anext(bodies), lambda body: self._read(body, ask))
        self.streams = False
        tally.count(reply)
        for step in await self.steps_of(reply.choices[0]):
            yield step

    def _read(self, body: Any, ask: Ask) -> Reply:
        reply = self.api.read(body, ask)
        if ask.how.needs_logprobs and any(choice.lacks_logprobs for choice in reply.choices):
            raise NoLogprobsError(
                f"{self._where} gives no log-probabilities (logprobs) for this model or route; "
                "try another model or api, or the default method, which needs none."
            )
        for choice in reply.choices:
            self._ends.learn(choice.unlisted_end)
        return reply

    def _warn_if(self, fakes_certainty: bool) -> None:
        if fakes_certainty and not self._warned:
            self._warned = True
            log.warning("%s reports no real log-probability for some tokens, so theirs is unknown.", self._where)


class _Attempt:
    def __init__(self, api: Api, refusals: Refusals, ask: Ask, streamed: bool) -> None:
        self._api, self._refusals, self.ask, self._streamed = api, refusals, ask, streamed
        self.ours: Json = {}  # The fields that were last sent, other than the user's and the caller's.
        most = Bill(
            requests=1,
            prefixes=len(ask.queries),
            prompt_tokens=sum(query.greatest_length for query in ask.queries),
            generated_tokens=len(ask.queries) * ask.how.n * (ask.how.length + api.overrun),
        )
        self.tally = Tally(ask.queries[0].meter, most, expected=sum(query.length for query in ask.queries))

    def request(self) -> tuple[str, Json]:
        api, ask = self._api, self._within_the_context()
        route, body = api.route_of(ask), _merge(api.request(ask), api.fields_for_hints(ask))
        route, body = api.stream_request(ask, body) if self._streamed else (route, body)
        self.ours = self._refusals.acceptable(body, ask)
        callers = api.callers_fields(ask) if len(ask.queries) == 1 else {}
        return route, _merge(_merge(self.ours, callers), api.server.extra_body)

    def _within_the_context(self) -> Ask:
        """The search leaves room for its prompt, but not for a schema that was added in words."""
        ask, context = self.ask, self._api.context
        if context is None or ask.queries[0].prompt_tokens is None:
            return ask
        room = context - ask.queries[0].length
        return replace(ask, how=replace(ask.how, length=room)) if 0 < room < ask.how.length else ask


def may_be_a_limit(error: Exception) -> bool:
    return type(error) is faults.RejectedError and error.status in (400, 403, 422) and not error.blames_the_route


def _merge(body: Json, extra: Mapping[str, Any]) -> Json:
    """The user's fields win. Objects merge, and a null removes the field."""
    merged = dict(body)
    for name, value in extra.items():
        nested = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merge(merged[name], value) if nested else value
    return {name: value for name, value in merged.items() if value is not None}
