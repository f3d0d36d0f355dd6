"""One generation from start to end: meet the model, search, finish the text, report."""

from __future__ import annotations

import asyncio
import logging
import secrets
from collections.abc import Callable
from dataclasses import replace

from blackbox_mcts.errors import BlackboxError, InputError, ProviderError
from blackbox_mcts.provider import Capabilities, LogitProvider, Prompt, Query
from blackbox_mcts.result import Progress, Result, Usage
from blackbox_mcts.runtime.budget import Account, Bill, Meter
from blackbox_mcts.runtime.cache import Cached
from blackbox_mcts.runtime.metered import Metered
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.scorer import ScorerLike
from blackbox_mcts.scorers.combination import terms_of
from blackbox_mcts.scorers.guard import is_hard
from blackbox_mcts.scorers.words import require_compatible
from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.job import Job, checked_prompt, checked_provider
from blackbox_mcts.search.mcts import MCTS
from blackbox_mcts.search.method import Method
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.panel import Panel, Rating
from blackbox_mcts.search.prefix import Rules
from blackbox_mcts.search.rerank import Rerank
from blackbox_mcts.search.rescue import rescue
from blackbox_mcts.search.trace import NoTrace, Trace

_ENDINGS = 8  # Samples to choose from when the budget leaves room for one last request.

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
    ) -> None:
        self._prompt = checked_prompt(prompt)
        self._provider = checked_provider(provider)
        self._terms = terms_of(scorer)
        require_compatible([scorer for scorer, _ in self._terms])
        self._job = job
        self._on_progress = on_progress
        self._seed = secrets.randbits(31) if job.seed is None else job.seed
        self._meter = Meter(job.budget, account)
        self._trace = trace or NoTrace()
        self._method = job.method or MCTS(fallback=True)
        self._may_fall_back = isinstance(self._method, MCTS) and self._method.fallback
        self._chosen: list[Rating] = []

    async def bills(self) -> tuple[Method, Bill, Bill]:
        """The method that would run, and its expected and largest bill. Nothing billed is sent."""
        evaluator = await self._prepare()
        await evaluator.model.aclose()
        return self._method, *self._method._bills(evaluator.model, evaluator.rules.max_tokens, self._job.n)

    async def result(self) -> Result:
        seconds = self._meter.budget.max_seconds
        try:
            evaluator = await asyncio.wait_for(self._prepare(), seconds)
        except TimeoutError:
            raise ProviderError(f"the model did not answer within {seconds:g} s; raise max_seconds.") from None
        try:
            await self._search_in_time(evaluator)
            result = self._report(evaluator)
            await self._trace.finish(self._chosen, evaluator.panel.score_quietly)
            return result
        except BlackboxError as error:
            if isinstance(error, ProviderError) and await self._stopped_continuing(evaluator):
                return await self.result()
            error.partial = self._report(evaluator)
            raise
        finally:
            await evaluator.model.aclose()
            await evaluator.panel.aclose()

    async def _abilities(self) -> Capabilities:
        abilities = await self._provider.capabilities(self._meter)
        if abilities.samples is None:
            abilities = replace(abilities, samples=type(self._provider).sample is not LogitProvider.sample)
        if not isinstance(self._prompt, str) and not abilities.continues_chat:
            abilities = replace(abilities, continues=False)
        return abilities

    async def _stopped_continuing(self, evaluator: Evaluator) -> bool:
        """An unknown endpoint shows only by refusing a request that it serves chat alone."""
        can_go_on = self._may_fall_back or not self._method._needs_prefixes
        return can_go_on and evaluator.model.abilities.continues and not (await self._abilities()).continues

    async def _prepare(self) -> Evaluator:
        abilities = await self._abilities()
        self._method = self._suited_to(abilities)
        prompt = self._prompt
        # As a token of its own, a trailing space would make the continuation odd.
        sent = prompt.removesuffix(" ") if isinstance(prompt, str) and abilities.continues else prompt
        encoded = await self._provider.encode_prompt(sent)
        root = Query(sent, top_k=abilities.top_k, prompt_tokens=encoded, meter=self._meter)
        rules = Rules(
            prompt=prompt if isinstance(prompt, str) else _last_user_message(prompt),
            chat=not isinstance(prompt, str) or not abilities.continues,
            owes_space=sent != prompt,
            max_tokens=self._room(root, abilities),
            max_sentences=self._job.max_sentences,
            stops=self._job.stops,
            constraints=[scorer for scorer, _ in self._terms if is_hard(scorer)],
        )
        billed = self._provider if abilities.charges_meter else Metered(self._provider)
        if self._job.cache is not None:
            billed = Cached(billed, abilities.identity, self._job.cache)
        model = Model(billed, self._provider, abilities, root)
        panel = Panel(self._terms, rules, self._job.min_score, self._trace)
        evaluator: Evaluator = Evaluator(model, panel, rules, lambda: self._publish(evaluator))
        evaluator.may_commit &= self._job.n == 1
        return evaluator

    def _suited_to(self, abilities: Capabilities) -> Method:
        if abilities.continues or not self._method._needs_prefixes:
            return self._method
        if not self._may_fall_back:
            raise InputError(
                f"this endpoint cannot continue a prefix, which {self._method.name} needs; "
                "use the method rerank with sampled proposals, or a completions endpoint."
            )
        return Rerank()

    def _room(self, root: Query, abilities: Capabilities) -> int:
        if abilities.context is None or root.prompt_tokens is None:
            return self._job.max_tokens
        room = abilities.context - root.length
        if room < 1:
            raise InputError(
                f"the prompt has {root.length:,} tokens, and the model's context holds {abilities.context:,}; "
                "shorten the prompt."
            )
        if room < self._job.max_tokens:
            log.warning("The model's context leaves room for only %d more tokens.", room)
        return min(room, self._job.max_tokens)

    async def _search_in_time(self, evaluator: Evaluator) -> None:
        seconds = self._meter.budget.max_seconds
        try:
            async with asyncio.timeout(seconds and seconds - self._meter.seconds):
                await self._search(evaluator)
        except TimeoutError:
            log.warning("The time limit ended the search.")
            if not self._chosen:
                lead = evaluator.lead
                self._chosen = [replace(lead, prefix=replace(lead.prefix, finish=lead.prefix.finish or "budget"))]

    async def _search(self, evaluator: Evaluator) -> None:
        """Run the method until there are `n` texts. Each run avoids the phrases of the texts already chosen."""
        model, wanted = evaluator.model, self._job.n
        for turn in range(wanted):
            seed = derive_seed(self._seed, turn)
            found = await self._method._search(evaluator, seed, wanted - len(self._chosen))
            exhausted = model.exhausted
            if not found and not (exhausted and self._chosen):
                found = await self._finish_lead(evaluator, seed)
            if found and model.abilities.continues and not evaluator.rules.are_met(found[0].prefix):
                evaluator.follow(found[0])
                rescued = await rescue(evaluator, found[0].prefix)
                found = await evaluator.panel.rate([rescued]) if rescued else found
            for rating in found:
                if len(self._chosen) < wanted and all(rating.prefix.text != old.prefix.text for old in self._chosen):
                    self._chosen.append(rating)
                    evaluator.repetition.avoid(rating.prefix)
            if exhausted:
                log.warning("The budget ended the search early.")
            if exhausted or len(self._chosen) == wanted:
                break
        self._chosen.sort(key=lambda rating: rating.standing, reverse=True)
        if self._may_fall_back and not model.abilities.continues:
            log.warning("This endpoint cannot continue a prefix, so the search fell back to rerank.")
        if model.lost:
            log.warning("Part of the search was lost: %s", model.lost)

    async def _finish_lead(self, evaluator: Evaluator, seed: int) -> list[Rating]:
        model, limit, lead = evaluator.model, evaluator.rules.max_tokens, evaluator.lead.prefix
        if model.lost and not model.exhausted:
            raise ProviderError(str(model.lost))
        model.resume()
        n = model.affordable_samples(lead, _ENDINGS, limit - lead.length) if not lead.finish else 1
        # Mending a repeat in a span takes more requests than were kept back.
        style = replace(self._method._style, forbid_repeats=False) if model.abilities.samples else self._method._style
        endings = await evaluator.grower.grow(lead, n, until=limit, style=style, seed=seed)
        if model.lost and not model.exhausted and not any(prefix.finish for prefix in endings):
            raise ProviderError(str(model.lost))
        ratings = await evaluator.panel.rate([replace(prefix, finish=prefix.finish or "budget") for prefix in endings])
        return [max(ratings, key=lambda rating: (rating.standing, rating.log_value(1)))]

    def _publish(self, evaluator: Evaluator) -> None:
        if self._on_progress:
            committed = evaluator.rules.settled_text(evaluator.committed)
            self._on_progress(Progress(committed=committed, best=self._report(evaluator)))

    def _report(self, evaluator: Evaluator) -> Result:
        best, *others = (rating.completion() for rating in self._chosen or [evaluator.lead])
        spent = self._meter.spent
        usage = Usage(
            **vars(spent),
            billed_tokens=spent.billed_tokens,
            cost=self._meter.budget.cost(spent),
            round_trips=self._meter.round_trips,
            scored_texts=evaluator.panel.scored_texts,
            seconds=round(self._meter.seconds, 3),
        )
        return Result(
            **vars(best),
            prompt=self._prompt,
            seed=self._seed,
            method=self._method.name,
            alternatives=tuple(others),
            usage=usage,
        )


def _last_user_message(messages: list[dict[str, str]]) -> str:
    return next((message["content"] for message in reversed(messages) if message["role"] == "user"), "")
