"""How a prefix grows and ends, apart from what the constraints say: bytes, thoughts, calls, stops and limits."""

import codecs
import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from blackbox_mcts.constraint import Format
from blackbox_mcts.provider import Step
from blackbox_mcts.result import FinishReason
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.search.calls import with_its_calls
from blackbox_mcts.search.prefix import TYPICAL_LOGPROB, Prefix
from blackbox_mcts.text.calls import split_off_calls
from blackbox_mcts.text.messages import Conversation
from blackbox_mcts.text.opening import answer_start, thoughts_in
from blackbox_mcts.text.sentences import SentenceLimit, decided_part
from blackbox_mcts.text.stops import first_stop, without_half_a_stop

_LONGEST_TAIL = 256
_CHECKPOINT_EVERY = 32  # Tokens.


@dataclass(frozen=True, kw_only=True)
class PrefixBuilder:
    conversation: Conversation
    chat: bool
    needs_a_space: bool  # The prompt's trailing space was held back, so the first token must start with one.
    max_tokens: int
    max_thinking_tokens: int
    max_size: int  # What the model's context leaves for both.
    max_sentences: int | None
    stops: Sequence[str]
    offers_tools: bool
    reads_calls: bool  # Whether tool calls have to be taken out of the model's text.
    formats: Sequence[Format]
    recase: Callable[[str], str] | None

    def append(
        self, prefix: Prefix, step: Step, *, guess: float = TYPICAL_LOGPROB, forced: bool = False
    ) -> Prefix | None:
        """`prefix` and one more token, unchecked, or None if the token makes no text.

        `guess` stands in for an unknown log-probability.
        """
        token = step.token
        data = prefix.half_character + token.data
        if self.needs_a_space and prefix.size == 0 and not token.eos:
            if not data.startswith(b" "):
                return None
            data = data[1:]
        try:
            piece, used = codecs.utf_8_decode(data, "strict", token.eos)
        except UnicodeDecodeError:
            return None
        longer = self.linked(prefix, step, guess, forced)
        if not prefix.is_answering:
            longer, piece = self._open(longer, piece)
        if self.reads_calls and longer.is_answering:
            longer, piece = _without_calls(longer, piece)
        if self.recase and (recased := self.recase(piece)) != piece:
            longer, piece = longer.but(forced=True), recased
        piece = "" if prefix.is_full else piece
        text, finish = self._cut(longer.text + piece, len(piece))
        if finish and self.offers_tools and len(text) == self.end_of_sentences(longer.text + piece):
            longer, finish = longer.but(is_full=True), None
        if token.eos:
            finish = step.ending.reason if step.ending else "eos"
        elif finish is None and self.room(longer) <= 0:
            finish = "length"
        head, tail = _shared(longer.head, text)
        longer = longer.but(
            piece=piece,
            head=head,
            tail=tail,
            half_character=data[used:],
            settled=min(longer.settled, len(text)),
            finish=finish,
        )
        return with_its_calls(longer, self.conversation.whole) if finish == "eos" and longer.calls else longer

    def room(self, prefix: Prefix) -> int:
        """The most tokens that may still come. Thoughts have an allowance of their own."""
        left = self.max_tokens - prefix.length
        if prefix.skipped and not prefix.is_answering:
            left = self.max_thinking_tokens + left - prefix.size if prefix.skipped < self.max_thinking_tokens else 0
        return min(left, self.max_size - prefix.size)

    def candidate(self, prefix: Prefix) -> Candidate:
        """A finished text is checked from its start, whatever was settled on the way."""
        finished = prefix.finish is not None
        left, settled = (0, 0) if finished else (self.max_tokens - prefix.length, prefix.settled)
        return Candidate(
            prefix.text,
            prompt=self.conversation.request,
            conversation=self.conversation.whole,
            chat=self.chat,
            finished=finished,
            tokens_left=left,
            settled=settled,
            tool_calls=prefix.step.ending.tool_calls if prefix.step.ending else (),
        )

    def opening(self, prefix: Prefix, text: str) -> str:
        """`text` as the first token must spell it, where the prompt's last space was held back."""
        return " " + text.removeprefix(" ") if self.needs_a_space and prefix.size == 0 else text

    def released_text(self, prefix: Prefix) -> str:
        """The part of the text that no later token can cut off."""
        if prefix.finish or not prefix.is_answering:
            return prefix.text if prefix.finish else ""
        released = without_half_a_stop(prefix.text, self._recased_stops)
        return decided_part(released).rstrip() if self.max_sentences else released

    def linked(self, prefix: Prefix, step: Step, guess: float, forced: bool) -> Prefix:
        """`prefix` with one more token, and the same text."""
        return prefix.but(
            parent=prefix,
            step=step,
            forced=forced,
            is_edited=False,
            size=prefix.size + 1,
            checkpoint=prefix.checkpoint if prefix.size % _CHECKPOINT_EVERY else prefix.tokens,
            logprob=prefix.logprob + (guess if step.logprob is None else step.logprob),
            logprob_is_exact=prefix.logprob_is_exact and step.logprob is not None,
            digest=hashlib.blake2b(prefix.digest + repr(step.token).encode(), digest_size=12).digest(),
        )

    def _open(self, prefix: Prefix, piece: str) -> tuple[Prefix, str]:
        """Share `piece` out between the opening and the answer."""
        reply = prefix.opening + piece
        unwrap = bool(self.formats) and all(format.unwraps for format in self.formats)
        start = answer_start(reply, unwrap=unwrap, finished=prefix.token.eos)
        if start:
            opened = prefix.but(opening=reply[:start], is_answering=True, skipped=prefix.size - 1, head="", tail="")
            return opened, reply[start:]
        if start == 0:
            return prefix.but(opening="", is_answering=True), reply[prefix.characters :]
        if thoughts_in(reply) is not None:
            return prefix.but(opening=reply, skipped=prefix.size, head="", tail=""), ""
        # It may yet become an opening. Until then it counts as text, unless a format or a call may follow.
        is_held = unwrap or self.reads_calls or (self.formats and "<" in reply)
        return prefix.but(opening=reply), "" if is_held else piece

    def _cut(self, text: str, added: int) -> tuple[str, FinishReason | None]:
        ends = [
            end
            for end in (first_stop(text, self._recased_stops, added), self.end_of_sentences(text))
            if end is not None
        ]
        return (text[: min(ends)], "stop") if ends else (text, None)

    def has_its_last_sentence(self, text: str) -> bool:
        return self._sentence_limit is not None and self._sentence_limit.would_end(text)

    def end_of_sentences(self, text: str) -> int | None:
        return self._sentence_limit.end_in(text) if self._sentence_limit else None

    @functools.cached_property
    def _sentence_limit(self) -> SentenceLimit | None:
        before = "" if self.chat else self.conversation.request
        return SentenceLimit(self.max_sentences, before=before) if self.max_sentences else None

    @functools.cached_property
    def _recased_stops(self) -> Sequence[str]:
        return list(map(self.recase or str, self.stops))


def _without_calls(prefix: Prefix, piece: str) -> tuple[Prefix, str]:
    """Share `piece` out between the text and the calls."""
    written, starts_the_reply = prefix.calls + piece, not prefix.text.strip()
    piece, calls = split_off_calls(written, starts_the_reply=starts_the_reply, finished=prefix.token.eos)
    head, tail = _shared(prefix.calls_head if calls.startswith(prefix.calls_head) else "", calls)
    return prefix.but(calls_head=head, calls_tail=tail), piece


def _shared(head: str, text: str) -> tuple[str, str]:
    """`text` in two parts, of which the first is `head` itself for as long as the second stays short."""
    head = head if 0 <= len(text) - len(head) < _LONGEST_TAIL else text
    return head, text[len(head) :]
