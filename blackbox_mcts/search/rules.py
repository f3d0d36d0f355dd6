"""The rules by which a prefix grows and ends."""

import codecs
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from blackbox_mcts.constraints.base import Constraint, Wording
from blackbox_mcts.constraints.debt import Debt, Overdue
from blackbox_mcts.constraints.format import Format
from blackbox_mcts.constraints.per_sentence import Rejected
from blackbox_mcts.errors import blaming
from blackbox_mcts.provider import Hints, Step
from blackbox_mcts.result import FinishReason
from blackbox_mcts.scorer import Candidate, Scorer, Violation, violation_from
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.text.opening import answer_start, thoughts_in
from blackbox_mcts.text.sentences import SentenceLimit, whole_sentences
from blackbox_mcts.text.stops import first_stop, without_half_a_stop

_LONGEST_TAIL = 256
_CHECKPOINT_EVERY = 32  # Tokens.


@dataclass(frozen=True)
class Fault:
    """A prefix that no acceptable text starts with."""

    prefix: Prefix
    violation: Violation
    constraint: Scorer | None = None  # None where no rule is at fault, as with bytes that are no text.

    @property
    def is_owed(self) -> bool:
        is_at_the_end = bool(self.prefix.finish and self.constraint) and self.violation.start == self.prefix.characters
        return (is_at_the_end and not isinstance(self.violation, Rejected)) or isinstance(self.violation, Overdue)

    @property
    def is_of_a_format(self) -> bool:
        return isinstance(self.constraint, Format)

    @property
    def reason(self) -> str:
        if self.constraint is None:
            return self.violation.reason
        return f"{self.constraint.name}: {self.violation.reason or 'it is not met'}"


@dataclass(frozen=True, kw_only=True)
class Rules:
    prompt: str  # As scorers see it.
    conversation: str
    chat: bool
    owes_space: bool  # The prompt's trailing space was held back, so the first token must start with one.
    max_tokens: int
    max_thinking_tokens: int
    max_size: int  # What the model's context leaves for both.
    max_sentences: int | None
    stops: Sequence[str]
    constraints: Sequence[Constraint]
    reviews_sentences: bool = False  # Whether slower constraints check each sentence too.

    @property
    def may_rewind(self) -> bool:
        return bool(self.constraints) or self.reviews_sentences

    @functools.cached_property
    def formats(self) -> list[Format]:
        return [constraint for constraint in self.constraints if isinstance(constraint, Format)]

    @functools.cached_property
    def typed_format(self) -> Format | None:
        """The one that gives a text its value."""
        return next((each for each in self.formats if each.has_an_end), None)

    @functools.cached_property
    def _recase(self) -> Callable[[str], str] | None:
        return next((each.recase for each in self.constraints if each.recase), None)

    @functools.cached_property
    def _recased_stops(self) -> Sequence[str]:
        return list(map(self._recase or str, self.stops))

    def advance(
        self, prefix: Prefix, step: Step, *, guess: float = TYPICAL_LOGPROB, forced: bool = False
    ) -> Prefix | Fault:
        """`prefix` and one more token, checked. `guess` stands in for an unknown log-probability."""
        longer = self.append(prefix, step, guess=guess, forced=forced)
        if longer is None:
            lost = self._linked(prefix, step, guess, forced).but(piece="")
            return Fault(lost, Violation(prefix.characters, reason="the model wrote what is no text here"))
        if not self.constraints:
            return longer
        if step.ending:
            return self.fault(longer) or longer
        if not longer.finish and self._is_complete(longer):
            longer = longer.but(finish="stop")
        fault = self.fault(longer)
        ending = fault.constraint if fault else self.typed_format if longer.finish else None
        end = ending.end_of(self.candidate(longer)) if isinstance(ending, Format) else None
        if end is not None and end < longer.characters:
            longer = longer.but(head=longer.text[:end], tail="", finish="stop")
            fault = self.fault(longer)
        if fault or longer.finish or not longer.is_answering:
            return fault or longer
        each = tuple(max(0, constraint.settled(candidate)) for constraint, candidate in self._views(longer))
        return longer.but(settled=min(each), settled_for_each=each)

    def extend(
        self, prefix: Prefix, step: Step, *, guess: float = TYPICAL_LOGPROB, forced: bool = False
    ) -> Prefix | None:
        """`advance` for a search that goes a token at a time. None if the token is not worth a node."""
        longer = self.advance(prefix, step, guess=guess, forced=forced)
        if isinstance(longer, Fault):  # Running out of tokens is no fault of the last one.
            is_at_the_end = longer.violation.start == longer.prefix.characters
            return longer.prefix if longer.is_owed and is_at_the_end and longer.prefix.finish == "length" else None
        # After the last sentence's mark, only an end that meets the constraints is left.
        is_ending = self.constraints and self._end_of_sentences(longer.text + " A") is not None
        return None if is_ending and not self.are_met(longer) else longer

    def append(
        self, prefix: Prefix, step: Step, *, guess: float = TYPICAL_LOGPROB, forced: bool = False
    ) -> Prefix | None:
        """`advance` without the hard constraints. None if the token makes no text."""
        token = step.token
        data = prefix.half_character + token.data
        if self.owes_space and prefix.size == 0 and not token.eos:
            if not data.startswith(b" "):
                return None
            data = data[1:]
        try:
            piece, used = codecs.utf_8_decode(data, "strict", token.eos)
        except UnicodeDecodeError:
            return None
        longer = self._linked(prefix, step, guess, forced)
        if not prefix.is_answering:
            longer, piece = self._open(longer, piece)
        if self._recase and (recased := self._recase(piece)) != piece:
            longer, piece = longer.but(forced=True), recased
        text, finish = self._cut(longer.text + piece, len(piece))
        if token.eos:
            finish = step.ending.reason if step.ending else "eos"
        elif finish is None and self.room(longer) <= 0:
            finish = "length"
        head = longer.head if 0 <= len(text) - len(longer.head) < _LONGEST_TAIL else text
        return longer.but(
            piece=piece,
            head=head,
            tail=text[len(head) :],
            half_character=data[used:],
            settled=len(text) if longer.is_answering and not self.constraints else min(longer.settled, len(text)),
            finish=finish,
        )

    def room(self, prefix: Prefix) -> int:
        """The most tokens that may still come. Thoughts have an allowance of their own."""
        own = self.max_tokens - prefix.length
        if prefix.skipped and not prefix.is_answering:
            own = self.max_thinking_tokens + own - prefix.size if prefix.skipped < self.max_thinking_tokens else 0
        return min(own, self.max_size - prefix.size)

    def fault(self, prefix: Prefix) -> Fault | None:
        """The violation that starts first. What is owed is no fault until the text ends."""
        found = [Fault(prefix, v, each) for each, view in self._views(prefix) if (v := violation_from(each, view))]
        if ending := prefix.step.ending:  # A tool call owes nothing, and a refusal is not for us to rewind.
            found = [each for each in found if ending.tool_calls and isinstance(each.violation, Wording)]
        due = (fault for fault in found if prefix.finish or fault.violation.start < prefix.characters)
        return min(due, key=lambda fault: fault.violation.start, default=None)

    def are_met(self, prefix: Prefix) -> bool:
        """Whether the text would meet every hard constraint if it ended here."""
        return self.fault(prefix.but(finish="stop")) is None

    def candidate(self, prefix: Prefix) -> Candidate:
        """A finished text is checked from its start, whatever was settled on the way."""
        finished = prefix.finish is not None
        left, settled = (0, 0) if finished else (self.max_tokens - prefix.length, prefix.settled)
        return Candidate(
            prefix.text,
            prompt=self.prompt,
            conversation=self.conversation,
            chat=self.chat,
            finished=finished,
            tokens_left=left,
            settled=settled,
        )

    def suggestions(self, prefix: Prefix) -> list[str]:
        candidate, texts = self.candidate(prefix.but(finish=None)), list[str]()
        for constraint in self.constraints:
            with blaming(constraint):
                texts += constraint.suggest(candidate)
        if self.owes_space and prefix.size == 0:
            texts = [self.opening(prefix, text) for text in texts or [""]]
        return [text for text in dict.fromkeys(texts) if text]

    def debts(self, prefix: Prefix) -> list[Debt]:
        """What a text that ended here would owe, apart from a format. Of two rules for one thing, the stricter."""
        candidate, debts = self.candidate(prefix.but(finish=None)), list[Debt]()
        for constraint in self.constraints:
            with blaming(constraint):
                debts += () if isinstance(constraint, Format) else constraint.debts(candidate)
        by_count = sorted(debts, key=lambda debt: debt.count)
        return list({replace(debt, count=0): debt for debt in by_count}.values())

    def opening(self, prefix: Prefix, text: str) -> str:
        """`text` as the first token must spell it, where the prompt's last space was held back."""
        return " " + text.removeprefix(" ") if self.owes_space and prefix.size == 0 else text

    def hints(self, prefix: Prefix, *, failed: bool = False, may_think: bool = False) -> Hints:
        """A schema is left out after a prefix, because a server's grammar would start again there."""
        is_thinking = thoughts_in(prefix.opening) is not None or (may_think and not failed)
        if is_thinking and not prefix.is_answering:
            return Hints()
        hints, candidate = Hints(stops=tuple(self.stops)), self.candidate(prefix)
        for constraint in self.constraints:
            hints |= constraint.hints(candidate, failed=failed)
        return replace(hints, schema=None) if prefix.size or prefix.opening or self.owes_space else hints

    def end(self, prefix: Prefix) -> Prefix:
        """Finish a prefix that no token may follow."""
        return prefix.but(finish="stop" if self.constraints and self.are_met(prefix) else "dead_end")

    def cut_short(self, prefix: Prefix, keep: int) -> Prefix:
        """Finish a prefix that the budget stopped: at a sentence if it has one, but with `keep` characters at least."""
        text = prefix.text if self.formats else whole_sentences(prefix.text) or prefix.text
        while True:
            cut = prefix.but(head=prefix.text[: max(keep, len(text))], tail="", finish="budget")
            fault = self.fault(cut)  # A banned word may stand at the end, where it could still have grown.
            if fault is None or fault.violation.start >= len(text):
                return cut
            text = text[: fault.violation.start].rstrip()

    def released_text(self, prefix: Prefix) -> str:
        """The part of the text that no later token can cut off."""
        if prefix.finish or not prefix.is_answering:
            return prefix.text if prefix.finish else ""
        released = without_half_a_stop(prefix.text, self._recased_stops)
        return released.rstrip() if self.max_sentences else released

    def _views(self, prefix: Prefix) -> Iterator[tuple[Constraint, Candidate]]:
        """Each constraint reads on from what it has settled itself, whatever another still holds back."""
        candidate = self.candidate(prefix)
        for constraint, own in zip_longest(self.constraints, () if prefix.finish else prefix.settled_for_each):
            is_further = own and candidate.settled < own <= prefix.characters
            yield constraint, replace(candidate, settled=own) if is_further else candidate

    def _linked(self, prefix: Prefix, step: Step, guess: float, forced: bool) -> Prefix:
        """`prefix` with one more token, and the same text."""
        return prefix.but(
            parent=prefix,
            step=step,
            forced=forced,
            size=prefix.size + 1,
            checkpoint=prefix.checkpoint if prefix.size % _CHECKPOINT_EVERY else prefix.tokens,
            logprob=prefix.logprob + (guess if step.logprob is None else step.logprob),
            logprob_is_exact=prefix.logprob_is_exact and step.logprob is not None,
            digest=hashlib.blake2b(prefix.digest + repr(step.token).encode(), digest_size=12).digest(),
        )

    def _open(self, prefix: Prefix, piece: str) -> tuple[Prefix, str]:
        """Share `piece` out between the opening and the answer."""
        reply = prefix.opening + piece
        unwrap = bool(self.formats) and all(each.unwraps for each in self.formats)
        start = answer_start(reply, unwrap=unwrap, finished=prefix.token.eos)
        if start:
            opened = prefix.but(opening=reply[:start], is_answering=True, skipped=prefix.size - 1, head="", tail="")
            return opened, reply[start:]
        if start == 0:
            return prefix.but(opening="", is_answering=True), reply[prefix.characters :]
        if thoughts_in(reply) is not None:
            return prefix.but(opening=reply, skipped=prefix.size, head="", tail=""), ""
        # It may yet become an opening. Until then it counts as text, except where a format would reject it.
        return prefix.but(opening=reply), "" if self.formats and (unwrap or "<" in reply) else piece

    def _is_complete(self, prefix: Prefix) -> bool:
        candidate = self.candidate(prefix)
        for constraint in self.constraints if prefix.text else ():
            with blaming(constraint):
                if constraint.is_complete(candidate):
                    return True
        return False

    def _cut(self, text: str, added: int) -> tuple[str, FinishReason | None]:
        ends = [
            end
            for end in (first_stop(text, self._recased_stops, added), self._end_of_sentences(text))
            if end is not None
        ]
        return (text[: min(ends)], "stop") if ends else (text, None)

    def _end_of_sentences(self, text: str) -> int | None:
        return self._sentence_limit.end_in(text) if self._sentence_limit else None

    @functools.cached_property
    def _sentence_limit(self) -> SentenceLimit | None:
        return (
            SentenceLimit(self.max_sentences, before="" if self.chat else self.prompt) if self.max_sentences else None
        )
