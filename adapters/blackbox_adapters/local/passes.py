"""One forward pass over the new tokens of many texts. They form one flat sequence, so there is no padding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from blackbox_adapters.local.prefix_cache import Block, Stretch

_TOKENS_PER_PASS = 512


class Pass:
    """All that it needs from the host is sent to the device before the first layer."""

    def __init__(self, stretches: Sequence[Stretch], device: torch.device) -> None:
        """Those of one block must be next to each other."""
        self.stretches = stretches
        ends = list(accumulate(each.stop - each.start for each in stretches))
        tokens = [token for each in stretches for token in each.ids[each.start : each.stop]]
        positions = [position for each in stretches for position in range(each.start, each.stop)]
        self.tokens, self.positions = torch.tensor([tokens, positions], device=device)[:, None]
        self.last_rows = torch.tensor([end - 1 for end in ends], device=device)
        self._groups = [_Group(block, list(own), device) for block, own in groupby(stretches, lambda each: each.block)]

    def attend(
        self,
        layer: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        """Each tensor is [1, heads, tokens, width]. The keys and values are stored on the way."""
        if len(self._groups) == 1:
            return self._groups[0].attend(layer, queries, keys, values, scale, window)
        sizes = [group.rows for group in self._groups]
        parts = zip(self._groups, queries.split(sizes, 2), keys.split(sizes, 2), values.split(sizes, 2), strict=True)
        return torch.cat([group.attend(layer, q, k, v, scale, window) for group, q, k, v in parts], 2)


def passes_over(stretches: Sequence[Stretch], device: torch.device) -> Iterator[Pass]:
    by_block: dict[Block, list[Stretch]] = {}
    for each in stretches:
        by_block.setdefault(each.block, []).append(each)
    taken, room = list[Stretch](), _TOKENS_PER_PASS
    for each in (each for own in by_block.values() for each in own):
        while each.stop - each.start > room:
            yield Pass([*taken, replace(each, stop=each.start + room)] if room else taken, device)
            taken, room, each = [], _TOKENS_PER_PASS, replace(each, start=each.start + room)
        taken.append(each)
        room -= each.stop - each.start
    yield Pass(taken, device)


class _Group:
    """A pass's tokens in one block."""

    def __init__(self, block: Block, stretches: list[Stretch], device: torch.device) -> None:
        self._block, self._stretches = block, stretches
        written = [slot for each in stretches for slot in each.slots[each.start : each.stop]]
        self.rows, self._read = len(written), max(written) + 1
        self._written = torch.tensor(written, device=device)
        self._masks: dict[int | None, torch.Tensor] = {}
        self._is_alone = len(stretches) == 1 and stretches[0].stop == self._read

    def attend(
        self,
        layer: int,
        queries: torch.Tensor,
        keys: torch.Tensor,
        values: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        all_keys, all_values = self._block.with_room(layer, keys, values)
        keys = all_keys.index_copy_(2, self._written, keys).narrow(2, 0, self._read)
        values = all_values.index_copy_(2, self._written, values).narrow(2, 0, self._read)
        is_plain = self._is_alone and self.rows in (1, self._read) and (window or self._read) >= self._read
        mask = None if is_plain else self._mask(window, queries)
        if self.rows == 1:  # The heads that share a key stand in as rows, so that it is read once.
            folded = queries.reshape(1, keys.shape[1], -1, keys.shape[3])
            return scaled_dot_product_attention(folded, keys, values, mask, scale=scale).reshape(
                1, queries.shape[1], 1, -1
            )
        return scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=is_plain, scale=scale, enable_gqa=True
        )

    def _mask(self, window: int | None, like: torch.Tensor) -> torch.Tensor:
        if window not in self._masks:
            hidden = np.concatenate([self._hidden(each, window or self._read) for each in self._stretches])
            mask = torch.zeros(hidden.shape, dtype=like.dtype).masked_fill_(torch.from_numpy(hidden), -torch.inf)
            self._masks[window] = mask.to(like.device, non_blocking=True)
        return self._masks[window]

    def _hidden(self, stretch: Stretch, window: int) -> np.ndarray:
        position_in = np.full(self._read, stretch.stop)  # Another branch's slots count as yet to come.
        position_in[np.array(stretch.slots[: stretch.stop])] = np.arange(stretch.stop)
        own = np.arange(stretch.start, stretch.stop)[:, None]
        hidden: np.ndarray = (position_in > own) | (position_in <= own - window)
        return hidden
