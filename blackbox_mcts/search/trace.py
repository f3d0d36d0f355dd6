"""A record of what a search looked at, for the report. Every method's prefixes make one tree here."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from blackbox_mcts.provider import Token, TopTokens, by_likelihood
from blackbox_mcts.search.prefix import Prefix, fork_of

Scoring = Callable[[Sequence[Prefix]], Awaitable[list[float | None]]]

_PLACES_ALONG_THE_TEXT = 40
_CHARACTERS_BEFORE_A_REWIND = 60
_TOKENS_AFTER_A_REWIND = 4
_PRUNED_SHOWN = 3  # Of one top list.
_END = "⟨end⟩"


class Trace:
    def __init__(self) -> None:
        self.along: list[tuple[str, float | None]] = []  # Parts of the winning text, each with the score up to its end.
        self._ratings: dict[bytes, tuple[Prefix, float | None]] = {}
        self._rewinds: list[tuple[Prefix, str, Prefix]] = []
        self._figures: dict[bytes, Callable[[], tuple[int, float]]] = {}
        self._pruned: dict[tuple[bytes, Token], tuple[Prefix, str]] = {}
        self._winner = Prefix()

    def note(self, scores: Iterable[tuple[Prefix, float | None]]) -> None:
        self._ratings.update((prefix.digest, (prefix, score)) for prefix, score in scores if prefix.parent)

    def rewind(self, struck: Prefix, reason: str, replacement: Prefix) -> None:
        self._rewinds.append((struck, reason, replacement))

    def watch(self, prefix: Prefix, visits_and_value: Callable[[], tuple[int, float]]) -> None:
        self._figures[prefix.digest] = visits_and_value

    def prune(self, prefix: Prefix, token: Token, reason: str) -> None:
        self._pruned[prefix.digest, token] = prefix, reason

    def prune_unless(self, prefix: Prefix, top: TopTokens, legal: Iterable[Token]) -> None:
        for token in {token for token, _ in by_likelihood(top.logprobs)[:_PRUNED_SHOWN]}.difference(legal):
            self.prune(prefix, token, "breaks a rule")

    async def finish(self, winner: Prefix, own_score: float | None, score: Scoring) -> None:
        self.note([(winner, own_score)])
        self._winner = winner
        stride = max(1, math.ceil(self._winner.length / _PLACES_ALONG_THE_TEXT))
        places = list(self._winner.lineage())[: winner.length : stride][::-1]
        text, start = self._winner.text, 0
        for place, value in zip(places, await score(places), strict=True):
            if part := text[start : len(place.text)]:
                self.along.append((part, value))
                start += len(part)

    def rewinds(self) -> list[dict[str, Any]]:
        """In their order. One that `won` led to the winning text, from which its replacement is then quoted."""
        winning, shown = {prefix.digest for prefix in self._winner.lineage()}, []
        for struck, reason, replacement in self._rewinds:
            won, fork = replacement.digest in winning, fork_of(struck, replacement)
            later = self._winner.ancestor(replacement.size + _TOKENS_AFTER_A_REWIND) if won else replacement
            texts = {"struck": struck.text[fork.characters :], "instead": later.text[fork.characters :]}
            ends = {
                name: text + _END * each.token.eos
                for (name, text), each in zip(texts.items(), (struck, later), strict=True)
            }
            shown.append({"before": fork.text[-_CHARACTERS_BEFORE_A_REWIND:], "reason": reason, "won": won} | ends)
        return shown

    def nodes(self) -> list[dict[str, Any]]:
        """The root first. `parent` is an index into this list, and `text` what a node adds to its parent's."""
        index = {digest: at for at, digest in enumerate(self._ratings, 1)}
        winning = {prefix.digest for prefix in self._winner.lineage()}

        def attach(stem: Prefix, token: Token, piece: str) -> dict[str, Any]:
            pieces = [_END if token.eos else piece]
            while stem.parent and stem.digest not in index:
                pieces.append(stem.piece)
                stem = stem.parent
            return {"parent": index.get(stem.digest, 0), "text": "".join(reversed(pieces))}

        nodes: list[dict[str, Any]] = [{"won": True}]
        for digest, (prefix, score) in self._ratings.items():
            assert prefix.parent
            visits, value = self._figures[digest]() if digest in self._figures else (None, None)
            own = {"score": score, "visits": visits, "value": value, "won": digest in winning}
            ending = {"pruned": "dead end"} if prefix.finish == "dead_end" else _finished(prefix)
            nodes.append(attach(prefix.parent, prefix.token, prefix.piece) | own | ending)
        for struck, reason, _ in self._rewinds:
            if struck.parent:
                nodes.append(attach(struck.parent, struck.token, struck.piece) | {"pruned": reason})
        for (_, token), (stem, reason) in self._pruned.items():
            nodes.append(attach(stem, token, token.text) | {"pruned": reason})
        return nodes


def _finished(prefix: Prefix) -> dict[str, Any]:
    """The whole text is not the sum of its nodes, since the last token may run past a stop."""
    return {"finish": prefix.finish, "whole": prefix.text} if prefix.finish else {}


class NoTrace(Trace):
    """For a search that nobody watches: it keeps nothing alive, and costs nothing."""

    def note(self, scores: Iterable[tuple[Prefix, float | None]]) -> None:
        pass

    def rewind(self, struck: Prefix, reason: str, replacement: Prefix) -> None:
        pass

    def watch(self, prefix: Prefix, visits_and_value: Callable[[], tuple[int, float]]) -> None:
        pass

    def prune(self, prefix: Prefix, token: Token, reason: str) -> None:
        pass

    def prune_unless(self, prefix: Prefix, top: TopTokens, legal: Iterable[Token]) -> None:
        pass

    async def finish(self, winner: Prefix, own_score: float | None, score: Scoring) -> None:
        pass
