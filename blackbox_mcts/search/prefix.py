"""A continuation under construction."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from blackbox_mcts.constraint import Constraint
from blackbox_mcts.provider import Step, Token
from blackbox_mcts.result import FinishReason, Overruled
from blackbox_mcts.violation import Redact

# What a token is taken to be worth when its value is not reported: about the mean of sampled text.
TYPICAL_LOGPROB = -3.0
_NO_STEP = Step(Token(b""))

Confidence = dict[str, float]  # By JSON pointer.


class Note(NamedTuple):
    """What the model is told when it is asked again."""

    text: str
    draft: str = ""  # The reply that the note is about, if it is whole and may be sent.
    is_a_limit: bool = False  # On the length of the reply.
    turns: str = ""  # In place of all that: whole messages, as JSON.


class Edit(NamedTuple):
    record: Overruled
    is_the_same_value: bool  # In another form, so that the model's probability still holds for it.


class Secret(NamedTuple):
    text: str
    constraint: Constraint
    repair: Redact


class Odds(NamedTuple):
    """How a method's answers compare."""

    shares: dict[Any, float]  # The greatest first.
    share: float  # Of this text's answer.
    bounded: tuple[str, ...] = ()  # The labels whose share is only known to be below a bound.


class Prefix(msgspec.Struct, frozen=True, kw_only=True, eq=False):
    """One token and a link to the rest, so that a tree of long texts holds each token once.

    A search copies it several times a token, which a struct does twenty times as fast as a dataclass.
    """

    parent: Prefix | None = None
    step: Step = _NO_STEP  # The token, and the top list of the parent if that is known.
    forced: bool = False  # We wrote the token, and the model did not offer it.
    piece: str = ""  # The whole characters that the token added to the text.
    size: int = 0  # In tokens.
    skipped: int = 0  # The tokens before the answer, such as a model's thoughts.
    opening: str = ""  # Their text, or the whole reply until `is_answering`.
    is_answering: bool = False
    head: str = ""  # The text is split so that many prefixes can share its long first part.
    tail: str = ""
    calls_head: str = ""  # The same for what follows the text: tool calls, or what may be the start of one.
    calls_tail: str = ""
    confidence_of_calls: tuple[Confidence | None, ...] = ()  # For each call of its ending.
    checkpoint: tuple[Token, ...] = ()  # The first tokens, shared likewise.
    half_character: bytes = b""
    settled: int = 0  # However the text goes on, no violation starts before this offset.
    settled_for_each: tuple[int, ...] = ()  # The same for each constraint.
    is_full: bool = False  # It has all its sentences, and is read on only for the tool calls that may follow.
    is_held: bool = False  # It has a violation whose repair must wait for more text.
    note: Note | None = None
    struck: tuple[Overruled, ...] = ()  # From the drafts that led to this one.
    edits: tuple[Edit, ...] = ()  # In this text.
    is_edited: bool = False  # An edit hides the token, so no draft may fork inside it.
    secrets: tuple[Secret, ...] = ()
    secrets_settled: int = 0
    logprob: float = 0.0
    logprob_is_exact: bool = True
    digest: bytes = b""  # Identifies the tokens and the note.
    finish: FinishReason | None = None
    cause: str | None = None  # Why it is no answer, as at a dead end.
    failed: Constraint | None = None  # The one that it was given up over.
    value: Any = None  # What a method found that it stands for.
    odds: Odds | None = None

    def __repr__(self) -> str:
        return f"Prefix({self.text!r}, finish={self.finish!r})"

    def but(self, **changes: Any) -> Prefix:
        return msgspec.structs.replace(self, **changes)

    @property
    def text(self) -> str:
        """The answer, without a held-back space, half a character, or a stop string and what follows it."""
        return self.head + self.tail

    @property
    def characters(self) -> int:
        return len(self.head) + len(self.tail)

    @property
    def calls(self) -> str:
        """As the model wrote them."""
        return self.calls_head + self.calls_tail

    @property
    def size_of_calls(self) -> int:
        return len(self.calls_head) + len(self.calls_tail)

    @property
    def token(self) -> Token:
        return self.step.token

    @property
    def length(self) -> int:
        """The tokens of the answer, which `max_tokens` limits."""
        return self.size - self.skipped

    @property
    def tokens(self) -> tuple[Token, ...]:
        latest = [each.token for each in islice(self.lineage(), self.size - len(self.checkpoint))]
        return self.checkpoint + tuple(reversed(latest))

    def lineage(self) -> Iterator[Prefix]:
        """This prefix and the shorter ones, back to the first token."""
        prefix = self
        while prefix.parent is not None:
            yield prefix
            prefix = prefix.parent

    def ancestor(self, size: int) -> Prefix:
        prefix = self
        while prefix.parent is not None and prefix.size > size:
            prefix = prefix.parent
        return prefix

    def between(self, after: int, last: int) -> list[Prefix]:
        """The tokens that follow the first `after`, up to token number `last`, in the order of the text."""
        return list(islice(self.ancestor(last).lineage(), max(0, min(last, self.size) - after)))[::-1]

    def before_an_edit(self) -> Prefix:
        """This prefix or, if it ends in tokens that an edit hides, the one before those."""
        prefix = self
        while prefix.parent and prefix.is_edited:
            prefix = prefix.parent
        return prefix

    def token_at(self, offset: int) -> Prefix:
        """The prefix whose token begins the character at `offset`, or this one if that is past the end."""
        prefix = self
        while (parent := prefix.parent) and parent.size > self.skipped:
            in_pieces = parent.half_character or not parent.token.data  # Some servers give such tokens no bytes.
            if parent.characters <= offset and not in_pieces:
                break
            prefix = parent
        return prefix

    def spans(self) -> Iterator[tuple[Prefix, int, int]]:
        """Each token that is part of `text`, with its start and end there."""
        start = 0
        for prefix in reversed(list(islice(self.lineage(), self.length))):
            if start < self.characters:
                yield prefix, start, min(start + len(prefix.piece), self.characters)
            start += len(prefix.piece)


def fork_of(one: Prefix, other: Prefix) -> Prefix:
    """The longest prefix of both."""
    one, other = one.ancestor(other.size), other.ancestor(one.size)
    while one.digest != other.digest and one.parent and other.parent:
        one, other = one.parent, other.parent
    return one
