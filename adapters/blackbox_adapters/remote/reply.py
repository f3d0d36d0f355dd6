"""A reply in neutral terms, and how its entries become spans and top lists that can be trusted."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import msgspec

from blackbox_adapters.spelling import from_byte_level, from_sentencepiece
from blackbox_mcts import Ending, Span, Step, Token, TopTokens

_END_NAMES = re.compile(
    r"</s>|<eos>|<end_of_turn>|<turn\|>|<[|｜](endoftext|end_of_text|im_end|eot_id|end|return|end▁of▁sentence)[|｜]>"
)
PROMPT_TOKENS_HEADER = "x-prompt-tokens"  # TGI counts them only there. It is added to the body under this name.

_REPLACEMENT = "\ufffd".encode()
_REMEMBERED_TOKENS = 2**14


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A sampled token, or one of its alternatives. A reply has thousands, which a dataclass is too slow for."""

    data: bytes | None  # None: part of a character, whose bytes the server lost.
    id: int | None = None
    logprob: float | None = None
    eos: bool = False
    top: Sequence[Entry] = ()

    def but(self, **changes: Any) -> Entry:
        return msgspec.structs.replace(self, **changes)

    @property
    def token(self) -> Token:
        return _token(self.data, self.id, self.eos)


@functools.lru_cache(maxsize=_REMEMBERED_TOKENS)
def _token(data: bytes | None, id: int | None, eos: bool) -> Token:
    return Token(b"" if eos else data or b"", id=id, eos=eos)


def entry(
    text: Any, logprob: Any, *, data: Any = None, id: Any = None, eos: bool = False, top: Sequence[Entry] = ()
) -> Entry:
    """An entry from the fields as a server wrote them. `data` is a list of bytes, which beats `text`."""
    if id is not None and type(id) is not int:
        raise TypeError("a token's id is no integer")
    raw, ends = _read_token(text, bytes(data) if isinstance(data, list) else b"")
    return Entry(raw, id, value(logprob), eos or ends, top)


@functools.lru_cache(maxsize=_REMEMBERED_TOKENS)
def _read_token(text: str, data: bytes) -> tuple[bytes | None, bool]:
    """Its bytes if they can be trusted, and whether it is an end token."""
    if data:
        raw = data
    elif re.fullmatch(r"bytes:( ?\\x[0-9a-f]{2})+", text):
        raw = bytes.fromhex(text.removeprefix("bytes:").replace(" ", "20").replace("\\x", ""))
    else:
        raw = text.encode(errors="replace")
    readable = raw and _REPLACEMENT not in raw and not raw.startswith(b"token_id:")
    return raw if readable else None, bool(_END_NAMES.fullmatch(text))


def value(logprob: Any) -> float | None:
    """Null, NaN, infinities and -9999 all mean that there is none."""
    if type(logprob) is float and -9999 < logprob <= 0:
        return logprob
    if logprob is None or not math.isfinite(logprob) or logprob <= -9999:
        return None
    if logprob > 1e-3:
        raise ValueError("a positive value is a logit, not a log-probability")
    return min(0.0, float(logprob))


def count(number: Any) -> int | None:
    return number if type(number) is int and 0 <= number < 10**9 else None


@dataclass(frozen=True, kw_only=True)
class Choice:
    text: str
    entries: Sequence[Entry] = ()
    ended: bool = False  # By the end token.
    length: int = 0  # The tokens generated, where that may be more than the entries.
    logit_offset: float | None = None
    ending: Ending | None = None

    def __post_init__(self) -> None:
        self.text.encode()  # Refuses what is no string, or holds half a surrogate pair.

    @property
    def lacks_logprobs(self) -> bool:
        """The end token and half a character come without entries on some servers; ordinary text never does."""
        return not self.entries and bool(self.text) and self.text.isascii()

    @property
    def fakes_certainty(self) -> bool:
        return any(map(_is_placeholder, self.entries))

    @property
    def unlisted_end(self) -> bytes | None:
        """The name of an end token that we did not know: a last entry in brackets that the text lacks."""
        name = self.entries[-1].data if self.ended and self.entries and not self.entries[-1].eos else None
        return (
            name if name and name[:1] + name[-1:] in (b"<>", b"[]") and not self.text.encode().endswith(name) else None
        )

    def knowing_the_end(self) -> Choice:
        """For a position where the end token was just sampled: the nameless alternative is that token."""
        return replace(self, entries=[_name_the_end(each, None) for each in self.entries])

    def top(self, *, with_fragments: bool) -> TopTokens | None:
        """The top list of the first position."""
        entries = self._tidy_entries()
        return _top_of(entries[0], with_fragments, self.logit_offset) if entries else None

    def span(self, *, with_fragments: bool) -> Span:
        """Steps that spell `text`. The server's text is believed wherever its entries are not."""
        entries = self._tidy_entries()
        end = entries.pop() if entries and entries[-1].eos else Entry(data=b"", eos=True) if self.ended else None
        text = self.text.rstrip("\ufffd").encode()
        if end and end.data:
            text = text.removesuffix(end.data)
        spelt = b"".join(each.data or b"" for each in entries)
        if spelt == b" " + text:  # SentencePiece dropped the text's first space.
            text = spelt
        # Without entries the tokens are unknown. Words stand in, so that the text can still be ended or rewound.
        aligned = _align(entries, text) if entries else [Entry(data=word) for word in re.findall(rb" ?\S+|\s+", text)]
        if text and not self.text.endswith("\ufffd"):
            aligned += [Entry(data=b"")] * (self.length - len(entries or aligned) - bool(end))
        last = [replace(_step(end, with_fragments), ending=self.ending)] if end else []
        return Span((*(_step(each, with_fragments) for each in aligned), *last))

    def _tidy_entries(self) -> list[Entry]:
        entries = _respell(self.entries, self.text)
        if self.ended and entries and entries[-1].data is None and (self.text.isascii() or len(entries) == 1):
            # An end token without a name. In its own top list, the nameless alternative is the same token.
            entries[-1] = _name_the_end(entries[-1], entries[-1].id).but(eos=True)
        elif self.unlisted_end:
            entries[-1] = entries[-1].but(eos=True)
        return entries


@dataclass(frozen=True, kw_only=True)
class Details:
    """The parts of a reply's counts that may have other prices."""

    cached_tokens: int = 0
    reasoning_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Reply:
    choices: Sequence[Choice]  # By prompt, then by sample.
    prompt_tokens: int | None = None
    generated_tokens: int | None = None
    details: Details = Details()

    def __post_init__(self) -> None:
        if not self.choices:
            raise ValueError("a reply without a choice")

    def generated(self) -> int:
        """Some servers count one choice alone, so never less than the tokens that are in plain sight."""
        seen = sum(len(choice.entries) for choice in self.choices if not choice.ended)
        if self.generated_tokens is None:
            return sum(max(len(choice.entries), choice.length, 1) for choice in self.choices)
        return max(self.generated_tokens, seen)


def _align(entries: Sequence[Entry], text: bytes) -> list[Entry]:
    """Tokens that are part of a character get no bytes, except the last, which gets them all."""
    aligned: list[Entry] = []
    unreadable: list[Entry] = []
    position = 0
    for each in entries:
        start = -1 if each.data is None else text.find(each.data, position)
        if each.data is None or start < 0:
            unreadable.append(each.but(data=b"", eos=False, top=() if unreadable else each.top))
            continue
        gap, position = text[position:start], start + len(each.data)
        if unreadable and gap:
            unreadable[-1] = unreadable[-1].but(data=gap)
        else:  # The top list of a character's last token belongs to a position that we never branch at.
            each = each.but(data=gap + each.data, eos=False, top=() if unreadable else each.top)
        aligned += [*unreadable, each]
        unreadable = []
    if rest := text[position:]:
        aligned += [*unreadable[:-1], unreadable[-1].but(data=rest) if unreadable else Entry(data=rest)]
    return aligned


def _respell(entries: Sequence[Entry], text: str) -> list[Entry]:
    """Turn `Ġroom` or `▁room` into ` room`, if that is how this server writes its tokens."""
    if any(b" " in (each.data or b"") for first in entries for each in (first, *first.top)):
        return list(entries)
    shown = [(each.data or b"").decode(errors="replace") for first in entries for each in (first, *first.top)]
    marks = {word[:1] for word in shown if word[:1] not in text} | {word[:3] for word in shown if word not in text}
    if not marks & {"Ġ", "Ċ", "▁", "<0x"}:
        return list(entries)
    decode = from_byte_level if marks & {"Ġ", "Ċ"} else from_sentencepiece

    def respelt(each: Entry) -> Entry:
        data = each.data and decode(each.data.decode(errors="replace"))
        return each.but(data=data, top=[respelt(other) for other in each.top])

    return [respelt(each) for each in entries]


def _name_the_end(sampled: Entry, id: int | None) -> Entry:
    top = [each.but(eos=True) if each.data is None and each.id in (None, id) else each for each in sampled.top]
    return sampled.but(top=top)


def _is_placeholder(sampled: Entry) -> bool:
    """Speculative decoding, for one, reports a probability of 1 and no alternatives where it has no values."""
    return sampled.logprob == 0 and not sampled.top


def _step(sampled: Entry, with_fragments: bool) -> Step:
    logprob = None if _is_placeholder(sampled) else sampled.logprob
    return Step(sampled.token, logprob=logprob, top=_top_of(sampled, with_fragments))


def _top_of(sampled: Entry, with_fragments: bool, logit_offset: float | None = None) -> TopTokens | None:
    if not (valued := [each for each in sampled.top if each.logprob is not None]):
        return None
    # Of tokens that read alike the likeliest counts, but the sampled token's own value is the surest.
    ordered = [*sorted(valued, key=attrgetter("logprob")), sampled]
    has_ids = all(each.id is not None for each in sampled.top)
    logprobs = {
        token: each.logprob
        for each in ordered
        if each.logprob is not None
        and (token := _choosable(each.data, each.id if has_ids else None, each.eos, with_fragments))
    }
    return TopTokens(logprobs, logit_offset=logit_offset)


@functools.lru_cache(maxsize=_REMEMBERED_TOKENS)
def _choosable(data: bytes | None, id: int | None, eos: bool, with_fragments: bool) -> Token | None:
    is_text = data and (with_fragments or _REPLACEMENT not in data.decode(errors="replace").encode())
    return _token(data, id, eos) if eos or is_text else None
