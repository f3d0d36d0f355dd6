"""Draft, check, repair: one text, from a prefix to its end."""

import contextlib
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace

from blackbox_mcts.errors import ProviderError
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.forcing import or_the_end
from blackbox_mcts.search.model import TEMPERATURE_FOR_ANOTHER_TEXT, Model, Style
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix, fork_of
from blackbox_mcts.search.repair.patience import Patience
from blackbox_mcts.search.repair.placing import outstanding
from blackbox_mcts.search.repair.repairer import Repairer
from blackbox_mcts.search.repetition import RepeatGuard, out_of_a_loop
from blackbox_mcts.search.slow_checks import SlowChecks
from blackbox_mcts.search.step_checks import StepChecks
from blackbox_mcts.search.trace import Trace
from blackbox_mcts.search.writer import Writer
from blackbox_mcts.violation import Ask, Block, Insert, Place, Redact, Redraft, Replace, Rewind, Violation

WINDOW = 12  # Tokens before a violation that a ban may still take back. Streaming holds them.
TOKENS_OF_A_PROBE = 6  # Their likelihood says whether a word fitted before them.
RETRIES = 5

_TOKENS_FOR_PROBES = 880  # For all the missing words of a text, which count as four at least.
_FEWEST_PROBES = 6

# After a word that it did not choose, a model is less sure, and strays more. So it is cooled, unless the rest of the
# text is long enough to begin repeating itself.
_TEMPERATURE_AFTER_A_WORD = 0.3
_LONGEST_COOL_DRAFT = 32  # Tokens.


@dataclass(frozen=True, kw_only=True)
class DraftOptions:
    style: Style
    seed: int
    until: int  # Tokens of the answer.
    row: int = 0  # Among several from the same prefix and seed.
    places: int = 1  # To try for something that is missing.
    retries: int = RETRIES  # Further requests for a fault that does not go away.
    taken: Collection[str] = ()  # Texts that are not wanted again.
    keep_going: Callable[[Prefix], Awaitable[bool]] | None = None  # Asked after each token.
    on_lead: Callable[[Prefix, Prefix], None] | None = None  # The longest clean draft, and its part that is final.
    commits: bool = False  # Whether parts of the draft become final as it goes.
    listed: bool = False  # Keep top lists even where no rewind needs them.
    avoids_repeats: bool | None = None  # None: only once something has been inserted.


class Drafter:
    def __init__(
        self, model: Model, checks: Checks, slow: SlowChecks | None, trace: Trace, start: Prefix, options: DraftOptions
    ) -> None:
        """`start` is never taken back. Without `slow`, only the cheap constraints have their say."""
        self._model, self._checks, self._slow, self._trace, self._options = model, checks, slow, trace, options
        self._writer = Writer(model, checks, seed=options.seed, row=options.row)
        seed = derive_seed(options.seed, start.digest, options.row)
        self._repairer = Repairer(model, checks, self._writer, start, options.style, seed)
        self._patience = Patience(options.retries, checks.builder.max_tokens, continues=model.abilities.continues)
        self._repeats = RepeatGuard(checks)
        self._start = self._floor = self._lead = start
        self._is_dismissed = self._awaits_a_redaction = False
        self._spent = 0.0  # As planned, not as metered: a cache or a retry must not change the text.

    async def run(self, outcome: Prefix | Fault) -> Prefix:
        """The text. It is unfinished if it reached `until`, was dismissed or lost, or if the budget ran out."""
        faults: list[Fault] = []
        while isinstance(outcome := await self._draft(outcome), Fault):
            faults.append(fault := outcome)
            is_hopeless = self._model.exhausted or self._is_hopeless(fault)
            ways = [] if is_hopeless else await self._repairer.ways_on(fault, self._floor, self._places(fault))
            if not ways or self._model.exhausted:
                return self._best_of(faults)
            way, outcome = await self._likeliest(ways)
            if isinstance(fault.repair, Insert) and self._options.avoids_repeats is not False:
                self._repeats.watch(way, is_past_its_end=fault.prefix.token.eos and way.size >= fault.prefix.size)
            if way.digest != fault.prefix.digest:
                self._trace.rewind(fault.prefix, fault.reason, way)
        return self._best_of(faults) if self._model.exhausted and not outcome.finish else outcome

    async def _likeliest(self, ways: list[Prefix]) -> tuple[Prefix, Prefix | Fault]:
        """The way that the model goes on from most easily, and what it wrote there."""
        if len(ways) == 1:
            return ways[0], ways[0]
        probes = await gather(self._draft(way, way.length + TOKENS_OF_A_PROBE) for way in ways)
        return max(zip(ways, probes, strict=True), key=lambda pair: _ease(_draft_of(pair[1])))

    async def _draft(self, start: Prefix | Fault, until: int | None = None) -> Prefix | Fault:
        """Go on to the end or the first fault."""
        if isinstance(start, Fault):
            return start
        outcome = await self._reviewed(start, min(self._options.until, until or self._options.until))
        if (added := _draft_of(outcome).size - start.size) or not start.finish:
            self._spent += self._model.meter.budget.weigh(self._model.bill(start.size, 1, max(1, added)))
        if self._model.rewind_rate:
            self._model.rewind_rate.count(max(0, added), rewinds=isinstance(outcome, Fault))
        return outcome

    async def _reviewed(self, start: Prefix, until: int) -> Prefix | Fault:
        """Slow checks run beside the draft, which does not wait for them."""
        if not (slow := self._slow):
            return await self._write(start, until, None)

        async def check(prefix: Prefix, first: int, last: int) -> Fault | None:
            fault = await slow.fault_in_step(prefix, first, last)
            self._awaits_a_redaction |= bool(fault and isinstance(fault.repair, Redact))
            return None if fault is None or isinstance(fault.repair, Redact) else fault  # That waits for the end.

        self._awaits_a_redaction = False
        steps = StepChecks(slow.step or "reply", check, self._on_pass, in_turn=slow.is_cached)
        async with contextlib.aclosing(steps):
            outcome = await self._write(start, until, steps if slow.step else None)
            if slow.step and isinstance(outcome, Prefix) and not outcome.step.ending:
                steps.see(outcome)
            outcome = await steps.first_failure() or outcome
        while isinstance(outcome, Prefix) and outcome.finish and (fault := await slow.first_fault(outcome)):
            edited = self._checks.edit(fault)
            outcome = edited if isinstance(edited, Fault) else self._checks.examine(edited)
        return outcome

    async def _write(self, start: Prefix, until: int, steps: StepChecks[Fault] | None) -> Prefix | Fault:
        """A stream that ends early is taken up again from its last token."""
        outcome = self._checks.examine(start) if start.finish or start.edits else start
        while isinstance(prefix := outcome, Prefix):
            if prefix.finish and prefix.text in self._options.taken:
                return Fault(prefix, Violation(0, reason="this text was found before"))
            if prefix.finish or prefix.length >= until or self._is_dismissed or self._model.exhausted:
                return prefix
            # A cache replays a stream to where it was hung up, and what follows a rejected sentence is not wanted.
            waits = prefix is start or self._model.abilities.samples
            if steps and (not steps.see(prefix) or (waits and await steps.first_failure())):
                return prefix
            if prefix.size and not self._writer.can_continue(prefix):
                return Fault(prefix, Violation(0, reason=self._writer.why_it_broke_off()))
            if (outcome := await self._request(prefix, until, steps)) is prefix and not self._model.exhausted:
                return self._lost(prefix)
            if isinstance(outcome, Prefix) and outcome.finish:
                outcome = self._checks.examine(outcome)
        return outcome

    async def _request(self, prefix: Prefix, until: int, steps: StepChecks[Fault] | None) -> Prefix | Fault:
        checks, options, schedule = self._checks, self._options, self._repairer.inserter.schedule_of(prefix)
        length = checks.builder.room(prefix) - (checks.builder.max_tokens - until)
        listed = bool(checks.may_rewind or options.listed or options.taken or options.avoids_repeats)
        has_a_word = schedule is not None and schedule.missing.place is Place.WORD and not checks.builder.formats
        style = self._style(prefix, is_cool=has_a_word and length <= _LONGEST_COOL_DRAFT)
        breaks_loops = has_a_word if options.avoids_repeats is None else options.avoids_repeats
        if not steps:
            self._advance_lead(prefix)
        unlisted = self._writer.unlisted_steps(prefix, length, style) if self._may_go_unlisted else None
        wishes = self._repeats.wishes(prefix)
        stream = unlisted or self._writer.steps(prefix, length, style, wishes, listed=listed)
        async with contextlib.aclosing(stream) as tokens:
            async for token in tokens:
                outcome = checks.advance(prefix, or_the_end(checks, prefix, token) if wishes.goes_on else token)
                if unlisted and unlisted.lacks_lists_for(prefix, outcome):
                    outcome = checks.advance(*await unlisted.fill_in(prefix, self._floor))
                if isinstance(outcome, Fault):
                    return outcome
                if schedule and not outcome.finish and (behind := schedule.fault(checks, outcome)):
                    return behind
                prefix = schedule.way_on(checks, outcome) if schedule else outcome
                prefix = self._repeats.way_on(out_of_a_loop(checks, prefix) if breaks_loops else prefix)
                self._writer.note_thoughts(prefix)
                if prefix.finish or prefix is not outcome:
                    break
                if not steps:
                    self._advance_lead(prefix)
                elif not prefix.is_held and not steps.see(prefix):
                    break
                if options.keep_going and not await options.keep_going(prefix):
                    self._is_dismissed = True
                    break
        return prefix

    @property
    def _may_go_unlisted(self) -> bool:
        """Only where a repair is all that reads the lists, and a floor keeps it from going far back."""
        options = self._options
        reads_lists = options.listed or options.taken or options.avoids_repeats or self._repeats.is_watching
        return options.commits and not reads_lists

    def _places(self, fault: Fault) -> int:
        """To try for something that is missing. Each probe sends the draft again, and a few would tell little."""
        if not isinstance(fault.repair, Insert):
            return 1
        share = _TOKENS_FOR_PROBES / max(4, outstanding(self._checks.missing(fault.prefix)))
        affordable = int(share // self._model.price(fault.prefix.size, TOKENS_OF_A_PROBE))
        return min(affordable, self._options.places) if affordable >= _FEWEST_PROBES else 1

    def _style(self, prefix: Prefix, *, is_cool: bool) -> Style:
        style = self._options.style
        if self._repeats.has_repeated(prefix):
            return replace(style, temperature=max(style.temperature, TEMPERATURE_FOR_ANOTHER_TEXT))
        return replace(style, temperature=min(style.temperature, _TEMPERATURE_AFTER_A_WORD)) if is_cool else style

    def _lost(self, prefix: Prefix) -> Prefix | Fault:
        """No token came after `prefix`."""
        lost = self._model.lost
        if lost and prefix.size <= self._floor.size:
            if self._options.on_lead:
                raise ProviderError(str(lost))
            return prefix
        if not lost and (ended := self._checks.end(prefix)).finish == "stop":
            return ended
        return Fault(prefix, Violation(prefix.characters, reason="the model offers nothing after it"))

    def _advance_lead(self, prefix: Prefix) -> None:
        floor, waits_for_the_end = self._floor, self._slow and self._slow.waits_for_the_end
        may_commit = self._options.commits and not waits_for_the_end and not prefix.size_of_calls
        if may_commit and prefix.settled and not self._writer.may_be_asked_again(prefix):
            is_settled = prefix.settled == prefix.characters
            unsettled = prefix if is_settled else prefix.token_at(prefix.settled)
            size = unsettled.size - (WINDOW + 1 if self._checks.may_rewind_words else not is_settled)
            self._floor = prefix.ancestor(size) if size > floor.size else floor
        if self._floor is not floor or prefix.size >= self._lead.size:
            self._lead = prefix.ancestor(self._floor.size) if prefix.is_held else prefix
            if self._options.on_lead:
                self._options.on_lead(self._lead, self._floor)

    def _on_pass(self, sentence: Prefix) -> None:
        if not sentence.finish and sentence.size > self._floor.size and not self._awaits_a_redaction:
            self._advance_lead(sentence)

    def _is_hopeless(self, fault: Fault) -> bool:
        reply = self._model.price(self._start.size, self._checks.builder.max_tokens)
        missing = 0
        if isinstance(fault.repair, Insert):
            reply += self._model.price(fault.prefix.size, TOKENS_OF_A_PROBE) * (self._places(fault) - 1)
            missing = sum(part.count for part in self._checks.missing(fault.prefix))
        return self._patience.is_used_up(fault, missing=missing, spent=self._spent, reply=reply)

    def _best_of(self, faults: list[Fault]) -> Prefix:
        """What to return when nothing passes: a whole reply if one is safe to show, and otherwise what is clean."""
        whole = [fault for fault in faults if _is_a_whole_reply(fault)]
        if whole and (self._model.exhausted or not faults[-1].is_guarded or not self._floor.length):
            best = min(whole, key=lambda fault: sum(part.count for part in self._checks.missing(fault.prefix)))
            if (clean := self._checks.cleaned(best.prefix, self._floor.characters)).text == best.prefix.text:
                return clean
        if self._model.exhausted:
            return self._lead
        fault = faults[-1]
        struck = fault.prefix.struck
        if fault.constraint and fault.text:
            struck = (*struck, fault.record("block"))
        return self._dead_end(fault, faults).but(
            finish="dead_end", cause=fault.reason, failed=fault.constraint, struck=struck
        )

    def _dead_end(self, fault: Fault, faults: list[Fault]) -> Prefix:
        """What is clean or, where not even the first sentence would pass, the best try at that."""
        is_a_value = fault.constraint and fault.constraint.format and isinstance(fault.repair, Replace | Redraft)
        kept = fault.prefix if is_a_value else self._clean_part(fault)
        sentences = [failed for failed in faults if failed.sentence and not failed.is_guarded]
        if sentences and not kept.text.strip():
            best = max(sentences, key=lambda failed: failed.score or 0)
            assert best.sentence
            kept = best.prefix.but(head=best.prefix.text[: best.sentence[1]], tail="")
        return self._checks.cleaned(kept.but(finish="dead_end"), self._floor.characters)

    def _clean_part(self, fault: Fault) -> Prefix:
        """The longest draft, less any part that was struck out."""
        prefix = fault.prefix
        first = prefix.token_at(fault.sentence[0] if fault.sentence else fault.start)
        size = prefix.size if fault.constraint is None and prefix.piece else first.size - 1
        kept = prefix.ancestor(max(size, self._floor.size))
        # The lead has passed the cheap checks, but not those that wait for the end.
        is_unchecked = self._slow and self._slow.waits_for_the_end
        if is_unchecked or isinstance(fault.repair, Block) or fork_of(self._lead, prefix).size >= kept.size:
            return kept
        cut = self._checks.cut_short(self._lead, self._floor.characters)
        return cut if cut.text else self._lead


def _is_a_whole_reply(fault: Fault) -> bool:
    """One that has no part to cut, and nothing that must be withheld."""
    if not fault.prefix.finish or fault.is_guarded or fault.sentence:
        return False
    names_no_part = fault.start in (0, fault.prefix.characters) and isinstance(fault.repair, Insert | Rewind)
    return names_no_part or isinstance(fault.repair, Redraft | Ask | Replace)


def _draft_of(outcome: Prefix | Fault) -> Prefix:
    return outcome.prefix if isinstance(outcome, Fault) else outcome


def _ease(draft: Prefix) -> float:
    return draft.logprob - TYPICAL_LOGPROB * draft.size
