"""Checks each new token against the cheap constraints, and makes the edits that need no request."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from blackbox_mcts.constraint import Constraint, repair_under
from blackbox_mcts.errors import blaming
from blackbox_mcts.provider import Hints, Step
from blackbox_mcts.scorer import Candidate, step_of, violation_from
from blackbox_mcts.search.builder import PrefixBuilder
from blackbox_mcts.search.edits import value
from blackbox_mcts.search.edits.choice import fault_for
from blackbox_mcts.search.edits.edit import edited, overlaps_an_edit
from blackbox_mcts.search.edits.meaning import is_meant
from blackbox_mcts.search.edits.redact import redacted, respelling_in
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.text.messages import texts_in_a_call
from blackbox_mcts.text.sentences import whole_sentences
from blackbox_mcts.violation import Ask, Block, Correct, Missing, Place, Redact, Redraft, Replace, Rewind, Violation

# In characters.
_PAST_A_REDACTION = 24  # A check that settles nothing has had its chance to extend the violation by then.
_LONGEST_VALUE = 400
_PAST_A_WRONG_VALUE = 400  # A reply that cannot be mended is read on so far, so that the user gets it whole.

_UNSURE = 0.01  # A value's probability.
_CORRECTIONS = 12  # In one draft, since each may bring another fault to light.


class Checks:
    """For one generation."""

    def __init__(self, builder: PrefixBuilder, constraints: Sequence[Constraint], *, continues: bool) -> None:
        self.builder, self.constraints = builder, constraints
        self.released = 0  # The characters that have been streamed, which no edit can reach.
        self._cheap = [constraint for constraint in constraints if not step_of(constraint)]
        self._continues = continues

    @functools.cached_property
    def may_rewind(self) -> bool:
        return any(constraint.on_fail not in ("redact", "block") for constraint in self.constraints)

    @functools.cached_property
    def may_rewind_words(self) -> bool:
        """Whether a rewind may take back some tokens before its violation too."""
        return any(constraint.on_fail not in ("redact", "block") for constraint in self._cheap)

    @functools.cached_property
    def only_guard(self) -> bool:
        """Whether every constraint just strikes out words as they come, so that a repair stays near the text's end."""
        guards = [rule for rule in self._cheap if _tells_what_is_settled(rule) and not rule.format]
        return 0 < len(guards) == len(self.constraints) and not self.builder.offers_tools

    @functools.cached_property
    def typed_format(self) -> Constraint | None:
        return next((rule for rule in self.constraints if rule.format and rule.format.has_a_value), None)

    def advance(
        self, prefix: Prefix, step: Step, *, guess: float = TYPICAL_LOGPROB, forced: bool = False
    ) -> Prefix | Fault:
        """`prefix` and one more token, checked. `guess` stands in for an unknown log-probability."""
        longer = self.builder.append(prefix, step, guess=guess, forced=forced)
        if longer is None:
            lost = self.builder.linked(prefix, step, guess, forced).but(piece="")
            return Fault(lost, Violation(prefix.characters, reason="the model wrote what is no text here"))
        return self.examine(longer)

    def extend(
        self, prefix: Prefix, step: Step, *, guess: float = TYPICAL_LOGPROB, forced: bool = False
    ) -> Prefix | None:
        """`advance` for a search that goes a token at a time. None if the token is not worth a node."""
        longer = self.advance(prefix, step, guess=guess, forced=forced)
        if isinstance(longer, Fault):  # Running out of tokens is no fault of the last one.
            return longer.prefix if longer.is_at_the_end and longer.prefix.finish == "length" else None
        # After the last sentence's mark, only an end that meets the constraints is left.
        is_ending = self._cheap and self.builder.has_its_last_sentence(longer.text)
        return None if is_ending and not self.are_met(longer) else longer

    def examine(self, prefix: Prefix) -> Prefix | Fault:
        """`prefix` with any edits that are due, or its first fault that needs another draft."""
        while True:
            if prefix.finish in (None, "length") and self._is_complete(prefix):
                prefix = prefix.but(finish="stop")
            faults, secrets_settled = self._faults(prefix)
            due = self._first_due(faults, secrets_settled)
            if trimmed := self._trimmed(prefix, due):
                prefix = trimmed
            elif due is None:
                return self._with_settled(prefix, faults, secrets_settled)
            elif isinstance(outcome := self.edit(due), Fault):
                return outcome
            else:
                prefix = outcome

    def edit(self, fault: Fault) -> Prefix | Fault:
        """The draft with the fault edited away, or else the fault."""
        match fault.repair:
            case Redact() if overlaps_an_edit(fault) or fault.start < self.released:
                return replace(fault, repair=Block())
            case Redact(label=label):
                return redacted(fault, (self.builder.recase or str)(label))
            case Replace() | Rewind(in_place=True) if overlaps_an_edit(fault):
                return replace(fault, repair=Block())
            case Replace() if fault.violation.end is None:
                return replace(fault, repair=Rewind(in_place=True))
            case Replace():
                return self._with_another_value(fault, fault.repair) or fault
            case Correct(start, end, text) if self.released <= start < end and _corrections_in(fault) < _CORRECTIONS:
                return edited(replace(fault, violation=replace(fault.violation, start=start, end=end)), text, "replace")
            case Correct():
                return replace(fault, repair=Redraft())
        return fault

    def fault(self, prefix: Prefix) -> Fault | None:
        """The violation that starts first, even if an edit would mend it."""
        return next(iter(self._faults(prefix)[0]), None)

    def redacts_on_a_guess(self, prefix: Prefix, step: Step) -> bool:
        """Whether words that end with `step` count as meant only because their probability is unknown."""
        longer = self.builder.append(prefix, step)
        return any(
            fault.constraint
            and repair_under(fault.constraint.on_fail, fault.violation.repair) != fault.repair
            and not is_meant(fault, self.builder.conversation, probability=0.0)
            for fault in (self._faults(longer)[0] if longer else ())
        )

    def ended(self, prefix: Prefix) -> Prefix | Fault:
        """What `prefix` would come to if it ended here."""
        return self.examine(prefix.but(finish="stop"))

    def are_met(self, prefix: Prefix) -> bool:
        ended = self.ended(prefix)
        return isinstance(ended, Prefix) and (ended.characters == prefix.characters or ended.edits != prefix.edits)

    def end(self, prefix: Prefix) -> Prefix:
        """Finish a prefix that no token may follow."""
        ended = self.ended(prefix)
        return ended if self._cheap and isinstance(ended, Prefix) else prefix.but(finish="dead_end")

    def cut_short(self, prefix: Prefix, keep: int) -> Prefix:
        """Finish a prefix that the budget stopped: at a sentence if it has one, but with `keep` characters at least."""
        text = prefix.text if self.builder.formats else whole_sentences(prefix.text) or prefix.text
        return self.cleaned(prefix.but(head=prefix.text[: max(keep, len(text))], tail="", finish="budget"), keep)

    def cleaned(self, finished: Prefix, keep: int) -> Prefix:
        """Without guarded text, such as a banned word at the end, which could still have grown into another."""
        while fault := next((fault for fault in self._faults(finished)[0] if fault.is_guarded), None):
            if isinstance(outcome := self.edit(fault), Prefix):
                finished = outcome
                continue
            size = max(keep, len(finished.text[: fault.start].rstrip()))
            if size >= finished.characters:
                break
            finished = finished.but(head=finished.text[:size], tail="")
        return finished

    def guarded_in(self, text: str, reply: Prefix) -> list[Fault]:
        """For a text that goes out beside `reply`, such as its thoughts. Letter case is only asked of the reply."""
        faults, _ = self._faults(Prefix(head=text, is_answering=True, finish="stop", secrets=reply.secrets))
        return [fault for fault in faults if fault.is_guarded and not (fault.constraint and fault.constraint.recase)]

    def suggestions(self, prefix: Prefix) -> list[str]:
        candidate, texts = self.builder.candidate(prefix.but(finish=None)), list[str]()
        for constraint in self.constraints:
            with blaming(constraint):
                texts += constraint.suggest(candidate)
        if self.builder.needs_a_space and prefix.size == 0:
            texts = [self.builder.opening(prefix, text) for text in texts or [""]]
        return [text for text in dict.fromkeys(texts) if text]

    def missing(self, prefix: Prefix) -> list[Missing]:
        """What a text that ended here would lack, apart from a format. Of two rules for one thing, the stricter."""
        candidate, missing = self.builder.candidate(prefix.but(finish=None)), list[Missing]()
        for constraint in self.constraints:
            with blaming(constraint):
                missing += () if constraint.format else constraint.missing(candidate)
        by_count = sorted(missing, key=lambda part: part.count)
        return list({replace(part, count=0): part for part in by_count}.values())

    def is_too_short(self, prefix: Prefix) -> bool:
        return any(part.place is Place.MORE for part in self.missing(prefix))

    def hints(self, prefix: Prefix, *, is_a_retry: bool) -> Hints:
        """A schema is left out after a prefix, because a server's grammar would start again there."""
        if self.builder.reads_calls:  # Rules on the text would bind the calls too.
            return Hints()
        hints = Hints(stops=tuple(self.builder.stops))
        candidate = replace(self.builder.candidate(prefix), is_a_retry=is_a_retry)
        for constraint in self._cheap:
            with blaming(constraint):
                hints |= constraint.hints(candidate)
        has_begun = prefix.size or prefix.opening or self.builder.needs_a_space
        return replace(hints, schema=None) if has_begun else hints

    def _faults(self, prefix: Prefix) -> tuple[list[Fault], int]:
        """Each constraint's first, in the order of the text, and how far the text is settled as to its secrets."""
        found = [(rule, view, violation_from(rule, view)) for rule, view in self._views(prefix)]
        respelling, secrets_settled = respelling_in(prefix) if prefix.secrets else (None, prefix.characters)
        if respelling:
            found.append((respelling[0], self.builder.candidate(prefix), respelling[1]))
        faults = [
            fault_for(violation, constraint, prefix, view, self.builder.conversation)
            for constraint, view, violation in found
            if violation and (prefix.finish or violation.start < prefix.characters)  # It may yet get what it lacks.
        ]
        if ending := prefix.step.ending:  # A tool call or a refusal need not have the form of an answer.
            faults = [fault for fault in faults if fault.is_guarded]
            faults += self._faults_in_calls(prefix) if ending.tool_calls else ()
        return sorted(faults, key=lambda fault: fault.start), secrets_settled

    def _faults_in_calls(self, prefix: Prefix) -> Iterator[Fault]:
        """Guarded text in a call's arguments is never redacted: the tool would act on what was left."""
        assert prefix.step.ending
        for call in prefix.step.ending.tool_calls:
            for fault in self.guarded_in("\n".join(texts_in_a_call(call)), prefix)[:1]:
                repair = Block() if isinstance(fault.repair, Redact | Block) else Ask()
                violation = Violation(prefix.characters, reason=f"in a tool call, {fault.violation.reason}")
                yield Fault(prefix, violation, fault.constraint, repair, is_guarded=True)

    def _first_due(self, faults: list[Fault], secrets_settled: int) -> Fault | None:
        """No edit may hide guarded text from another constraint: that goes first, and overlaps are redacted whole."""
        guarded = [fault for fault in faults if fault.is_guarded]
        if guarded:
            faults = [_widened(fault, guarded) for fault in faults if not isinstance(fault.repair, Replace)]
        return next((fault for fault in faults if not self._must_wait(fault, secrets_settled)), None)

    def _must_wait(self, fault: Fault, secrets_settled: int) -> bool:
        """Whether more text is needed to repair it."""
        prefix = fault.prefix
        if prefix.finish:
            return False
        if self.builder.offers_tools and not fault.is_guarded:
            return True  # A call may follow, and then the text's form does not matter.
        past = prefix.characters - fault.end
        match fault.repair:
            case Redact():
                return not past or self._may_grow(fault, secrets_settled)
            case Replace() if fault.violation.end is None:
                return self._may_be_meant(fault) and prefix.characters - fault.start < _LONGEST_VALUE
            case Replace() if past < _PAST_A_WRONG_VALUE and not overlaps_an_edit(fault):
                is_mendable = self._with_another_value(fault, fault.repair) or self._has_others(fault)
                return self._may_be_meant(fault) and not is_mendable
        return False

    def _may_grow(self, fault: Fault, secrets_settled: int) -> bool:
        """Whether a match of any constraint that is still being written may take in the struck text."""
        past = fault.prefix.characters - fault.end
        settling = [(rule, view) for rule, view in self._views(fault.prefix) if _tells_what_is_settled(rule)]
        settled = min((secrets_settled, *(self._settled(rule, view) for rule, view in settling)))
        if settled <= fault.start:
            return past < _LONGEST_VALUE
        return (
            past < _PAST_A_REDACTION
            and fault.constraint in self._cheap
            and not _tells_what_is_settled(fault.constraint)
        )

    def _may_be_meant(self, fault: Fault) -> bool:
        """False where a model that only continues a text takes no notice of the format."""
        return self.builder.chat or fault.probability is None or fault.probability >= _UNSURE

    def _with_another_value(self, fault: Fault, repair: Replace) -> Prefix | None:
        """The same value in a legal form or, unless the model offered another that is worth a request, none at all."""
        same = value.in_a_legal_form(fault, repair, self.builder)
        return same or (None if self._has_others(fault) else value.emptied(fault, repair, self.builder))

    def _has_others(self, fault: Fault) -> bool:
        return self._continues and bool(value.likely_others(fault, self.builder))

    def _trimmed(self, prefix: Prefix, fault: Fault | None) -> Prefix | None:
        """The answer alone, where the model went on past the end of its format."""
        format = fault.constraint if fault else self.typed_format if prefix.finish else None
        if format is None or prefix.step.ending:
            return None
        with blaming(format):
            end = format.end_of(self.builder.candidate(prefix))
        if end is None or end >= prefix.characters:
            return None
        return prefix.but(head=prefix.text[:end], tail="", finish="stop")

    def _with_settled(self, prefix: Prefix, waiting: list[Fault], secrets_settled: int) -> Prefix:
        if prefix.finish or not prefix.is_answering:
            return prefix
        held = min((fault.start for fault in waiting), default=prefix.characters)
        for_each = tuple(min(held, self._settled(constraint, view)) for constraint, view in self._views(prefix))
        secrets_settled = min(held, secrets_settled)
        return prefix.but(
            settled=min((secrets_settled, *for_each)),
            settled_for_each=for_each,
            secrets_settled=secrets_settled,
            is_held=bool(waiting),
        )

    def _settled(self, constraint: Constraint, candidate: Candidate) -> int:
        with blaming(constraint):
            return max(0, constraint.settled(candidate))

    def _views(self, prefix: Prefix) -> Iterator[tuple[Constraint, Candidate]]:
        """Each constraint reads on from what it has settled itself, whatever another still holds back."""
        if not self._cheap:
            return
        candidate = self.builder.candidate(prefix)
        for constraint, settled in zip_longest(self._cheap, () if prefix.finish else prefix.settled_for_each):
            is_further = settled and candidate.settled < settled <= prefix.characters
            yield constraint, replace(candidate, settled=settled) if is_further else candidate

    def _is_complete(self, prefix: Prefix) -> bool:
        if not self._cheap or not prefix.text or self.builder.offers_tools:
            return False
        candidate = self.builder.candidate(prefix.but(finish=None) if prefix.finish else prefix)
        for constraint in self._cheap:
            with blaming(constraint):
                if constraint.is_complete(candidate):
                    return True
        return False


def _corrections_in(fault: Fault) -> int:
    return sum(edit.record.repair == "replace" for edit in fault.prefix.edits)


def _tells_what_is_settled(constraint: Constraint) -> bool:
    return type(constraint).settled is not Constraint.settled


def _widened(fault: Fault, guarded: list[Fault]) -> Fault:
    if not isinstance(fault.repair, Redact):
        return fault
    overlapping = (other for other in guarded if other.violation.end and fault.start <= other.start < fault.end)
    end = max((fault.end, *(other.end for other in overlapping)))
    return replace(fault, violation=replace(fault.violation, end=end))
