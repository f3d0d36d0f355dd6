"""What one text's drafts have shown: at each prefix, how much of each token's probability is not known to be lost.

It does no I/O.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from blackbox_mcts.provider import Step, Token, TopTokens, by_likelihood, draw
from blackbox_mcts.search.prefix import Prefix

_ENOUGH = 0.01  # With less probability than this left at a node, what remains there tends to be an evasion.
_COST_OF_A_TOKEN = 0.3  # In nats: going back one more token must find that much more probability.
_UNLISTED = 1e-4  # What a token of our own counts for beside a top list.


@dataclass(eq=False, slots=True)
class Way:
    step: Step
    probability: float
    share: float = 1.0
    node: Node | None = None  # Where it leads, once a rewind has passed through there.


@dataclass(eq=False, slots=True)
class Node:
    prefix: Prefix
    ways: dict[tuple[bytes, bool], Way] = field(default_factory=dict)  # By spelling: a list may have no ids.
    is_listed: bool = False

    @property
    def mass(self) -> float:
        return sum(way.probability * way.share for way in self.ways.values())

    def list(self, top: TopTokens) -> None:
        for token, logprob in () if self.is_listed else by_likelihood(top.logprobs):
            if token.data or token.eos:
                way = self.ways.setdefault(_key(token), Way(Step(token, logprob=logprob, top=top), 0.0))
                way.probability = math.exp(logprob) if way.step.logprob in (None, logprob) else way.probability
        self.is_listed = True


class Tree:
    def __init__(self) -> None:
        self._nodes: dict[bytes, Node] = {}

    def node(self, prefix: Prefix) -> Node:
        return self._nodes.get(prefix.digest) or self._nodes.setdefault(prefix.digest, Node(prefix))

    def strike(self, prefix: Prefix) -> None:
        """Rule out the last token of `prefix`."""
        self._way_to(prefix).share = 0.0

    def back_up(self, prefix: Prefix, size: int) -> Node:
        """Take what was lost below `prefix` from the tokens that lead to it, back to the node of `size` tokens."""
        *_, node = self._climb(prefix, size)
        return node

    def select(self, prefix: Prefix, floor: int, *, nearest: bool) -> Node | None:
        """The node with the most to offer for the text that going back to it throws away, or the nearest with any."""
        best, best_offer = None, -math.inf
        for node in self._climb(prefix, floor):
            cost = _COST_OF_A_TOKEN * (prefix.size - node.prefix.size)
            if best and (nearest or best_offer >= math.log(_ENOUGH) - cost):
                break
            if (mass := node.mass) > 0 and (offer := math.log(min(mass, _ENOUGH)) - cost) > best_offer:
                best, best_offer = node, offer
        return best

    def _climb(self, prefix: Prefix, size: int) -> Iterator[Node]:
        node = self.node(prefix)
        yield node
        while prefix.parent and prefix.size > size:
            way = self._way_to(prefix)
            way.share, way.node = min(way.share, node.mass), node
            prefix = prefix.parent
            node = self.node(prefix)
            yield node

    def _way_to(self, prefix: Prefix) -> Way:
        assert prefix.parent
        parent, step = self.node(prefix.parent), prefix.step
        if step.top:
            parent.list(step.top)
        unknown = _UNLISTED if parent.is_listed else 1.0
        fresh = Way(step, unknown if step.logprob is None else math.exp(step.logprob))
        return parent.ways.setdefault(_key(step.token), fresh)


def descend(node: Node, rng: random.Random, temperature: float, top_p: float) -> tuple[Node, Way]:
    """Draw from what is left, as the model would if it knew of the losses, until a token is new."""
    while True:
        left = [(weight, way) for way in node.ways.values() if (weight := way.probability * way.share) > 0]
        left.sort(key=lambda pair: -pair[0])
        way = left[draw([math.log(weight) for weight, _ in left], rng, temperature, top_p)][1]
        if way.node is None:
            return node, way
        node = way.node


def _key(token: Token) -> tuple[bytes, bool]:
    return token.data, token.eos
