"""A streamed reply in neutral terms, and how its parts become steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from blackbox_adapters.remote.reply import Choice, Details, Entry
from blackbox_mcts import Ending, Step, Token
from blackbox_mcts.text.opening import THINK


@dataclass(frozen=True, kw_only=True)
class Delta:
    """What one event adds. Its counts are totals, where it has any."""

    text: str = ""
    entries: Sequence[Entry] = ()
    is_last: bool = False  # It says why the reply ended.
    ended: bool = False  # By the end token.
    prompt_tokens: int | None = None
    generated_tokens: int | None = None
    details: Details | None = None
    ending: Ending | None = None


class Received:
    """An event may hold half a character, or text and entries that are out of step. Those wait for the next."""

    def __init__(self, length: int, *, with_fragments: bool) -> None:
        self._length, self._with_fragments = length, with_fragments
        self._text, self._entries, self._steps, self._ended = "", list[Entry](), 0, False
        self.characters = self.tokens = 0
        self.is_whole = self.fakes_certainty = self._has_shown_thoughts = False
        self.details = Details()
        self.unlisted_end: bytes | None = None
        self.state: Any = None  # What a wire format must remember between events.
        self._ending: Ending | None = None
        self.prompt_tokens: int | None = None
        self.generated_tokens: int | None = None

    def add(self, delta: Delta) -> Sequence[Step]:
        """The last steps wait for `rest`, so that the usage after them is read before the caller hangs up."""
        self._text, self._entries = self._text + delta.text, [*self._entries, *delta.entries]
        self._has_shown_thoughts |= not self.characters and delta.text.startswith(THINK)
        self.characters += len(delta.text)
        self.tokens += len(delta.entries) or bool(delta.text)
        self.is_whole, self._ended = self.is_whole or delta.is_last, self._ended or delta.ended
        self.prompt_tokens = self.prompt_tokens if delta.prompt_tokens is None else delta.prompt_tokens
        self.generated_tokens = self.generated_tokens if delta.generated_tokens is None else delta.generated_tokens
        self.details, self._ending = delta.details or self.details, delta.ending or self._ending
        if self.is_whole or self.tokens >= self._length or not self._text or self._text.endswith("\ufffd"):
            return ()
        last = self._entries[-1] if self._entries else Entry(data=None)
        return () if last.eos or not self._text.encode().endswith(last.data or b"") else self._take()

    def rest(self) -> Sequence[Step]:
        """A reply that reached its length has that many steps, even where some tokens had no entry."""
        steps = self._take()
        is_cut_by_thoughts = self.details.reasoning_tokens and not self._has_shown_thoughts
        return [*steps, *[Step(Token(b""))] * (0 if self._ended or is_cut_by_thoughts else self._length - self._steps)]

    def _take(self) -> Sequence[Step]:
        choice = Choice(text=self._text, entries=self._entries, ended=self._ended, ending=self._ending)
        self.unlisted_end = choice.unlisted_end
        self.fakes_certainty |= choice.fakes_certainty
        steps = choice.span(with_fragments=self._with_fragments).steps
        self._text, self._entries, self._steps = "", [], self._steps + len(steps)
        return steps
