"""A continuation under construction, and the rules by which it grows and ends."""

from __future__ import annotations

import codecs
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from blackbox_mcts.provider import Token
from blackbox_mcts.result import FinishReason
from blackbox_mcts.scorer import Candidate, Scorer, Verdict
from blackbox_mcts.scorers.guard import blaming, verdict_from
from blackbox_mcts.search.sentences import end_of_sentences

# What a token is taken to be worth when its value is not reported: about the mean of sampled text.
TYPICAL_LOGPROB = -3.0
_LONGEST_TAIL = 256
_CHECKPOINT_EVERY = 32  # Tokens.


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Prefix:
    """One token and a link to the rest, so that a tree of long texts holds each token once."""

    parent: Prefix | None = field(default=None, repr=False)
    token: Token = Token(b"")  # noqa: RUF009
    piece: str = ""  # The whole characters that the token added.
    length: int = 0
    head: str = ""  # The text is split so that many prefixes can share its long first part.
    tail: str = ""
    checkpoint: tuple[Token, ...] = field(default=(), repr=False)  # The first tokens, shared likewise.
    half_character: bytes = b""
    logprob: float = 0.0
    logprob_is_exact: bool = True
    digest: bytes = b""  # Identifies the tokens.
    finish: FinishReason | None = None

    @property
    def text(self) -> str:
        """Without a held-back space, half a character, or a stop string and what follows it."""
        return self.head + self.tail

    @property
    def tokens(self) -> tuple[Token, ...]:
        latest = [each.token for each in islice(self.lineage(), self.length - len(self.checkpoint))]
        return self.checkpoint + tuple(reversed(latest))

    def lineage(self) -> Iterator[Prefix]:
        """This prefix and the shorter ones, back to the first token."""
        prefix = self
        while prefix.parent is not None:
            yield prefix
            prefix = prefix.parent

    def token_texts(self) -> tuple[str, ...]:
        """A string for each token that is part of `text`."""
        texts, room = [], len(self.text)
        for prefix in reversed(list(self.lineage())):
            if room > 0:
                texts.append(prefix.piece[:room])
            room -= len(prefix.piece)
        return tuple(texts)


@dataclass(frozen=True, kw_only=True)
class Rules:
    prompt: str  # As scorers see it.
    chat: bool
    owes_space: bool  # The prompt's trailing space was held back, so the first token must start with one.
    max_tokens: int
    max_sentences: int | None
    stops: Sequence[str]
    constraints: Sequence[Scorer]

    def extend(
        self, prefix: Prefix, token: Token, logprob: float | None, *, guess: float = TYPICAL_LOGPROB
    ) -> Prefix | None:
        """`prefix` and one more token, or None if no acceptable text starts that way."""
        longer = self.append(prefix, token, logprob, guess=guess)
        if longer is None or not self.constraints:
            return longer
        if longer.finish in ("eos", "stop"):
            return longer if self.are_met(longer) else None
        # Running out of tokens is no fault of the last one, so it is judged as if more could follow.
        candidate = self.candidate(replace(longer, finish=None))
        for constraint in self.constraints:
            with blaming(constraint):
                if constraint.check(candidate) is Verdict.DEAD:
                    return None
                if constraint.is_complete(candidate):
                    longer = replace(longer, finish="stop")
        # After the last sentence's mark, only an end that meets the constraints is left.
        ending = longer.finish == "stop" or self._end_of_sentences(longer.text + " A") is not None
        return None if ending and not self.are_met(longer) else longer

    def extend_all(self, prefix: Prefix, tokens: Sequence[Token], *, guess: float = TYPICAL_LOGPROB) -> Prefix | None:
        """`extend` with as many of `tokens`, whose values are unknown, as fit."""
        longer: Prefix | None = prefix
        for token in tokens:
            if longer and not longer.finish:
                longer = self.extend(longer, token, None, guess=guess)
        return longer

    def append(
        self, prefix: Prefix, token: Token, logprob: float | None, *, guess: float = TYPICAL_LOGPROB
    ) -> Prefix | None:
        """`extend` without the hard constraints. `guess` stands in for an unknown `logprob`."""
        data = prefix.half_character + token.data
        if self.owes_space and prefix.length == 0 and not token.eos:
            if not data.startswith(b" "):
                return None
            data = data[1:]
        try:
            piece, used = codecs.utf_8_decode(data, "strict", token.eos)
        except UnicodeDecodeError:
            return None
        text, finish = self._cut(prefix.text + piece, len(piece))
        if token.eos:
            finish = "eos"
        elif finish is None and prefix.length + 1 >= self.max_tokens:
            finish = "length"
        head = prefix.head if 0 <= len(text) - len(prefix.head) < _LONGEST_TAIL else text
        return Prefix(
            parent=prefix,
            token=token,
            piece=piece,
            length=prefix.length + 1,
            head=head,
            tail=text[len(head) :],
            checkpoint=prefix.checkpoint if prefix.length % _CHECKPOINT_EVERY else prefix.tokens,
            half_character=data[used:],
            logprob=prefix.logprob + (guess if logprob is None else logprob),
            logprob_is_exact=prefix.logprob_is_exact and logprob is not None,
            digest=hashlib.blake2b(prefix.digest + repr(token).encode(), digest_size=12).digest(),
            finish=finish,
        )

    def candidate(self, prefix: Prefix) -> Candidate:
        finished = prefix.finish is not None
        tokens_left = 0 if finished else self.max_tokens - prefix.length
        return Candidate(prefix.text, prompt=self.prompt, chat=self.chat, finished=finished, tokens_left=tokens_left)

    def end(self, prefix: Prefix) -> Prefix:
        """Finish a prefix that no token may follow."""
        ended = replace(prefix, finish="stop")
        return ended if self.constraints and self.are_met(ended) else replace(prefix, finish="dead_end")

    def settled_text(self, prefix: Prefix) -> str:
        """The part of the text that no later token can cut off."""
        starts = (stop[:size] for stop in self.stops for size in range(1, len(stop)))
        held = max((len(start) for start in starts if prefix.text.endswith(start)), default=0)
        settled = prefix.text[: len(prefix.text) - held]
        return prefix.text if prefix.finish else settled.rstrip() if self.max_sentences else settled

    def are_met(self, prefix: Prefix) -> bool:
        """Whether the text would meet every hard constraint if it ended here."""
        candidate = self.candidate(replace(prefix, finish="stop"))
        return all(verdict_from(constraint, candidate) is Verdict.MET for constraint in self.constraints)

    def _cut(self, text: str, added: int) -> tuple[str, FinishReason | None]:
        found = [text.find(stop, max(0, len(text) - added - len(stop))) for stop in self.stops]
        ends = [
            position for position in (*found, self._end_of_sentences(text)) if position is not None and position >= 0
        ]
        return (text[: min(ends)], "stop") if ends else (text, None)

    def _end_of_sentences(self, text: str) -> int | None:
        if self.max_sentences is None:
            return None
        return end_of_sentences(text, self.max_sentences, before="" if self.chat else self.prompt)
