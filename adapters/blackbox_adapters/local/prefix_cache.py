"""Keys and values stored once for each token of a trie, so that a new node costs one token of compute.

A batch is one flat sequence of the tokens that are new. A mask lets each attend to its own ancestors alone, so there
is no padding, and a shared prompt is neither copied for each row nor computed twice.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

Ids = tuple[int, ...]

# Attention costs new tokens times attended tokens, so unrelated prefixes do not belong in one huge pass.
_UNRELATED_PER_PASS = 768
_NEW_PER_PASS = 512


@dataclass(eq=False, slots=True)
class _Node:
    token: int
    slot: int
    position: int
    parent: _Node | None
    children: dict[int, _Node] = field(default_factory=dict)


class PrefixCache:
    """Holds at most `capacity` tokens, and forgets the ones unused for longest."""

    def __init__(self, model: Any, capacity: int) -> None:
        self.capacity = capacity
        self.computed_tokens = 0
        self._model = model
        self.clear()

    def clear(self) -> None:
        self._root = _Node(token=-1, slot=-1, position=-1, parent=None)
        self._by_age: OrderedDict[_Node, None] = OrderedDict()  # A node is always older than its parent.
        self._store: dict[tuple[int, int], torch.Tensor] = {}

    def next_logits(self, sequences: Sequence[Ids]) -> torch.Tensor:
        """A row of logits for each sequence. None may be longer than `capacity`."""
        try:
            return torch.cat(list(self._passes(sequences)))
        except BaseException:
            self.clear()  # The trie now names keys that were never written.
            raise

    def _passes(self, sequences: Sequence[Ids]) -> Iterator[torch.Tensor]:
        columns: dict[_Node, int] = {}  # The nodes that this pass attends to.
        rows: dict[_Node, list[int]] = {}  # The nodes that it computes, each with the columns of its whole path.
        ends: list[_Node] = []
        for ids in sequences:
            if ends and (len(columns) - len(ids) > _UNRELATED_PER_PASS or len(columns) + len(ids) > self.capacity):
                yield self._forward(columns, rows, ends)
                columns, rows, ends = {}, {}, []
            path, known = self._insert(ids)
            path_columns = [columns.setdefault(node, len(columns)) for node in path]
            for node in path[min(known, len(path) - 1) :]:  # Logits are not stored, so the last is always computed.
                if len(rows) >= _NEW_PER_PASS:
                    yield self._forward(columns, rows, ends)
                    rows, ends = {}, []
                rows[node] = path_columns
            ends.append(path[-1])
        yield self._forward(columns, rows, ends)

    def _insert(self, ids: Ids) -> tuple[list[_Node], int]:
        """The nodes of `ids`, and how many of them were there already."""
        path, node = [], self._root
        for token in ids:
            if token not in node.children:
                break
            node = node.children[token]
            path.append(node)
        known = len(path)
        self._touch(path)
        for token in ids[known:]:
            child = _Node(token=token, slot=self._free_slot(), position=len(path), parent=node)
            node.children[token] = child
            node = child
            self._by_age[child] = None
            path.append(child)
        self._touch(path)
        return path, known

    def _touch(self, path: list[_Node]) -> None:
        for node in reversed(path):
            self._by_age.move_to_end(node)

    def _free_slot(self) -> int:
        if len(self._by_age) < self.capacity:
            return len(self._by_age)
        oldest, _ = self._by_age.popitem(last=False)
        assert oldest.parent
        del oldest.parent.children[oldest.token]
        return oldest.slot

    def _forward(self, columns: dict[_Node, int], rows: dict[_Node, list[int]], ends: list[_Node]) -> torch.Tensor:
        device, dtype = self._model.device, self._model.dtype
        hidden = np.ones((len(rows), len(columns)), dtype=bool)
        for row, (node, path_columns) in enumerate(rows.items()):
            hidden[row, path_columns[: node.position + 1]] = False
        mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill_(torch.from_numpy(hidden), torch.finfo(dtype).min)
        row_of = {node: row for row, node in enumerate(rows)}
        wanted = {node: index for index, node in enumerate(dict.fromkeys(ends))}

        def tensor(values: list[int]) -> torch.Tensor:
            return torch.tensor(values, dtype=torch.long, device=device)

        written, read = tensor([node.slot for node in rows]), tensor([node.slot for node in columns])
        logits: torch.Tensor = self._model(
            input_ids=tensor([node.token for node in rows])[None],
            position_ids=tensor([node.position for node in rows])[None],
            attention_mask=mask.to(device)[None, None],
            cache=_Slots(self._store, self.capacity, written, read),
            use_cache=True,
            logits_to_keep=tensor([row_of[node] for node in wanted] or [0]),
        ).logits[0]
        self.computed_tokens += len(rows)
        return logits[tensor([wanted[node] for node in ends])]


class _Slots(DynamicCache):
    """What the model takes for its cache in one pass: it writes the new slots and reads the attended ones."""

    def __init__(
        self, store: dict[tuple[int, int], torch.Tensor], capacity: int, written: torch.Tensor, read: torch.Tensor
    ) -> None:
        super().__init__()
        self._store, self._capacity, self._written, self._read = store, capacity, written, read

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        return self._exchange((layer_idx, 0), key_states), self._exchange((layer_idx, 1), value_states)

    def _exchange(self, place: tuple[int, int], states: torch.Tensor) -> torch.Tensor:
        by_token = states[0].transpose(0, 1)
        if place not in self._store:
            # Zeros, because a long prompt's later slots are read, though masked, before they are written.
            self._store[place] = by_token.new_zeros((self._capacity, *by_token.shape[1:]))
        self._store[place][self._written] = by_token
        return self._store[place].index_select(0, self._read).transpose(0, 1)[None]
