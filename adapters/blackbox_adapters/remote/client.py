"""Sends one wire format's requests, and learns from the replies how much a request may ask for."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from blackbox_adapters.remote import faults
from blackbox_adapters.remote.api import Api, Ask, Json
from blackbox_adapters.remote.reply import Choice, Reply
from blackbox_mcts import InputError, PrefixError, ProviderError, Query, Sampling, Span, Token, TopTokens
from blackbox_mcts.errors import BudgetError
from blackbox_mcts.runtime.budget import Bill
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather

_SMALLEST_CAP_ON_K = 5
_LISTING_ATTEMPTS = 3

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
        if not self._warned and any(choice.fakes_certainty for choice in choices):
            self._warned = True
            log.warning("%s reports no real log-probability for some tokens, so theirs is unknown.", self._where)
        return [choice.span(with_fragments=self.api.takes_fragments) for choice in choices]

    async def _choices(self, query: Query, how: Sampling, first: int, n: int) -> list[Choice | Exception]:
        """Samples `first` to `first + n`. A request's seed depends on `first` alone, whatever was learnt before."""
        if n > 1 and self.refused_n is not None and n >= self.refused_n:
            parts = await gather(self._choices(query, how, row, 1) for row in range(first, first + n))
            return [outcome for part in parts for outcome in part]
        top_k = self._given_top_k or query.top_k or 1  # One alternative tells a real certainty from a missing value.
        ask = Ask(queries=[query], how=replace(how, n=n, seed=derive_seed(how.seed, first)), top_k=top_k)
        try:
            choices = await self._sample(ask)
        except (faults.RejectedError, faults.InvalidOutputError, faults.PassingError, BudgetError) as error:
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
            except (faults.RejectedError, faults.InvalidOutputError, faults.PassingError, BudgetError) as error:
                return self._branch_error(error, query)
            if ended:
                choice = choice.knowing_the_end()
            if top := choice.top(with_fragments=self.api.takes_fragments):
                return top
            if choice.entries and choice.text and choice.text.isascii():
                raise ProviderError(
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

    async def _send(self, ask: Ask, *, retry: bool = True) -> Reply:
        """Lowers a `top_k` that we chose ourselves, if the server refuses it."""
        ask = replace(ask, top_k=min(ask.top_k, self.largest_top_k or ask.top_k))
        try:
            return await self._post(ask, retry)
        except faults.RejectedError as error:
            stated = re.search(r"max allowed: ([1-9]\d{0,5})", str(error))
            cap = int(stated[1]) if stated else _SMALLEST_CAP_ON_K
            alone = ask.how.n == len(ask.queries) == 1
            if self._given_top_k or ask.top_k <= cap or not _may_be_a_limit(error) or not (alone or stated):
                raise
        reply = await self._post(replace(ask, top_k=cap), retry)
        self.largest_top_k = cap
        return reply

    async def _post(self, ask: Ask, retry: bool) -> Reply:
        def read(body: Any) -> Reply:
            reply = self.api.read(body, ask)
            if ask.how.needs_logprobs and any(choice.lacks_logprobs for choice in reply.choices):
                raise ProviderError(
                    f"{self._where} gives no log-probabilities (logprobs) for this model or route; "
                    "try another model or api, or the method rerank, which needs none."
                )
            return reply

        ask = replace(ask, queries=[await self.api.with_ids(query) for query in ask.queries])
        rows = len(ask.queries) * ask.how.n
        most = Bill(
            requests=1,
            prefixes=len(ask.queries),
            prompt_tokens=sum(query.greatest_length for query in ask.queries),
            generated_tokens=rows * (ask.how.length + self.api.overrun),
        )
        return await self.api.transport.generate(
            self.api.route,
            _merge(self.api.request(ask), self._extra_body),
            read=read,
            meter=ask.queries[0].meter,
            most=most,
            expected=sum(query.length for query in ask.queries),
            retry=retry,
        )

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
