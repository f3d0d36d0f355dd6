"""A method's only door to the model, the scorers and the budget."""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.constraints.base import Wording
from blackbox_mcts.constraints.choice import Choice
from blackbox_mcts.constraints.debt import Overdue, Place
from blackbox_mcts.provider import Hints, Sampling, Span, Step, Token, TopTokens, by_likelihood
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.choosing import Chooser, Odds
from blackbox_mcts.search.drafting import Brief, Drafter
from blackbox_mcts.search.forcing import forced, spelt
from blackbox_mcts.search.model import Model, Style
from blackbox_mcts.search.pacing import Pacer
from blackbox_mcts.search.placing import placements
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.search.rating import Rater, Rating
from blackbox_mcts.search.repetition import out_of_a_loop
from blackbox_mcts.search.rewinding import Rewinder
from blackbox_mcts.search.rules import Fault, Rules
from blackbox_mcts.search.standing import Standing
from blackbox_mcts.search.trace import Trace
from blackbox_mcts.text.opening import is_thinking


@dataclass(frozen=True, kw_only=True)
class Move:
    """A way on from a prefix."""

    to: Prefix
    logprob: float  # The method's prior, which need not be the model's own value.


@dataclass(frozen=True)
class SearchContext:
    """For one search. Every prefix that it returns is legal so far; it has a `text`, a `length` and a `finish`.

    When the budget runs out, calls return less than was asked for and `exhausted` is set. They do not raise.
    """

    _model: Model
    _rules: Rules
    _rater: Rater
    _trace: Trace
    _standing: Standing
    _style: Style
    root: Prefix  # The empty text.
    seed: int
    wanted: int  # How many more texts the user asked for.
    chosen: Sequence[Prefix]  # The texts found so far, which are not wanted again.
    _avoids_repeats: bool | None = None

    @property
    def max_tokens(self) -> int:
        return self._rules.max_tokens

    @property
    def max_sentences(self) -> int | None:
        return self._rules.max_sentences

    @property
    def temperature(self) -> float:
        return self._style.temperature

    @property
    def top_k(self) -> int:
        return self._model.root.top_k

    @property
    def prompt(self) -> str:
        """As scorers see it."""
        return self._rules.prompt

    @property
    def prompt_tokens(self) -> Sequence[Token] | None:
        return self._model.root.prompt_tokens

    @property
    def has_soft_scorers(self) -> bool:
        return self._rater.has_soft_scorers

    @property
    def step(self) -> str | None:
        """After which a slow soft scorer wants to be asked. None if all are cheap."""
        return self._rater.step

    @property
    def continues(self) -> bool:
        """False where the endpoint only gives whole replies."""
        return self._model.abilities.continues

    @property
    def has_format(self) -> bool:
        return bool(self._rules.formats)

    @property
    def exhausted(self) -> bool:
        return self._model.exhausted

    def avoiding_repeats(self, avoid: bool) -> "SearchContext":
        """The same context, whose drafts and samples always or never take another token to get out of a loop.

        By default, only a text that has been made to write something owed does.
        """
        return replace(self, _avoids_repeats=avoid)

    def at_temperature(self, temperature: float) -> "SearchContext":
        return replace(self, _style=replace(self._style, temperature=temperature))

    async def draft(
        self,
        prefix: Prefix,
        *,
        seed: int | None = None,
        tries: int = 1,
        listed: bool = False,
        keep_going: Callable[[Prefix], Awaitable[bool]] | None = None,
    ) -> Prefix:
        """Stream the rest of the text, and rewind wherever it breaks a hard constraint.

        Args:
            tries: How many places to try for something owed, such as a keyword. Each costs a request.
            listed: Keep the top lists, for `other_than`.
            keep_going: Asked after each token. False hangs up, and the unfinished text is returned.
        """
        brief = replace(self._brief(seed), tries=tries, listed=listed, keep_going=keep_going)
        return await self._finish(prefix, prefix, brief)

    async def other_than(self, failed: Sequence[Prefix], *, after: Prefix, seed: int) -> Prefix | None:
        """A way on from `after` that leads to none of `failed`, from their top lists. None if those have no more."""
        rewinder = Rewinder(self._model, self._rules, Pacer(self._model, self._rules), self._style, seed)
        return await rewinder.other_than([each for each in failed if each.size > after.size], after)

    async def replies(self, n: int, *, seed: int | None = None) -> list[Prefix]:
        """Up to `n` whole replies as the model gives them. They may break a rule, and are never mended."""
        how = self._style.sampling(n, self._rules.room(self.root), self._brief(seed).seed)
        spans = await self._spans(self.root, how, Hints(stops=tuple(self._rules.stops)), n > 1)
        replies = [self._whole_reply(self.root, span) for span in spans]
        self._standing.given_up.update(each.digest for each in replies)
        return replies

    async def labels(self) -> list[tuple[Prefix, float]]:
        """Under a `Choice`: a text for each label that the model offers, with its share, the greatest first."""
        choice = next((each for each in self._rules.formats if isinstance(each, Choice)), None)
        if choice is None:
            return []
        spelt_out = {label: self._label_text(label) for label in choice.labels}
        legal = [label for label, text in spelt_out.items() if text]
        if not self.chosen and legal:
            self._standing.odds = await Chooser(self._model, self._rules, choice, self.seed).odds(self.root, legal)
        odds, found = self._standing.odds, []
        for label, own in odds.texts.items() if odds else ():
            ours = spelt_out[label]
            assert odds and ours
            text = self._as_label(own, ours, choice)
            found += [(text, odds.shares[label] if odds.shares else 1.0)] * all(
                text.text != each.text for each in self.chosen
            )
        return found

    async def mend(self, prefix: Prefix) -> Prefix:
        """Rewind a finished text that misses a hard constraint, unless a draft has already given up on it."""
        if prefix.digest in self._standing.given_up or prefix.step.ending or not self._model.abilities.continues:
            return prefix
        outcome = prefix.but(finish=None) if prefix.finish == "dead_end" else self._rules.fault(prefix)
        outcome = outcome or (prefix if self._rules.reviews_sentences else None)
        return await self._finish(self._standing.committed, outcome, self._brief(None)) if outcome else prefix

    async def sample(
        self, prefix: Prefix, n: int, *, until: int | None = None, seed: int | None = None, listed: bool = False
    ) -> list[Prefix]:
        """Up to `n` continuations, in one request where the provider can, each finished or `until` tokens long.

        Mending costs requests, so of those that break a rule only enough are mended to go on with. With `listed`,
        each token of a result's `lineage()` keeps the top list that it came from, as `step.top`.
        """
        model, until = self._model, min(until or self.max_tokens, self.max_tokens)
        brief = replace(self._brief(seed), until=until, reviews=False)
        if not model.abilities.samples or prefix.half_character:
            return await gather(self._drafter(prefix, replace(brief, row=row)).run(prefix) for row in range(n))
        length = max(1, self._rules.room(prefix) - self.max_tokens + brief.until)
        how = self._style.sampling(n, length, derive_seed(brief.seed, prefix.digest))
        listed = listed or bool(self._avoids_repeats or self._rules.may_rewind)
        spans = await self._spans(prefix, how, self._rules.hints(prefix, may_think=model.abilities.may_think), listed)
        if not model.abilities.continues:
            return [self._whole_reply(prefix, span) for span in spans]
        outcomes = [self._walk(prefix, span) for span in spans]
        sound = [each for each in outcomes if isinstance(each, Prefix) and (each.finish or each.length >= brief.until)]
        starts = [*sound, *sorted((each for each in outcomes if each not in sound), key=_clean_length, reverse=True)]
        enough = max(math.ceil(n / 3), min(n, self.wanted))
        first = starts[: len(sound) or 1]
        runs = (
            self._drafter(prefix, replace(brief, row=row)).run(each)
            for row, each in enumerate(starts[: max(len(first), enough)], 1)
        )
        grown = await gather(next(runs) for _ in first)
        if all(each.finish and (each.cause or not self._rules.are_met(each)) for each in grown):
            self._standing.given_up.update(each.digest for each in grown if prefix is self.root)
            return grown  # What one could not mend, a dozen more would fail at too.
        return grown + await gather(runs)

    async def top(
        self, prefix: Prefix, *, include: Collection[Token] = (), temperature: float = 1.0
    ) -> TopTokens | None:
        """The model's top list. It costs a request, once for each prefix."""
        return await self._model.top(prefix, include, temperature)

    def extend(self, prefix: Prefix, token: Token, top: TopTokens) -> Prefix | None:
        """`prefix` and a token of its top list, or None if that breaks a rule."""
        return self._rules.extend(prefix, Step(token, logprob=top.logprobs[token], top=top))

    async def moves(self, prefix: Prefix, top: TopTokens, *, priors: Mapping[Token, float] | None = None) -> list[Move]:
        """The legal ways on, likeliest first. The constraints' suggestions step in if the list has none."""
        ranked = [
            pair for pair in by_likelihood(top.logprobs if priors is None else priors) if pair[0].data or pair[0].eos
        ]
        moves = [
            Move(to=longer, logprob=prior) for token, prior in ranked if (longer := self.extend(prefix, token, top))
        ]
        self._trace.prune_unless(prefix, top, (move.to.token for move in moves))
        if ranked and (not moves or moves[0].to.token != ranked[0][0]):
            fault = self._rules.advance(prefix, Step(ranked[0][0]))
            violation = fault.violation if isinstance(fault, Fault) else None
            if isinstance(violation, Wording) and violation.start < prefix.characters:
                return []  # The model meant the banned words. Any other way on would only respell them.
            if isinstance(fault, Fault) and isinstance(violation, Overdue):
                found = await placements(self._model, self._rules, fault.prefix, violation.debts, floor=0, count=1)
                moves = [Move(to=each.prefix, logprob=0.0) for each in found] or moves
        if any(move.to.text != prefix.text or move.to.finish or move.to.opening != prefix.opening for move in moves):
            return moves  # Half characters alone may lead nowhere.
        for text in self._rules.suggestions(prefix):
            if longer := forced(self._rules, prefix, await spelt(self._model, text, top), TYPICAL_LOGPROB):
                moves.append(Move(to=longer, logprob=longer.logprob - prefix.logprob))
        return sorted(moves, key=lambda move: -move.logprob)

    async def placements(self, prefix: Prefix, *, after: Prefix, count: int) -> list[Prefix]:
        """Starts of `prefix`, none shorter than `after`, each followed by something owed where it would fit best."""
        debts = [] if self.has_format else [debt for debt in self._rules.debts(prefix) if debt.place is Place.WORD]
        found = (
            await placements(self._model, self._rules, prefix, debts, floor=after.size, count=count) if debts else []
        )
        return [each.prefix for each in found]

    def end(self, prefix: Prefix) -> Prefix:
        """Finish a prefix that has no moves."""
        return self._rules.end(prefix)

    async def rate(self, prefixes: Sequence[Prefix]) -> list[Rating]:
        """Each has its `prefix`, a `score` from 0 to 1 or None, and `satisfied`."""
        return await self._rater.rate(prefixes)

    async def reread(self, prefixes: Sequence[Prefix]) -> list[float | None]:
        """The soft score in the scorers' second view."""
        return await self._rater.reread(prefixes)

    async def score_alone(self, texts: Sequence[str]) -> list[float | None]:
        """`reread` for texts that are no part of the search, as if the answer began with each."""
        return await self._rater.reread([Prefix(tail=text, size=1) for text in texts])

    def bill(self, start: int, n: int, length: int) -> Bill:
        """The expected bill of `n` samples of `length` tokens, after a prefix of `start`."""
        return self._model.bill(start, n, length)

    def price(self, bill: Bill) -> float:
        """In generated tokens, at the budget's prices if it has any."""
        return self._model.meter.budget.weigh(bill)

    def affords(self, bill: Bill) -> bool:
        return self._model.meter.affords(bill)

    def affordable_samples(self, prefix: Prefix, n: int) -> int:
        """As many of `n` whole samples as the budget covers, but at least one."""
        return self._model.affordable_samples(prefix, n, self._rules.room(prefix))

    def follow(self, lead: Rating) -> None:
        """Name the text to return if the search ends now. The budget keeps back enough to finish it."""
        prefix, model = lead.prefix, self._model
        to_finish = model.greatest_bill(prefix, 1, self._rules.room(prefix)) + model.greatest_bill(prefix, 1, 1)
        model.meter.reserve = Bill() if prefix.finish else to_finish  # With room for one retry.
        self._standing.update(lead)

    def commit(self, prefix: Prefix) -> bool:
        """Promise that the final text starts with `prefix`, so that it can be streamed. False if that is not safe."""
        if safe := not self._rules.may_rewind and self.wanted == 1 and not self.chosen:
            self._standing.committed = prefix
        return safe

    def value_of(self, prefix: Prefix) -> Any:
        """The object or the label that a valid text stands for under a schema or a `Choice`, and otherwise None."""
        return self._rules.typed_format.value(prefix.text) if self._rules.typed_format else None

    def report_shares(self, shares: Mapping[Any, float]) -> None:
        """For `Result.probabilities`."""
        self._standing.odds = Odds(dict(shares), (), {})

    def watch(self, prefix: Prefix, visits_and_value: Callable[[], tuple[int, float]]) -> None:
        """Figures for the report's tree."""
        self._trace.watch(prefix, visits_and_value)

    def _label_text(self, label: str) -> Prefix | None:
        follows_a_word = self._rules.owes_space or (not self._rules.chat and self.prompt[-1:].strip())
        token = Token((" " * bool(follows_a_word) + label).encode())
        text = self._rules.append(Prefix(is_answering=True), Step(token))
        return text.but(finish="stop") if text and self._rules.are_met(text) else None

    def _as_label(self, own: Prefix, ours: Prefix, choice: Choice) -> Prefix:
        """The model's own spelling if it is the label alone, and otherwise the label after the model's thoughts."""
        end = choice.end_of(self._rules.candidate(own))
        if end is not None and choice.value(own.text) == choice.value(ours.text):
            return own.but(head=own.text[:end], tail="", finish="stop")
        return ours.but(opening=own.opening)

    def _brief(self, seed: int | None) -> Brief:
        seed, taken = self.seed if seed is None else seed, {each.text for each in self.chosen}
        return Brief(
            style=self._style, seed=seed, until=self.max_tokens, taken=taken, avoids_repeats=self._avoids_repeats
        )

    def _drafter(self, start: Prefix, brief: Brief) -> Drafter:
        return Drafter(self._model, self._rules, self._rater, self._trace, start, brief)

    async def _finish(self, start: Prefix, outcome: Prefix | Fault, brief: Brief) -> Prefix:
        """With nothing soft to choose by, a draft from the root is the answer, and what is final may be streamed."""
        standing = self._standing

        def on_lead(lead: Prefix, final: Prefix) -> None:
            standing.committed = final if is_the_answer else standing.committed
            if is_the_answer or not standing.lead.is_rated:
                standing.update(Rating(prefix=lead))

        is_the_answer = standing.streams and start is standing.committed and not brief.keep_going
        can_rewind = self._model.abilities.continues and not self._model.abilities.may_not_continue
        may_stream = is_the_answer and (can_rewind or (standing.is_watched and not self._rules.may_rewind))
        leads = is_the_answer or not standing.lead.is_rated
        text = await self._drafter(
            start, replace(brief, on_lead=on_lead if leads else None, is_windowed=may_stream)
        ).run(outcome)
        if start is self.root:
            standing.given_up.add(text.digest)
        return text

    async def _spans(self, prefix: Prefix, how: Sampling, hints: Hints, listed: bool) -> Sequence[Span]:
        """On a chat route, one request must have room for a model's thoughts and its answer."""
        abilities = self._model.abilities
        may_need_room = abilities.chat_route and not prefix.size
        if not (may_need_room and abilities.may_think):
            asked = replace(how, thinking_tokens=self._rules.max_thinking_tokens * may_need_room)
            spans = await self._model.sample(prefix, asked, hints, listed=listed) or ()
            texts = ("".join(step.token.text for step in span.steps) for span in spans)
            if not (may_need_room and spans and all(map(is_thinking, texts))):
                return spans
        roomy = replace(how, length=how.length + self._rules.max_thinking_tokens)
        return await self._model.sample(prefix, roomy, hints, listed=listed) or ()

    def _walk(self, prefix: Prefix, span: Span) -> Prefix | Fault:
        for step in span.steps:
            outcome = self._rules.advance(prefix, step)
            if isinstance(outcome, Fault):
                return outcome
            prefix = out_of_a_loop(self._rules, outcome) if self._avoids_repeats else outcome
            if prefix.finish or prefix is not outcome:
                break
        return prefix

    def _whole_reply(self, prefix: Prefix, span: Span) -> Prefix:
        """Nothing can be mended where a prefix cannot be continued: the ranking sorts out the bad replies."""
        outcome = self._walk(prefix, span)
        reply = outcome.prefix if isinstance(outcome, Fault) else outcome
        for step in span.steps[reply.size :]:
            reply = reply if reply.finish else self._rules.append(reply, step) or reply
        return reply.but(finish=reply.finish or "length")


def _clean_length(outcome: Prefix | Fault) -> int:
    return outcome.violation.start if isinstance(outcome, Fault) else outcome.characters
