"""Draft, check, rewind: one text, from a prefix to its end."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace

from blackbox_mcts.constraints.debt import Place
from blackbox_mcts.constraints.per_sentence import Rejected
from blackbox_mcts.errors import ProviderError
from blackbox_mcts.provider import Hints, Step, by_likelihood
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Violation
from blackbox_mcts.search.model import TEMPERATURE_FOR_ANOTHER_TEXT, Model, Style
from blackbox_mcts.search.pacing import Pacer
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix, fork_of
from blackbox_mcts.search.rating import Rater
from blackbox_mcts.search.repetition import RepeatGuard, out_of_a_loop
from blackbox_mcts.search.rewinding import Rewinder
from blackbox_mcts.search.rules import Fault, Rules
from blackbox_mcts.search.step_checks import StepChecks
from blackbox_mcts.search.trace import Trace
from blackbox_mcts.text.opening import THINK, is_thinking, thoughts_in

WINDOW = 12  # Tokens before a violation that a ban may still take back. Streaming holds them.
TOKENS_OF_A_PROBE = 6  # Their likelihood says whether a word fitted before them.

# It gives up after so many rewinds, or so many whole replies' worth of tokens, that bring the text no further.
_FRUITLESS_REWINDS = 48
_FRUITLESS_REPLIES = 8
_FRUITLESS_SENTENCES = 12  # Each of these rewinds pays a scorer too.
_TEMPERATURE_AFTER_A_WORD = 0.3  # After a word that it did not choose, a model is less sure, and strays more.
_REASONS_TOLD = 8
_THOUGHT_TOO_LONG = "the model's thoughts used up the tokens of its answer; raise max_tokens (--max-tokens)"
_LONGEST_COOL_DRAFT = 32  # Tokens. A longer one would begin to repeat itself.


@dataclass(frozen=True, kw_only=True)
class Brief:
    """What a draft is for."""

    style: Style
    seed: int
    until: int  # Tokens of the answer.
    row: int = 0  # Among several from the same prefix and seed.
    tries: int = 1  # Places to try for something owed.
    taken: Collection[str] = ()  # Texts that are not wanted again.
    keep_going: Callable[[Prefix], Awaitable[bool]] | None = None  # Asked after each token.
    on_lead: Callable[[Prefix, Prefix], None] | None = None  # The longest clean draft, and its part that is final.
    is_windowed: bool = False
    listed: bool = False  # Keep top lists even where no rewind needs them.
    reviews: bool = True  # Whether `per_sentence` has its say.
    avoids_repeats: bool | None = None  # None: only once the text has been made to pay a debt.


class Drafter:
    def __init__(self, model: Model, rules: Rules, rater: Rater, trace: Trace, start: Prefix, brief: Brief) -> None:
        """`start` is never taken back."""
        self._model, self._rules, self._trace, self._brief = model, rules, trace, brief
        self._rater = rater if brief.reviews and rules.reviews_sentences else None
        self._pacer = Pacer(model, rules)
        seed = derive_seed(brief.seed, start.digest, brief.row)
        self._rewinder = Rewinder(model, rules, self._pacer, brief.style, seed)
        self._repeats = RepeatGuard(rules)
        self._start = self._floor = self._lead = start
        self._drafts = Counter[tuple[bytes, Hints]]()
        self._failed = self._dismissed = self._may_be_cut = False
        self._has_thought = model.abilities.may_think
        self._reasons: list[str] = []  # For a model that can only be asked again.
        self._may_think = model.abilities.may_think
        self._spent = 0.0  # As planned, not as metered: a cache or a retry must not change the text.

    async def run(self, outcome: Prefix | Fault) -> Prefix:
        """The text. It is unfinished if it reached `until`, was dismissed or lost, or if the budget ran out."""
        rewinds, furthest, since, best = 0, (False, -1), (0, 0.0), None
        rejected: list[Fault] = []
        while isinstance(outcome := await self._draft(outcome), Fault):
            self._failed, rewinds = True, rewinds + 1
            if isinstance(outcome.violation, Rejected):
                rejected.append(outcome)
            elif outcome.prefix.finish and outcome.violation.start in (0, outcome.prefix.characters):
                best = max(best or outcome, outcome, key=self._progress)  # A whole reply, with no part to cut.
            if (progress := self._progress(outcome)) > furthest and self._model.abilities.continues:
                furthest, since = progress, (rewinds, self._spent)
            is_hopeless = self._is_hopeless(outcome, rewinds, *since)
            ways = [] if is_hopeless else await self._ways_on(outcome, is_first=rewinds == 1)
            if self._model.exhausted:
                return best.prefix if best else self._lead
            if not ways:
                return best.prefix if best else self._dead_end(outcome, rejected)
            fault, (way, outcome) = outcome, await self._best_of(ways)
            if fault.is_owed and self._brief.avoids_repeats is not False:
                self._repeats.watch(way, is_past_its_end=fault.prefix.token.eos and way.size >= fault.prefix.size)
            if way is not fault.prefix:
                self._trace.rewind(fault.prefix, fault.reason, way)
        if self._model.exhausted and not outcome.finish:
            return best.prefix if best else self._lead
        return outcome

    async def _ways_on(self, fault: Fault, *, is_first: bool) -> list[Prefix]:
        prefix, start = fault.prefix, self._start
        if not self._can_continue(prefix):  # An ending is all that can be had without a request.
            if fault.constraint and fault.violation.reason and fault.reason not in self._reasons:
                self._reasons.append(fault.reason)
            ways = await self._pacer.ways(fault, floor=start.size, count=1, tried=()) if fault.is_owed else []
            return [way for way in ways if way.finish] or [start] * (self._floor is start)
        # The server's grammar was left out, as it might have harmed a good reply. This one is not good.
        withheld = (
            self._rules.hints(start, may_think=self._may_think).schema != self._rules.hints(start, failed=True).schema
        )
        if withheld and self._model.abilities.takes_schema and is_first and thoughts_in(prefix.opening) is None:
            return [start]
        return await self._rewinder.rewind(fault, self._floor.size, self._brief.tries)

    async def _best_of(self, ways: list[Prefix]) -> tuple[Prefix, Prefix | Fault]:
        """The way that the model goes on from most easily, and what it wrote there."""
        if len(ways) == 1:
            return ways[0], ways[0]
        probes = await gather(self._draft(way, way.length + TOKENS_OF_A_PROBE) for way in ways)
        return max(zip(ways, probes, strict=True), key=_promise)

    async def _draft(self, start: Prefix | Fault, until: int | None = None) -> Prefix | Fault:
        """Go on to the end or the first fault. Sentences are reviewed beside the draft, which does not wait."""
        if isinstance(start, Fault):
            return start
        until = min(self._brief.until, until or self._brief.until)
        if not self._rater:
            outcome = await self._write(start, until, None)
        else:
            async with contextlib.aclosing(StepChecks("sentence", self._rater.review, self._on_pass)) as reviews:
                outcome = await self._write(start, until, reviews)
                if isinstance(outcome, Prefix) and not outcome.step.ending:
                    reviews.see(outcome)
                outcome = await reviews.first_failure() or outcome
        if (added := (outcome.prefix if isinstance(outcome, Fault) else outcome).size - start.size) or not start.finish:
            self._spent += self._model.meter.budget.weigh(self._model.bill(start.size, 1, max(1, added)))
        return outcome

    async def _write(self, start: Prefix, until: int, reviews: StepChecks[Fault] | None) -> Prefix | Fault:
        """A stream that ends early is taken up again from its last token."""
        outcome: Prefix | Fault = start
        while isinstance(outcome, Prefix):
            prefix = outcome
            if prefix.finish and prefix.text in self._brief.taken:
                return Fault(prefix, Violation(0, reason="this text was found before"))
            if prefix.finish or prefix.length >= until or self._dismissed or self._model.exhausted:
                return (prefix.finish and self._rules.fault(prefix)) or prefix
            # A cache replays a stream to where it was hung up, and what follows a rejected sentence is not wanted.
            waits = prefix is start or self._model.abilities.samples
            if reviews and (not reviews.see(prefix) or (waits and await reviews.first_failure())):
                return prefix
            if prefix.size and not self._can_continue(prefix):
                self._has_thought |= self._model.meter.spent.reasoning_tokens > 0
                return Fault(
                    prefix, Violation(0, reason=_THOUGHT_TOO_LONG if self._has_thought else "the reply broke off")
                )
            if (outcome := await self._request(prefix, until, reviews)) is prefix and not self._model.exhausted:
                return self._lost(prefix)
        return outcome

    async def _request(self, prefix: Prefix, until: int, reviews: StepChecks[Fault] | None) -> Prefix | Fault:
        brief, start, pace = self._brief, prefix, self._pacer.pace_of(prefix)
        hints = self._rules.hints(prefix, failed=self._failed, may_think=self._may_think)
        earlier = self._drafts[prefix.digest, hints]
        self._drafts[prefix.digest, hints] += 1
        seed = derive_seed(brief.seed, prefix.digest, *[earlier] * bool(earlier))
        length = self._rules.room(prefix) - (self._rules.max_tokens - until)
        spare = self._rules.max_thinking_tokens * (self._model.abilities.chat_route and not prefix.size)
        length, spare = (length + spare, 0) if self._has_thought else (length, spare)  # One request must hold both.
        self._may_be_cut = bool(spare) and not self._model.abilities.continues
        listed = bool(self._rules.may_rewind or brief.listed or brief.taken or brief.avoids_repeats)
        has_a_word = pace is not None and pace.debt.place is Place.WORD and not self._rules.formats
        style = self._style(prefix, is_a_retry=earlier > 0, is_cool=has_a_word and length <= _LONGEST_COOL_DRAFT)
        breaks_loops = has_a_word if brief.avoids_repeats is None else brief.avoids_repeats
        if not reviews:
            self._advance_lead(prefix)
        how = replace(style.sampling(1, max(1, length), seed), thinking_tokens=spare)
        steps = self._model.stream(prefix, how, hints, listed=listed, row=brief.row, note=self._note())
        async with contextlib.aclosing(steps):
            async for step in steps:
                if not prefix.size and hints != Hints() and not self._may_think and _was_kept_from_thinking(step):
                    self._may_think = True
                    break
                outcome = self._rules.advance(prefix, step)
                if isinstance(outcome, Fault):
                    return outcome
                if pace and not outcome.finish and (behind := pace.fault(self._rules, outcome)):
                    return behind
                prefix = pace.way_on(self._rules, outcome) if pace else outcome
                prefix = self._repeats.way_on(out_of_a_loop(self._rules, prefix) if breaks_loops else prefix)
                self._has_thought |= bool(prefix.skipped) and not prefix.is_answering
                if prefix.finish or prefix is not outcome:
                    break
                if not reviews:
                    self._advance_lead(prefix)
                elif not reviews.see(prefix):
                    break
                if brief.keep_going and not await brief.keep_going(prefix):
                    self._dismissed = True
                    break
        is_hinted_wrongly = prefix is start and hints != self._rules.hints(
            start, failed=self._failed, may_think=self._may_think
        )
        return await self._request(start, until, reviews) if is_hinted_wrongly else prefix

    def _can_continue(self, prefix: Prefix) -> bool:
        abilities = self._model.abilities
        return abilities.continues and not (abilities.chat_route and is_thinking(prefix.opening))

    def _note(self) -> str:
        faults = "".join(f"\n- {reason}" for reason in self._reasons[-_REASONS_TOLD:])
        return faults and f"Earlier drafts of your reply had these faults. Avoid them, and do not mention them.{faults}"

    def _style(self, prefix: Prefix, *, is_a_retry: bool, is_cool: bool) -> Style:
        own = self._brief.style.temperature
        if self._repeats.has_repeated(prefix) or (is_a_retry and not own):
            return replace(self._brief.style, temperature=max(own, TEMPERATURE_FOR_ANOTHER_TEXT))
        return replace(self._brief.style, temperature=min(own, _TEMPERATURE_AFTER_A_WORD) if is_cool else own)

    def _lost(self, prefix: Prefix) -> Prefix | Fault:
        """No token came after `prefix`."""
        lost = self._model.lost
        if lost and prefix.size <= self._floor.size:
            if self._brief.on_lead:
                raise ProviderError(str(lost))
            return prefix
        if not lost and (ended := self._rules.end(prefix)).finish == "stop":
            return ended
        return Fault(prefix, Violation(prefix.characters, reason="the model offers nothing after it"))

    def _advance_lead(self, prefix: Prefix) -> None:
        floor = self._floor
        # After thoughts that the request had no room for, the answer may have to be asked for again.
        if self._brief.is_windowed and prefix.settled and not (self._may_be_cut and prefix.skipped):
            unsettled = prefix if prefix.settled == prefix.characters else prefix.token_at(prefix.settled)
            size = unsettled.size - (WINDOW + 1) * bool(self._rules.constraints)
            self._floor = prefix.ancestor(size) if size > floor.size else floor
        if self._floor is not floor or prefix.size >= self._lead.size:
            self._lead = prefix
            if self._brief.on_lead:
                self._brief.on_lead(prefix, self._floor)

    def _on_pass(self, sentence: Prefix) -> None:
        if not sentence.finish and sentence.size > self._floor.size:
            self._advance_lead(sentence)

    def _dead_end(self, fault: Fault, rejected: list[Fault]) -> Prefix:
        """What is clean or, where not even the first sentence would pass, the best try at that."""
        kept = self._clean_part(fault)
        tries = [(each.violation, each) for each in rejected if isinstance(each.violation, Rejected)]
        if tries and not kept.text.strip():
            violation, fault = max(tries, key=lambda pair: pair[0].score)
            kept = fault.prefix.but(head=fault.prefix.text[: violation.end], tail="")
        return kept.but(finish="dead_end", cause=fault.reason)

    def _clean_part(self, fault: Fault) -> Prefix:
        """The longest draft, less any part that was struck out."""
        first = fault.prefix.token_at(fault.violation.start)
        size = fault.prefix.size if fault.constraint is None and fault.prefix.piece else first.size - 1
        kept = fault.prefix.ancestor(max(size, self._floor.size))
        return kept if fork_of(self._lead, fault.prefix).size >= kept.size else self._clean_lead()

    def _clean_lead(self) -> Prefix:
        cut = self._rules.cut_short(self._lead, self._floor.characters)
        return cut if cut.text else self._lead

    def _progress(self, fault: Fault) -> tuple[bool, int]:
        is_placing = fault.is_owed and not fault.is_of_a_format
        if is_placing:
            return True, -sum(debt.count for debt in self._rules.debts(fault.prefix))
        return False, fault.violation.start

    def _is_hopeless(self, fault: Fault, rewinds: int, rewinds_before: int, spent_before: float) -> bool:
        probes = self._model.price(fault.prefix.size, TOKENS_OF_A_PROBE) * (self._brief.tries - 1) * fault.is_owed
        reply = self._model.price(self._start.size, self._rules.max_tokens) + probes
        most = _FRUITLESS_SENTENCES if isinstance(fault.violation, Rejected) else _FRUITLESS_REWINDS
        fruitless = rewinds - rewinds_before > most or self._spent - spent_before >= _FRUITLESS_REPLIES * reply
        return fruitless or rewinds > 2 * self._rules.max_tokens + _FRUITLESS_REWINDS


def _promise(probed: tuple[Prefix, Prefix | Fault]) -> float:
    _, outcome = probed
    draft = outcome.prefix if isinstance(outcome, Fault) else outcome
    return draft.logprob - TYPICAL_LOGPROB * draft.size


def _was_kept_from_thinking(first: Step) -> bool:
    """Some servers report the model's own top list beside the token that their grammar chose."""
    likeliest = next((token for token, _ in by_likelihood(first.top.logprobs if first.top else {})), first.token)
    return (
        likeliest.data != first.token.data
        and bool(likeliest.text.strip())
        and THINK.startswith(likeliest.text.strip()[:7])
    )
