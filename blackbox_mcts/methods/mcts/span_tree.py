"""The tree of the default search: a sampled span an edge. It does no I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from blackbox_mcts.search.rating import Rating

# All in log-odds, and in samples.
_OWN_WEIGHT = 4  # A node's own value counts for as much as this many samples below it.
_EXPLORATION = 1.0
_REACH = 0.9  # What a text can be expected to gain, for each square root of a token that it has left.


@dataclass(eq=False, kw_only=True)
class Node:
    rating: Rating
    value: float = 0.0
    depth: int = 0  # In tokens. A branch that ends in mid-span is shorter than its depth.
    parent: Node | None = None
    children: list[Node] = field(default_factory=list)
    samples: int = 0  # Drawn from here, duplicates included.
    repeats: int = 0  # Tokens that end a phrase which the text has had before.
    closed: bool = False  # The model fails here, or has nothing new.
    estimate: float = 0.0  # The value, corrected by what was found below.

    @property
    def is_open(self) -> bool:
        return not self.closed and not self.rating.prefix.finish


def log_odds(score: float, *, margin: float = 1e-6) -> float:
    """Spread out scores near 0 and 1, where a confident classifier puts nearly every text."""
    clipped = min(max(score, margin), 1 - margin)
    return math.log(clipped / (1 - clipped))


def select(nodes: Iterable[Node], count: int) -> list[Node]:
    """The most promising open nodes of one depth."""
    return sorted((node for node in nodes if node.is_open), key=_promise, reverse=True)[:count]


def select_anywhere(nodes: Iterable[Node], max_tokens: int) -> Node | None:
    """Where to go back to. A shallow node has more room to improve than a deep one of the same promise."""

    def outlook(node: Node) -> float:
        return _promise(node) + _REACH * math.sqrt(max(0, max_tokens - node.rating.prefix.length))

    return max((node for node in nodes if node.is_open and node.parent), key=outlook, default=None)


def back_up(node: Node | None) -> None:
    """Move each estimate towards the best child's, the further the more samples stand behind that."""
    while node is not None:
        if node.children:
            best = max(child.estimate for child in node.children)
            node.estimate = (_OWN_WEIGHT * node.value + node.samples * best) / (_OWN_WEIGHT + node.samples)
        node = node.parent


def _promise(node: Node) -> float:
    return node.estimate + _EXPLORATION / math.sqrt(1 + node.samples)
