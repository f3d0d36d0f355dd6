"""One generation from start to end: meet the model, search, finish the text, report."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from blackbox_mcts.billing.billed import abilities_of, billed
from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.billing.meter import Account, Meter
from blackbox_mcts.constraints.base import as_constraint
from blackbox_mcts.constraints.conflicts import require_compatible, require_room
from blackbox_mcts.constraints.per_sentence import PerSentence
from blackbox_mcts.errors import BlackboxError, InputError, ProviderError, describe
from blackbox_mcts.job import Job, checked_prompt, checked_provider
from blackbox_mcts.method import Method, Unstated
from blackbox_mcts.methods.mcts.method import MCTS
from blackbox_mcts.methods.rerank import RerankUntilSatisfied
from blackbox_mcts.methods.vote.method import Vote
from blackbox_mcts.provider import Capabilities, LogitProvider, Prompt, Query
from blackbox_mcts.result import Progress, Result, Usage
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.scorer import ScorerLike, is_hard, step_of, terms_of
from blackbox_mcts.search.completion import completion_of
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.memo import Purse
from blackbox_mcts.search.model import Model, Style
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rater, Rating, is_soft
from blackbox_mcts.search.rules import Rules
from blackbox_mcts.search.standing import Standing
from blackbox_mcts.search.trace import NoTrace, Trace
from blackbox_mcts.text.messages import last_user_text, text_of
from blackbox_mcts.text.opening import THINK
from blackbox_mcts.text.sentences import sentence_ends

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
        """`on_text` is given `Progress.committed` alone, which costs far less."""
        self._on_text = on_text
        self._prompt = checked_prompt(prompt)
        self._provider = checked_provider(provider)
        self._terms = terms_of(scorer)
        require_compatible([scorer for scorer, _ in self._terms])
        self._constraints = [as_constraint(scorer) for scorer, _ in self._terms if is_hard(scorer)]
        self._soft_scorers = [scorer for scorer, _ in self._terms if is_soft(scorer)]
        self._has_soft_scorers = bool(self._soft_scorers)
        self._job = job
        self._on_progress = on_progress
        self._seed = secrets.randbits(31) if job.seed is None else job.seed
        self._meter = Meter(job.budget, account)
        self._trace = trace or NoTrace()
        self._method = job.method or MCTS(fallback=True)
        self._may_fall_back = isinstance(self._method, MCTS) and self._method.fallback
        self._chosen: list[Rating] = []
        self._released = ""

    async def bills(self) -> tuple[Method, Bill, Bill]:
        """The method that would run, and its expected and largest bill. Nothing billed is sent."""
        await self._prepare()
        await self._model.aclose()
        expected, largest = self._method.bills(self._context(0))
        cached = max(0, expected.cached_tokens - self._model.root.length)  # Nothing is cached for the first request.
        return self._method, replace(expected, cached_tokens=cached), replace(largest, cached_tokens=0)

    async def result(self) -> Result:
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
                return await self.result()
            error.partial = self._report()
            raise
        finally:
            await self._model.aclose()
            await self._rater.aclose()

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
        query = Query(self._prompt, fields=self._job.request_fields or {}, meter=self._meter)
        return await abilities_of(self._provider, query)

    async def _may_start_again(self) -> bool:
        """Only a request shows that an endpoint serves chat alone, or does not continue a reply after all."""
        before, now = self._model.abilities, await self._abilities()
        has_changed = (before.continues, before.chat_route) != (now.continues, now.chat_route)
        can_go_on = now.continues or self._may_fall_back or not self._method.needs_prefixes
        return has_changed and can_go_on and not self._released

    async def _prepare(self) -> None:
        abilities, prompt, job = await self._abilities(), self._prompt, self._job
        self._method = self._suited_to(abilities)
        # As a token of its own, a trailing space would make the continuation odd.
        sent = prompt.removesuffix(" ") if isinstance(prompt, str) and not abilities.chat_route else prompt
        encoded = None if abilities.chat_route else await self._provider.encode_prompt(sent)
        fields = job.request_fields or {}
        query = Query(sent, top_k=abilities.top_k, prompt_tokens=encoded, fields=fields, meter=self._meter)
        is_open_ended = not isinstance(prompt, str) or any(each.has_an_end for each in self._constraints)
        max_tokens = job.length_limit(runs_to_its_end=is_open_ended and not self._steers_words())
        require_room(self._constraints, max_tokens)
        room = self._room(query, abilities, max_tokens)
        self._rules = Rules(
            prompt=prompt if isinstance(prompt, str) else last_user_text(prompt),
            conversation="" if isinstance(prompt, str) else "\n".join(map(text_of, prompt)),
            chat=not isinstance(prompt, str) or abilities.chat_route,
            owes_space=sent != prompt,
            max_tokens=min(room, max_tokens),
            max_thinking_tokens=job.max_thinking_tokens,
            max_size=room,
            max_sentences=job.max_sentences,
            stops=job.stops,
            constraints=self._constraints,
            reviews_sentences=any(isinstance(scorer, PerSentence) for scorer, _ in self._terms),
        )
        self._model = Model(billed(self._provider, abilities, job.cache), self._provider, abilities, query)
        self._model.lists_always = job.logprobs is not None
        purse = Purse(meter=self._meter, cache=job.cache, on_refusal=self._model.exhaust)
        self._rater = Rater(self._terms, self._rules, job.min_score, self._trace, purse)
        # Some chat templates open the thoughts themselves.
        is_thinking = b"".join(token.data for token in (encoded or ())[-8:]).rstrip().endswith(THINK.encode())
        self._root = Prefix(opening=THINK * is_thinking)
        streams = job.n == 1 and self._method.drafts_once(has_soft_scorers=self._has_soft_scorers)
        self._standing = Standing(
            self._root, self._publish, streams=streams, is_watched=bool(self._on_progress or self._on_text)
        )

    def _steers_words(self) -> bool:
        """Whether soft scorers make for a wide search, which suits a short text."""
        method = self._method
        if isinstance(method, Vote) or (isinstance(method, MCTS) and method.step):
            return False
        return self._has_soft_scorers and not any(map(step_of, self._soft_scorers))

    def _suited_to(self, abilities: Capabilities) -> Method:
        method = self._method
        if abilities.continues or not method.needs_prefixes:
            return method
        if not self._may_fall_back:
            raise InputError(
                f"this endpoint cannot continue a prefix, which {method.name} needs; "
                "leave the method out, or use rerank with sampled proposals or a completions endpoint."
            )
        return (
            RerankUntilSatisfied(temperature=method.temperature, top_p=method.top_p) if self._steers_words() else method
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
        if room < max_tokens:
            log.warning("The model's context leaves room for only %d more tokens.", room)
        return room

    def _context(self, turn: int) -> SearchContext:
        job, method = self._job, self._method
        usual = [each.temperature for each in self._rules.formats if each.temperature is not None]
        # Samples that are all alike would leave a soft scorer nothing to choose from.
        is_free = isinstance(method.temperature, Unstated) and not self._has_soft_scorers
        own = usual[0] if usual and is_free else float(method.temperature)
        style = Style(
            temperature=own if job.temperature is None else job.temperature,
            top_p=method.top_p if job.top_p is None else job.top_p,
        )
        parts = self._model, self._rules, self._rater, self._trace, self._standing, style
        chosen = tuple(rating.prefix for rating in self._chosen)
        return SearchContext(*parts, self._root, derive_seed(self._seed, turn), job.n - len(chosen), chosen)

    async def _search(self) -> None:
        """Run the method until there are `n` texts."""
        model, wanted = self._model, self._job.n
        for turn in range(wanted):
            context = self._context(turn)
            found = await self._rater.rate([each for each in await self._found_by_method(context) if each.finish])
            exhausted = model.exhausted
            if not found and not (exhausted and self._chosen):
                found = [await self._finish_lead(context)]
            if found and found[0].prefix.finish != "budget" and not found[0].is_valid:
                context.follow(found[0])
                mended = await context.mend(found[0].prefix)
                others = await self._rater.rate([mended] * bool(mended.finish))
                found[0] = max([found[0], *others], key=lambda each: (each.is_valid, -each.constraints_missed))
            for rating in found:
                is_new = all(rating.prefix.text != old.prefix.text for old in self._chosen)
                if len(self._chosen) < wanted and is_new and (rating.ended_well or not self._chosen):
                    self._chosen.append(rating)
            if exhausted:
                log.warning("The budget ended the search early.")
            if exhausted or len(self._chosen) == wanted:
                break
        self._chosen.sort(key=lambda rating: rating.standing, reverse=True)
        if self._may_fall_back and not isinstance(self._method, MCTS):
            log.warning("This endpoint cannot continue a prefix, so the search fell back to rerank.")
        if (odds := self._standing.odds) and odds.shares and not all(odds.shares[each] for each in odds.bounded):
            log.warning("Some labels were in no top list, so their share is only bounded; `bounded` names them.")
        if model.lost:
            log.warning("Part of the search was lost: %s", model.lost)

    async def _found_by_method(self, context: SearchContext) -> Sequence[Prefix]:
        found = await self._method.search(context)
        if not isinstance(found, Sequence) or not all(isinstance(each, Prefix) for each in found):
            raise InputError(
                f"{self._method.name}.search returned {found!r:.80}; return a list of the context's prefixes."
            )
        return found

    async def _finish_lead(self, context: SearchContext) -> Rating:
        """With what the budget kept back."""
        model, lead = self._model, self._standing.lead.prefix
        if model.lost and not model.exhausted:
            raise ProviderError(str(model.lost))
        model.resume()
        endings = [lead]
        if not lead.finish and not self._standing.streams and (model.abilities.continues or not lead.size):
            n = context.affordable_samples(lead, _ENDINGS if self._steers_words() else 1)
            endings = (await context.sample(lead, n) if n > 1 else []) or [await context.draft(lead)]
        if finished := [each for each in endings if each.finish]:
            return max(await self._rater.rate(finished), key=lambda rating: (rating.standing, rating.log_value(1)))
        if model.lost and not model.exhausted:
            raise ProviderError(str(model.lost))
        self._standing.lead = Rating(prefix=max(endings, key=lambda each: each.size))
        [cut] = await self._rater.rate([self._cut_lead().prefix])
        return cut

    def _cut_lead(self) -> Rating:
        lead = self._standing.lead
        return lead if lead.prefix.finish else Rating(prefix=self._rules.cut_short(lead.prefix, len(self._released)))

    def _publish(self) -> None:
        size, budget = self._standing.lead.prefix.size, self._meter.budget
        if not (self._on_progress or self._on_text) or size % (1 + size // _REPORTS_A_LENGTH):
            return
        released = self._rules.released_text(self._standing.committed)
        if (budget.max_requests, budget.max_seconds, budget.max_cost) != (None, None, None):
            # The text would be cut back to a sentence, so half of one is released only while it is the first.
            released = released[: max(sentence_ends(released + " A"), default=len(released))]
        self._released = max(self._released, released, key=len)
        if self._on_text:
            self._on_text(self._released)
        if self._on_progress:
            self._on_progress(Progress(committed=self._released, best=self._report()))

    def _report(self) -> Result:
        ratings = self._chosen or [self._standing.lead]
        best, *others = (completion_of(rating, self._rules, self._job.logprobs) for rating in ratings)
        theirs, odds = self._meter.spent_by_scorers, self._standing.odds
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
