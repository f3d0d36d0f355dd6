"""A record of what a search looked at, for the report. Every method's prefixes make one tree here."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from blackbox_mcts.provider import Token, TopTokens, by_likelihood
from blackbox_mcts.search.prefix import Prefix

if TYPE_CHECKING:
    from blackbox_mcts.search.panel import Rating

Scoring = Callable[[Sequence[Prefix]], Awaitable[list[float | None]]]

_PLACES_ALONG_THE_TEXT = 40
_PRUNED_SHOWN = 3  # Of one top list.
_END = "⟨end⟩"


class Trace:
    def __init__(self) -> None:
        self.along: list[tuple[str, float | None]] = []  # Parts of the winning text, each with the score up to its end.
        self._ratings: dict[bytes, Rating] = {}
        self._figures: dict[bytes, Callable[[], tuple[int, float]]] = {}
        self._pruned: dict[tuple[bytes, Token], tuple[Prefix, str]] = {}
        self._winner = Prefix()

    def note(self, ratings: Iterable[Rating]) -> None:
        self._ratings.update((rating.prefix.digest, rating) for rating in ratings if rating.prefix.parent)

    def watch(self, prefix: Prefix, visits_and_value: Callable[[], tuple[int, float]]) -> None:
        self._figures[prefix.digest] = visits_and_value

    def prune(self, prefix: Prefix, token: Token, reason: str) -> None:
        self._pruned[prefix.digest, token] = prefix, reason

    def prune_unless(self, prefix: Prefix, top: TopTokens, legal: Iterable[Token]) -> None:
        for token in {token for token, _ in by_likelihood(top.logprobs)[:_PRUNED_SHOWN]}.difference(legal):
            self.prune(prefix, token, "breaks a rule")

    async def finish(self, chosen: Sequence[Rating], score: Scoring) -> None:
        self.note(chosen[:1])
        self._winner = chosen[0].prefix if chosen else Prefix()
        stride = max(1, math.ceil(self._winner.length / _PLACES_ALONG_THE_TEXT))
        places = list(self._winner.lineage())[::stride][::-1]
        text, start = self._winner.text, 0
        for place, value in zip(places, await score(places), strict=True):
            if part := text[start : len(place.text)]:
                self.along.append((part, value))
                start += len(part)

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
        for digest, rating in self._ratings.items():
            prefix = rating.prefix
            assert prefix.parent
            visits, value = self._figures[digest]() if digest in self._figures else (None, None)
            own = {"score": rating.score, "visits": visits, "value": value, "won": digest in winning}
            ending = {"pruned": "dead end"} if prefix.finish == "dead_end" else _finished(prefix)
            nodes.append(attach(prefix.parent, prefix.token, prefix.piece) | own | ending)
        for (_, token), (stem, reason) in self._pruned.items():
            nodes.append(attach(stem, token, token.text) | {"pruned": reason})
        return nodes


def _finished(prefix: Prefix) -> dict[str, Any]:
    """The whole text is not the sum of its nodes, since the last token may run past a stop."""
    return {"finish": prefix.finish, "whole": prefix.text} if prefix.finish else {}


class NoTrace(Trace):
    """For a search that nobody watches: it keeps nothing alive, and costs nothing."""

    def note(self, ratings: Iterable[Rating]) -> None:
        pass

    def watch(self, prefix: Prefix, visits_and_value: Callable[[], tuple[int, float]]) -> None:
        pass

    def prune(self, prefix: Prefix, token: Token, reason: str) -> None:
        pass

    def prune_unless(self, prefix: Prefix, top: TopTokens, legal: Iterable[Token]) -> None:
        pass

    async def finish(self, chosen: Sequence[Rating], score: Scoring) -> None:
        pass
