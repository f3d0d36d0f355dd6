"""Keys and values that prefixes share, so that a new node costs one token of compute.

A block holds one prompt and what branches from it, in the order that it was computed. Attention reads a block where it
lies, and a mask hides the other branches. A text that would have too much to hide moves to a block of its own.
"""

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

Ids = tuple[int, ...]

_HIDDEN_ANYWAY = 512  # Tokens of other branches. Beyond these, a text may hide twice its own length.
_IDLE_BLOCKS = 32  # Enough for a batch's rows between two requests, and few enough that memory soon stops growing.
_SPARE_ROOM = 64  # Tokens.


class Block:
    def __init__(self) -> None:
        self.size = 0
        self.computed = 0  # The slots from here on are promised to the pass under way.
        self.slot_after: dict[tuple[int, int], int] = {}  # By the slot before, and the token.
        self.layers: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # Each is [1, heads, slots, width].

    def find(self, ids: Ids) -> "array[int]":
        """The slots of the longest start of `ids` that it holds."""
        slots, slot = array("q"), -1
        for token in ids:
            if (slot := self.slot_after.get((slot, token), -1)) < 0:
                break
            slots.append(slot)
        return slots

    def extend(self, slots: "array[int]", ids: Ids) -> int:
        """Give the rest of `ids` their slots. Returns how many of all its tokens had one already."""
        known = len(slots)
        for token in ids[len(slots) :]:
            slots.append(slot := self.slot_after.setdefault((slots[-1] if slots else -1, token), self.size))
            known += slot < self.size
            self.size += slot == self.size
        return known

    def copy_of(self, slots: "array[int]", ids: Ids) -> tuple["Block", "array[int]"]:
        """A new block with one text alone."""
        kept, block, own = [slot for slot in slots if slot < self.computed], Block(), array("q")
        block.extend(own, ids[: len(kept)])
        block.computed = len(kept)
        index = torch.tensor(kept)
        for layer, (keys, values) in self.layers.items() if kept else ():
            index = index.to(keys.device)
            block.layers[layer] = keys.index_select(2, index), values.index_select(2, index)
        return block, own

    def with_room(self, layer: int, keys: torch.Tensor, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """A layer's store for states like these."""
        old = self.layers.get(layer) or (keys[:, :, :0], values[:, :, :0])
        if old[0].shape[2] < self.size:
            room = self.size + max(_SPARE_ROOM, self.size // 4)
            keys, values = (each.new_empty(1, each.shape[1], room, each.shape[3]) for each in old)
            keys[:, :, : old[0].shape[2]], values[:, :, : old[0].shape[2]] = old
            self.layers[layer] = keys, values
        return self.layers[layer]


@dataclass(eq=False)
class Cursor:
    """Where a growing text was last, so that its next step need not look for it."""

    block: Block | None = None
    slots: "array[int]" = field(default_factory=lambda: array("q"))


@dataclass(frozen=True)
class Stretch:
    """The positions `start` to `stop` of a text, which are to be computed."""

    block: Block
    ids: Ids
    slots: "array[int]"
    start: int
    stop: int

    @property
    def end(self) -> tuple[Block, int]:
        """The same for stretches that give the same logits."""
        return self.block, self.slots[self.stop - 1]


class PrefixCache:
    """Past `capacity` tokens it forgets the blocks unused for longest, and then lets texts wait. One always goes on."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._blocks: OrderedDict[Block, None] = OrderedDict()

    @property
    def tokens(self) -> int:
        return sum(block.size for block in self._blocks)

    @property
    def bytes_of_a_token(self) -> int:
        layers = next(iter(self._blocks), Block()).layers.values()
        return sum(each.nbytes // each.shape[2] for pair in layers for each in pair)

    def clear(self) -> None:
        while self._blocks:
            self._forget_oldest()

    def place(self, texts: Sequence[tuple[Ids, Cursor]]) -> list[Stretch]:
        """For the first of `texts`, as many as there is room for. Logits are not kept, so no stretch is empty."""
        stretches: list[Stretch] = []
        in_use: set[Block] = set()
        for ids, cursor in texts:
            block, slots = self._nearest(ids, cursor)
            stays = _may_stay(block, len(slots), len(ids))
            needed = len(ids) + (block.size - len(slots)) * stays
            if (
                in_use
                and not (stays and block in in_use)
                and sum(each.size for each in in_use) + needed > self.capacity
            ):
                break
            block, slots = (block, slots) if stays else block.copy_of(slots, ids)
            stretches.append(Stretch(block, ids, slots, min(block.extend(slots, ids), len(ids) - 1), len(ids)))
            cursor.block, cursor.slots = block, slots
            in_use.add(block)
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while (idle := len(self._blocks) - len(in_use)) and (idle > _IDLE_BLOCKS or self.tokens > self.capacity):
            self._forget_oldest()
        return stretches

    def _nearest(self, ids: Ids, cursor: Cursor) -> tuple[Block, "array[int]"]:
        if cursor.block is not None and cursor.block in self._blocks:
            return cursor.block, cursor.slots
        found = ((block, block.find(ids)) for block in self._blocks)
        return max(found, key=lambda pair: (len(pair[1]), -pair[0].size), default=(Block(), array("q")))

    def _forget_oldest(self) -> None:
        block, _ = self._blocks.popitem(last=False)
        block.layers.clear()  # A cursor may outlive it.


def _may_stay(block: Block, known: int, length: int) -> bool:
    hidden = block.size - known
    return not hidden or (2 * known >= length and hidden <= _HIDDEN_ANYWAY + 2 * known)
