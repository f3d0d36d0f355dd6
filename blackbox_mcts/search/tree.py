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
class Edge:
    step: Step
    probability: float
    share: float = 1.0
    node: Node | None = None  # Where it leads, once a rewind has passed through there.


@dataclass(eq=False, slots=True)
class Node:
    prefix: Prefix
    edges: dict[tuple[bytes, bool], Edge] = field(default_factory=dict)  # By spelling: a list may have no ids.
    is_listed: bool = False

    @property
    def mass(self) -> float:
        return sum(edge.probability * edge.share for edge in self.edges.values())

    def list(self, top: TopTokens) -> None:
        for token, logprob in () if self.is_listed else by_likelihood(top.logprobs):
            if token.data or token.eos:
                edge = self.edges.setdefault(_key(token), Edge(Step(token, logprob=logprob, top=top), 0.0))
                edge.probability = math.exp(logprob) if edge.step.logprob in (None, logprob) else edge.probability
        self.is_listed = True


class Tree:
    def __init__(self) -> None:
        self._nodes: dict[bytes, Node] = {}

    def node(self, prefix: Prefix) -> Node:
        return self._nodes.get(prefix.digest) or self._nodes.setdefault(prefix.digest, Node(prefix))

    def strike(self, prefix: Prefix) -> None:
        """Rule out the last token of `prefix`."""
        self._edge_to(prefix).share = 0.0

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
            edge = self._edge_to(prefix)
            edge.share, edge.node = min(edge.share, node.mass), node
            prefix = prefix.parent
            node = self.node(prefix)
            yield node

    def _edge_to(self, prefix: Prefix) -> Edge:
        assert prefix.parent
        parent, step = self.node(prefix.parent), prefix.step
        if step.top:
            parent.list(step.top)
        unknown = _UNLISTED if parent.is_listed else 1.0
        fresh = Edge(step, unknown if step.logprob is None else math.exp(step.logprob))
        return parent.edges.setdefault(_key(step.token), fresh)


def descend(node: Node, rng: random.Random, temperature: float, top_p: float) -> tuple[Node, Edge]:
    """Draw from what is left, as the model would if it knew of the losses, until a token is new."""
    while True:
        left = [(weight, edge) for edge in node.edges.values() if (weight := edge.probability * edge.share) > 0]
        left.sort(key=lambda pair: -pair[0])
        edge = left[draw([math.log(weight) for weight, _ in left], rng, temperature, top_p)][1]
        if edge.node is None:
            return node, edge
        node = edge.node


def _key(token: Token) -> tuple[bytes, bool]:
    return token.data, token.eos
