"""Turns wishes for top lists, samples and streams into requests, and learns how much one request may ask for."""

import contextlib
import itertools
import math
import re
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace

from blackbox_adapters.remote import faults
from blackbox_adapters.remote.api import Api, Ask
from blackbox_adapters.remote.reply import Choice
from blackbox_adapters.remote.sender import Sender, may_be_a_limit
from blackbox_mcts import PrefixError, Query, Sampling, Span, Step, Token, TopTokens
from blackbox_mcts.errors import BudgetError, NoLogprobsError
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.text.opening import THINK, is_thinking

_LISTING_ATTEMPTS = 3
_BRANCH_ERRORS = (faults.RejectedError, faults.InvalidOutputError, faults.PassingError, BudgetError)
_ABOUT_A_PREFILL = re.compile(r"(?i)prefill|prefix|assistant|continue_final_message|last (message|role)")
_TOKENS_OF_A_NEW_TURN = 3  # The fewest with which a template closes one turn and opens the next.
_MOST_TOKENS_OF_A_BARE_WORD = 2  # With a start token.


class Client:
    def __init__(self, api: Api, top_k: int | None) -> None:
        self.api = api
        self.sender = Sender(api, may_lower_top_k=not top_k)
        self._given_top_k = top_k
        self._where = api.transport.endpoint.shown
        # The smallest `n` that the server refused or ignored, at temperature 0 and at any other.
        self._refused_greedy_n = math.inf if api.service.takes_greedy_n else 2
        self._refused_n = math.inf
        self.merges: bool | None = None if api.is_generic else api.max_prompts > 1
        self._failed_merges = 0
        self._merges_to_skip = 0
        self.route_is_missing = False

    async def check_continuation(self, query: Query) -> None:
        """A server that does not continue a text opens a new turn after it, which shows in its count of the prompt."""
        plain = Query([{"role": "user", "content": "Hi"}] if self.api.is_chat else "Hi", top_k=1, meter=query.meter)
        try:
            if self.api.is_chat:
                begun_size = await self._prompt_size(replace(plain, tokens=[Token(b"A")]))
                plain_size = await self._prompt_size(plain)
                added = begun_size - plain_size if begun_size and plain_size else 0
            else:
                added = (await self._prompt_size(plain) or 0) - _MOST_TOKENS_OF_A_BARE_WORD
            continues = added < _TOKENS_OF_A_NEW_TURN
        except faults.RejectedError:
            continues = False
        self.api.continues, self.api.may_not_continue = continues, False

    async def _prompt_size(self, query: Query) -> int | None:
        how = Sampling(1, length=1, seed=1, needs_logprobs=False)
        return (await self.sender.send(self._sampling(query, how, 0, 1))).prompt_tokens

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
        spans = [Span(tuple(await self.sender.steps_of(choice))) for choice in choices]
        self.sender.schema_notes.see_reply(query, [step.token for step in spans[0].steps])
        return spans

    async def stream(self, query: Query, how: Sampling) -> AsyncGenerator[Step, None]:
        """A stream that breaks goes on from the tokens received. Where that cannot be, it is asked for again."""
        received: list[Token] = []
        try:
            async with contextlib.aclosing(self._stream_on(query, how, received)) as steps:
                async for step in steps:
                    yield step
        finally:
            self.sender.schema_notes.see_reply(query, received)

    async def _stream_on(self, query: Query, how: Sampling, received: list[Token]) -> AsyncGenerator[Step, None]:
        for attempt in itertools.count(1):
            is_in_thought = self.api.is_chat and is_thinking(Query("", tokens=received).text)
            kept = received if self.api.continues and not (self.api.may_not_continue or is_in_thought) else []
            rest = (
                replace(query, tokens=(*query.tokens, *kept), hints=replace(query.hints, schema=None))
                if kept
                else query
            )
            left = replace(how, length=how.length - len(kept), seed=derive_seed(how.seed, len(kept))) if kept else how
            before = len(received)
            repeated = iter(received[len(kept) :])
            try:
                async with contextlib.aclosing(self._stream_once(rest, left)) as steps:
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
        refusals, has_begun = self.sender.refusals, False
        ask = refusals.within_limits(self._sampling(query, how, 0, 1))
        try:
            async with contextlib.aclosing(self.sender.stream(ask)) as steps:
                async for step in steps:
                    has_begun = True
                    yield step
            return
        except (faults.RejectedError, faults.InvalidOutputError) as error:
            has_its_own_route = self.api.stream_request(ask, {})[0] != self.api.route_of(ask)
            is_refused = may_be_a_limit(error) or (has_its_own_route and type(error) is faults.RejectedError)
            if has_begun or not (is_refused or isinstance(error, faults.InvalidOutputError)):
                raise
        [choice, *_] = await self._sample(ask)
        # One caller's fields must not turn streams off for all.
        is_the_streams_fault = (
            is_refused and refusals.within_limits(ask) == ask and not query.fields and choice.text != THINK
        )
        self.sender.streams &= not is_the_streams_fault
        for step in await self.sender.steps_of(choice):
            yield step

    def _sampling(self, query: Query, how: Sampling, first: int, n: int) -> Ask:
        top_k = self._given_top_k or query.top_k or 1  # One alternative tells a real certainty from a missing value.
        return Ask(
            queries=[query], how=replace(how, n=n, seed=derive_seed(how.seed, first)), top_k=top_k, hints=query.hints
        )

    async def _choices(self, query: Query, how: Sampling, first: int, n: int) -> list[Choice | Exception]:
        """Samples `first` to `first + n`. A request's seed depends on `first` alone, whatever was learnt before."""
        if n >= self._refused_n or (not how.temperature and n >= self._refused_greedy_n):
            parts = await gather(self._choices(query, how, row, 1) for row in range(first, first + n))
            return [outcome for part in parts for outcome in part]
        ask = self.sender.refusals.within_limits(self._sampling(query, how, first, n))
        try:
            choices = await self._sample(ask)
        except _BRANCH_ERRORS as error:
            return [self._branch_error(error, query)]
        if self.api.may_copy_samples and how.temperature and _are_copies(choices):
            choices, self._refused_n = choices[:1], 2
        if len(choices) == 1 < n and self.sender.refusals.within_limits(ask) == ask:  # Or another limit was met.
            if how.temperature:
                self._refused_n = min(self._refused_n, n)
            else:
                self._refused_greedy_n = min(self._refused_greedy_n, n)
        rest = await self._choices(query, how, first + len(choices), n - len(choices)) if len(choices) < n else []
        return [*choices, *rest]

    async def _sample(self, ask: Ask) -> Sequence[Choice]:
        try:
            return (await self.sender.send(ask)).choices[: ask.how.n]
        except faults.InvalidOutputError:
            return (await self.sender.send(replace(ask, how=replace(ask.how, seed=derive_seed(ask.how.seed))))).choices
        except faults.RejectedError as error:
            if ask.how.n == 1 or not may_be_a_limit(error):
                raise
        return (await self.sender.send(replace(ask, how=replace(ask.how, n=1)))).choices[:1]

    async def _merged(self, queries: Sequence[Query]) -> Sequence[Choice] | None:
        if len(queries) == 1 or self.merges is False:
            return None
        if self._merges_to_skip:
            self._merges_to_skip -= 1
            return None
        try:
            choices = (await self.sender.send(self._listing(queries, 0), retry=bool(self.merges))).choices
        except BudgetError:
            return None
        except (faults.RejectedError, faults.InvalidOutputError, faults.PassingError) as error:
            if self.merges is None and may_be_a_limit(error):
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
                choice = choice or (await self.sender.send(self._listing([query], attempt))).choices[0]
            except _BRANCH_ERRORS as error:
                return self._branch_error(error, query)
            if ended:
                choice = choice.knowing_the_end()
            if top := choice.top(with_fragments=self.api.takes_fragments):
                return await self.sender.tidy(top)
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

    def _branch_error(self, error: Exception, query: Query) -> Exception:
        """What a failed request means for one branch. What would fail every branch is raised instead."""
        if isinstance(error, BudgetError):
            return error
        if isinstance(error, faults.TooLongError) and not query.tokens:
            raise faults.PromptError(
                "the prompt is too long for the model; shorten the prompt, or lower max_tokens.",
                error,
                code="context_length_exceeded",
            ) from None
        if self.api.is_chat and query.tokens and may_be_a_limit(error) and _ABOUT_A_PREFILL.search(str(error)):
            self.api.stop_continuing()
            raise faults.NotContinuedError(str(error)) from None
        status = getattr(error, "status", 500)
        if not self.api.transport.has_generated and isinstance(error, faults.RejectedError):
            self.route_is_missing = error.blames_the_route
        if isinstance(error, faults.InvalidOutputError) or (
            self.api.transport.has_generated and status in (400, 413, 422, 424, 500)
        ):
            return PrefixError(str(error))
        raise error


def _are_copies(choices: Sequence[Choice]) -> bool:
    """Whether they agree on a text that independent samples would hardly all draw."""
    values = [-1.0 if entry.logprob is None else entry.logprob for entry in choices[0].entries]
    return len({choice.text for choice in choices}) == 1 and sum(values) * (len(choices) - 1) < -7
