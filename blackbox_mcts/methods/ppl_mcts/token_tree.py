"""The tree of the paper's search: one token an edge, chosen by PUCT. It does no I/O."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating


@dataclass(eq=False, slots=True)
class Node:
    prefix: Prefix
    prior: float = 1.0
    parent: Node | None = None
    children: list[Node] | None = None  # None until the model was asked. Dead children are removed.
    visits: int = 0  # Its own evaluation is the first. Simulations still under way count too.
    values: int = 0  # The visits that are backed up.
    total: float = 0.0
    best: float = 0.0
    rating: Rating | None = None

    def value(self, backup: str) -> float:
        if backup == "max":
            return self.best
        return self.total / self.values if self.values else 0.0

    def figures(self, backup: str) -> tuple[int, float]:
        return self.visits, self.value(backup)

    def path_up_to(self, root: Node) -> Iterator[Node]:
        """This node and its ancestors, down to the depth of `root`."""
        node: Node | None = self
        while node is not None and node.prefix.size >= root.prefix.size:
            yield node
            node = node.parent


def select_child(node: Node, c_puct: float, backup: str) -> Node:
    """PUCT. The simulation that is choosing has already been counted in `node.visits`."""
    exploration = c_puct * math.sqrt(max(0, node.visits - 1))  # Withdrawn simulations can leave it none.
    assert node.children
    return max(node.children, key=lambda child: child.value(backup) + exploration * child.prior / (1 + child.visits))


def descend(node: Node, c_puct: float, backup: str) -> Node:
    """Carry a simulation down from `node`, to a first visit, a finished text or a node with no children yet."""
    while node.children:
        node = select_child(node, c_puct, backup)
        node.visits += 1
    return node


def back_up(leaf: Node, root: Node, value: float) -> None:
    for node in leaf.path_up_to(root):
        node.values += 1
        node.total += value
        node.best = max(node.best, value)


def is_decided(root: Node, simulations: int, *, early_stop: bool) -> bool:
    """Whether the simulations are used up or, with `early_stop`, too few are left to overtake the leader."""
    first, second, *_ = [*sorted((child.visits for child in root.children or ()), reverse=True), 0, 0]
    left = simulations - sum(child.visits for child in root.children or ())
    return left <= 0 or (early_stop and first - second > left)
