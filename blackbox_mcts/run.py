"""One generation from start to end: meet the model, search, finish the text, report."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from blackbox_mcts.billing.billed import abilities_of, billed
from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.billing.meter import Account, Meter
from blackbox_mcts.constraint import Constraint, as_constraint
from blackbox_mcts.constraints.conflicts import require_compatible, require_room
from blackbox_mcts.errors import BlackboxError, InputError, ProviderError, blaming, describe
from blackbox_mcts.job import Job, checked_provider
from blackbox_mcts.method import Method
from blackbox_mcts.methods.mcts.method import MCTS
from blackbox_mcts.provider import Capabilities, LogitProvider, Prompt, Query
from blackbox_mcts.result import Progress, Result, Usage, Verdict
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tracing import span
from blackbox_mcts.scorer import ScorerLike, step_of, terms_of
from blackbox_mcts.search.best_so_far import BestSoFar
from blackbox_mcts.search.builder import PrefixBuilder
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.completion import completion_of
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.draft import DraftOptions
from blackbox_mcts.search.drafts import Drafts
from blackbox_mcts.search.edits.redact import secrets_in
from blackbox_mcts.search.gate import Gate, finish_of
from blackbox_mcts.search.memo import ScorerBudget
from blackbox_mcts.search.model import Model, Style
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rater, Rating
from blackbox_mcts.search.setup import Setup
from blackbox_mcts.search.slow_checks import SlowChecks
from blackbox_mcts.search.trace import NoTrace, Trace
from blackbox_mcts.text.messages import Conversation
from blackbox_mcts.text.opening import THINK
from blackbox_mcts.text.sentences import ends_if_nothing_follows
from blackbox_mcts.tools.checks import CallChecks
from blackbox_mcts.tools.mending import CallMender

_ENDINGS = 8  # Samples to choose from when the budget leaves room for one last request.
_REPORTS_A_LENGTH = 256  # Each costs time in proportion to the text, so a long one is not reported at every token.

log = logging.getLogger("blackbox_mcts")


class Run:
    def __init__(
        self,
        prompt: Prompt,
        provider: LogitProvider,
        scorer: ScorerLike | None,
        job: Job,
        on_progress: Callable[[Progress], object] | None = None,
        *,
        account: Account | None = None,
        trace: Trace | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> None:
        """`on_text` is given the start of the final text, as far as every scorer has passed it."""
        self._on_text = on_text
        self._prompt = job.prompt_for(prompt)
        self._provider = checked_provider(provider)
        self._terms = [(as_constraint(term) if term.is_hard else term, weight) for term, weight in terms_of(scorer)]
        self._constraints = [term for term, _ in self._terms if isinstance(term, Constraint)]
        self._soft_scorers = [term for term, _ in self._terms if not isinstance(term, Constraint)]
        require_compatible(self._constraints)
        self._job = job
        self._on_progress = on_progress
        self._seed = secrets.randbits(31) if job.seed is None else job.seed
        self._meter = Meter(job.budget, account)
        self._trace = trace or NoTrace()
        self._method = self._asked_for = job.method or MCTS()
        self._chosen: list[Rating] = []
        self._released = ""

    async def bills(self) -> tuple[Method, Bill, Bill]:
        """The method that would run, and its expected and largest bill. Nothing billed is sent."""
        await self._prepare()
        await self._model.aclose()
        expected, largest = self._method.bills(self._context(0))
        cached = max(0, expected.cached_tokens - self._model.root.length)  # Nothing is cached for the first request.
        return self._method, replace(expected, cached_tokens=cached), replace(largest, cached_tokens=0)

    @property
    def spent(self) -> Bill:
        return self._meter.spent

    def failures(self) -> list[set[int] | None]:
        """For each text of the result, the places of the scorers that it fails. None if they never saw it."""
        failures: list[set[int] | None] = []
        for rating in self._chosen:
            unmet = {place for place, score in enumerate(rating.scores) if score.verdict is not Verdict.MET}
            unmet |= {place for place, (term, _) in enumerate(self._terms) if term is rating.prefix.failed}
            failures.append(unmet if rating.is_rated else None)
        return failures

    def guards_broken_by(self, text: str) -> set[int]:
        """The places of the cheap constraints that keep `text` from going out beside the result."""
        broken = [fault.constraint for fault in self._checks.guarded_in(text, self._chosen[0].prefix)]
        return {place for place, (term, _) in enumerate(self._terms) if any(term is rule for rule in broken)}

    async def result(self) -> Result:
        with span("generate", method=self._method.name) as attributes:
            result = await self._result()
            attributes.update(
                satisfied=result.satisfied,
                finish_reason=result.finish_reason,
                requests=result.usage.requests,
                billed_tokens=result.usage.billed_tokens,
                repairs=[f"{struck.rule}: {struck.repair}" for struck in result.overruled],
            )
        return result

    async def _result(self) -> Result:
        seconds = self._meter.budget.max_seconds
        if not await self._in_time(self._prepare()):
            raise ProviderError(f"the model did not answer within {seconds:g} s; raise max_seconds.")
        try:
            if not await self._in_time(self._search()):
                log.warning("The time limit ended the search.")
                self._chosen = self._chosen or [self._cut_lead()]
            result = self._report()
            await self._trace.finish(self._chosen[0].prefix, self._chosen[0].score, self._rater.score_quietly)
            return result
        except BlackboxError as error:
            if isinstance(error, ProviderError) and await self._may_start_again():
                return await self._result()
            error.partial = self._report()
            raise
        finally:
            await self._model.aclose()
            await self._rater.aclose()
            if self._calls:
                await self._calls.aclose()

    async def _in_time(self, work: Awaitable[None]) -> bool:
        seconds = self._meter.budget.max_seconds
        try:
            async with asyncio.timeout(seconds and seconds - self._meter.seconds) as deadline:
                await work
        except TimeoutError as error:
            if not deadline.expired():
                raise ProviderError(f"the provider raised {describe(error)}; check it.") from error
        return not deadline.expired()

    async def _abilities(self) -> Capabilities:
        query = Query(self._prompt, fields=self._job.fields, meter=self._meter)
        return await abilities_of(self._provider, query)

    async def _may_start_again(self) -> bool:
        """Only a request shows that an endpoint serves chat alone, or does not continue a reply after all."""
        before, now = self._model.abilities, await self._abilities()
        has_changed = (before.continues, before.chat_route) != (now.continues, now.chat_route)
        can_go_on = now.continues or self._for_whole_replies() is not None
        return has_changed and can_go_on and not self._released

    async def _prepare(self) -> None:
        abilities, prompt, job = await self._abilities(), self._prompt, self._job
        self._method = self._suited_to(abilities)
        # As a token of its own, a trailing space would make the continuation odd.
        sent = prompt.removesuffix(" ") if isinstance(prompt, str) and not abilities.chat_route else prompt
        query = Query(sent, top_k=abilities.top_k, fields=job.fields, meter=self._meter)
        encoded = None if abilities.chat_route else await self._provider.encode_prompt_for(query)
        query = replace(query, prompt_tokens=encoded)
        self._checks = self._checks_for(query, abilities)
        builder = self._checks.builder
        self._model = Model(billed(self._provider, abilities, job.cache), self._provider, abilities, query)
        self._model.lists_always = job.logprobs is not None or builder.reads_calls
        if abilities.slow_top_lists and self._may_skip_logprobs:
            self._model.rewind_rate = self._provider.rewind_rate
        budget = ScorerBudget(meter=self._meter, cache=job.cache, on_refusal=self._model.exhaust)
        slow = SlowChecks(self._constraints, builder, job.min_score, budget)
        self._gate = Gate(self._checks, job.min_confidence)
        self._calls = CallChecks(job.offer) if job.offer else None
        check_calls = self._calls.objection if self._calls else None
        self._rater = Rater(self._terms, self._gate, slow, check_calls, job.min_score, self._trace, budget)
        # Some chat templates open the thoughts themselves.
        is_thinking = b"".join(token.data for token in (encoded or ())[-8:]).rstrip().endswith(THINK.encode())
        cheap = [constraint for constraint in self._constraints if not step_of(constraint)]
        root = Prefix(
            opening=THINK if is_thinking else "",
            is_answering=bool(abilities.begun_call),
            calls_tail=abilities.begun_call,
            secrets=secrets_in(builder.conversation.confidential, cheap),
        )
        streams = job.n == 1 and self._method.drafts_once(has_soft_scorers=bool(self._soft_scorers))
        self._best = BestSoFar(
            root, self._publish, streams=streams, is_watched=bool(self._on_progress or self._on_text)
        )
        self._drafts = Drafts(
            model=self._model, checks=self._checks, slow=slow, trace=self._trace, best=self._best, root=root
        )

    def _checks_for(self, query: Query, abilities: Capabilities) -> Checks:
        job, constraints = self._job, self._constraints
        formats = [constraint.format for constraint in constraints if constraint.format]
        is_chat = not isinstance(self._prompt, str) or abilities.chat_route
        has_a_value = any(format.has_a_value for format in formats)
        max_tokens = job.length_limit(runs_to_its_end=is_chat or has_a_value)
        require_room(constraints, max_tokens)
        room = self._room(query, abilities, max_tokens)
        builder = PrefixBuilder(
            conversation=Conversation.of(self._prompt),
            chat=is_chat,
            needs_a_space=query.prompt != self._prompt,
            max_tokens=min(room, max_tokens),
            max_thinking_tokens=job.max_thinking_tokens,
            max_size=room,
            # A value ends by itself. Ended anywhere else, it would be another value.
            max_sentences=None if has_a_value else job.max_sentences,
            stops=() if has_a_value else job.stops,
            offers_tools="tools" in query.fields,
            reads_calls=abilities.writes_calls,
            formats=formats,
            recase=next((constraint.recase for constraint in constraints if constraint.recase), None),
        )
        return Checks(builder, constraints, continues=abilities.continues)

    @property
    def _may_skip_logprobs(self) -> bool:
        """A cached reply may serve other rules later, and under a cap a request is worth more than time."""
        job, budget = self._job, self._meter.budget
        are_read = self._model.lists_always or job.min_confidence is not None or not isinstance(self._trace, NoTrace)
        is_capped = budget.max_requests is not None or budget.max_cost is not None
        return self._checks.only_guard and not (are_read or is_capped or job.cache)

    @property
    def _has_cheap_scorers(self) -> bool:
        """Whether soft scorers make for a wide search."""
        return bool(self._soft_scorers) and not any(map(step_of, self._soft_scorers))

    def _for_whole_replies(self) -> Method | None:
        return self._asked_for.for_whole_replies(has_cheap_scorers=self._has_cheap_scorers)

    def _suited_to(self, abilities: Capabilities) -> Method:
        if method := self._asked_for if abilities.continues else self._for_whole_replies():
            return method
        raise InputError(
            f"this endpoint cannot continue a prefix, which {self._asked_for.name} needs; "
            "leave the method out, or use rerank with sampled proposals or a completions endpoint."
        )

    def _room(self, query: Query, abilities: Capabilities, max_tokens: int) -> int:
        if abilities.context is None or query.prompt_tokens is None:
            return max_tokens + self._job.max_thinking_tokens
        room = abilities.context - query.length
        if room < 1:
            raise InputError(
                f"the prompt has {query.length:,} tokens, and the model's context holds {abilities.context:,}; "
                "shorten the prompt."
            )
        if room < self._job.expected_length(max_tokens):
            log.warning("The model's context leaves room for only %d more tokens.", room)
        return room

    def _options(self, turn: int) -> DraftOptions:
        job, method, builder = self._job, self._method, self._checks.builder
        temperature = method.temperature if job.temperature is None else job.temperature
        if temperature is None:  # Samples that are all alike would leave a soft scorer nothing to choose from.
            usual = (format.temperature for format in builder.formats if format.temperature is not None)
            temperature = 1.0 if self._soft_scorers else next(usual, 1.0)
        return DraftOptions(
            style=Style(temperature=float(temperature), top_p=method.top_p if job.top_p is None else job.top_p),
            seed=derive_seed(self._seed, turn),
            until=builder.max_tokens,
            taken={rating.prefix.text for rating in self._chosen},
        )

    def _context(self, turn: int) -> SearchContext:
        builder, options, query = self._checks.builder, self._options(turn), self._model.root
        steps = filter(None, map(step_of, self._soft_scorers))
        setup = Setup(
            prompt=builder.conversation.request,
            prompt_tokens=query.prompt_tokens,
            chat=builder.chat,
            expected_tokens=self._job.expected_length(builder.max_tokens),
            max_sentences=builder.max_sentences,
            temperature=options.style.temperature,
            top_k=query.top_k,
            continues=self._model.abilities.continues,
            samples=bool(self._model.abilities.samples),
            has_soft_scorers=bool(self._soft_scorers),
            step=min(steps, key=lambda step: step == "reply", default=None),
            has_format=bool(builder.formats),
            labels=next((format.labels for format in builder.formats if format.labels), ()),
            chosen=tuple(rating.prefix for rating in self._chosen),
        )
        return SearchContext(self._drafts, self._rater, options, setup, self._job.n - len(self._chosen))

    async def _search(self) -> None:
        """Run the method until there are `n` texts."""
        model, wanted = self._model, self._job.n
        for turn in range(wanted):
            context = self._context(turn)
            found = await self._rater.rate([text for text in await self._found_by_method(context) if text.finish])
            exhausted = model.exhausted
            if not found and not (exhausted and self._chosen):
                found = [await self._finish_lead(context)]
            if found and found[0].prefix.finish != "budget" and not found[0].is_valid:
                context.follow(found[0])
                mended = await self._mended(found[0].prefix, self._options(turn))
                others = await self._rater.rate([mended] if mended.finish else [])
                found[0] = max([*others, found[0]], key=lambda rating: (rating.is_valid, -rating.constraints_missed))
            self._choose_from(found)
            if exhausted:
                log.warning("The budget ended the search early.")
            if exhausted or len(self._chosen) == wanted or not self._chosen[0].is_valid:
                break
        self._chosen.sort(key=lambda rating: rating.rank, reverse=True)
        self._give_notices()

    async def _mended(self, reply: Prefix, options: DraftOptions) -> Prefix:
        reply = await self._drafts.mend(reply, options)
        if self._calls is None:
            return reply
        return await CallMender(reply, self._calls, self._drafts, options, self._job.min_confidence).mended()

    def _choose_from(self, found: list[Rating]) -> None:
        """Only the first text may break a constraint, and only if it is the best that there is."""
        for rating in found:
            is_new = all(rating.prefix.text != chosen.prefix.text for chosen in self._chosen)
            if len(self._chosen) < self._job.n and is_new and (rating.is_valid or not self._chosen):
                self._chosen.append(rating)

    def _give_notices(self) -> None:
        best = self._chosen[0].prefix
        if self._method is not self._asked_for:
            log.warning("This endpoint cannot continue a prefix, so the search fell back to %s.", self._method.name)
        if best.odds and not all(best.odds.shares[label] for label in best.odds.bounded):
            log.warning("Some labels were in no top list, so their share is only bounded; `bounded` names them.")
        if finish_of(best) != best.finish:
            log.warning("The model would not keep to the limit, so its reply was cut.")
        elif best.finish == "length" and self._checks.builder.chat:
            log.warning("The reply was cut at %d tokens; raise max_tokens (--max-tokens).", best.length)
        if self._model.lost:
            log.warning("Part of the search was lost: %s", self._model.lost)

    async def _found_by_method(self, context: SearchContext) -> Sequence[Prefix]:
        found = await self._method.search(context)
        if not isinstance(found, Sequence) or not all(isinstance(text, Prefix) for text in found):
            raise InputError(
                f"{self._method.name}.search returned {found!r:.80}; return a list of the context's prefixes."
            )
        return found

    async def _finish_lead(self, context: SearchContext) -> Rating:
        """With what the budget kept back."""
        model, lead = self._model, self._best.lead.prefix
        if model.lost and not model.exhausted:
            raise ProviderError(str(model.lost))
        model.resume()
        endings = [lead]
        if not lead.finish and not self._best.streams and (model.abilities.continues or not lead.size):
            n = context.costs.affordable_samples(lead, _ENDINGS if self._has_cheap_scorers else 1)
            endings = (await context.sample(lead, n) if n > 1 else []) or [await context.draft(lead)]
        if finished := [text for text in endings if text.finish]:
            return max(await self._rater.rate(finished), key=lambda rating: (rating.rank, rating.log_value(1)))
        if model.lost and not model.exhausted:
            raise ProviderError(str(model.lost))
        self._best.lead = Rating(prefix=max(endings, key=lambda text: text.size))
        [cut] = await self._rater.rate([self._cut_lead().prefix])
        return cut

    def _cut_lead(self) -> Rating:
        lead = self._best.lead
        return lead if lead.prefix.finish else Rating(prefix=self._checks.cut_short(lead.prefix, len(self._released)))

    def _publish(self) -> None:
        size, budget = self._best.lead.prefix.size, self._meter.budget
        if not (self._on_progress or self._on_text) or size % (1 + size // _REPORTS_A_LENGTH):
            return
        released = self._checks.builder.released_text(self._best.committed)
        if (budget.max_requests, budget.max_seconds, budget.max_cost) != (None, None, None):
            # The text would be cut back to a sentence, so half of one is released only while it is the first.
            released = released[: max(ends_if_nothing_follows(released), default=len(released))]
        self._released = max(self._released, released, key=len)
        self._checks.released = len(self._released)
        if self._on_text and self._best.streams and not self._soft_scorers:
            self._on_text(self._released)
        if self._on_progress:
            self._on_progress(Progress(committed=self._released, best=self._report(), value=self._value_so_far()))

    def _value_so_far(self) -> Any:
        if (format := self._checks.typed_format) is None:
            return None
        with blaming(format):
            return format.value_so_far(self._checks.builder.candidate(self._best.lead.prefix))

    def _report(self) -> Result:
        ratings = self._chosen or [self._best.lead]
        best, *others = (completion_of(rating, self._gate, self._job.logprobs) for rating in ratings)
        theirs, odds = self._meter.spent_by_scorers, ratings[0].prefix.odds
        spent = replace(self._meter.spent, scorer_requests=theirs.requests, scorer_cost=theirs.scorer_cost)
        if not spent.reasoning_tokens and best.reasoning:  # Few servers count them apart.
            spent = replace(spent, reasoning_tokens=min(spent.generated_tokens, ratings[0].prefix.skipped))
        usage = Usage(
            **vars(spent),
            billed_tokens=spent.billed_tokens,
            cost=self._meter.budget.cost(spent),
            round_trips=self._meter.round_trips,
            scored_texts=self._rater.scored_texts,
            seconds=round(self._meter.seconds, 3),
            scorer_calls=self._meter.scorer_calls,
            scorer_prompt_tokens=theirs.prompt_tokens,
            scorer_generated_tokens=theirs.generated_tokens,
        )
        return Result(
            **vars(best),
            prompt=self._prompt,
            seed=self._seed,
            method=self._method.name,
            alternatives=tuple(others),
            usage=usage,
            probabilities=odds.shares if odds else None,
            bounded=odds.bounded if odds else (),
        )
