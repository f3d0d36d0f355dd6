"""The logits after each of some texts, from what is cached of them where the architecture allows."""

import logging
from collections.abc import Sequence
from typing import Any

import psutil
import torch

from blackbox_adapters.local.decoders import AnyDecoder, Decoder, LlamaDecoder, is_like_llama
from blackbox_adapters.local.passes import passes_over
from blackbox_adapters.local.prefix_cache import Cursor, Ids, PrefixCache, Stretch

_SHARE_OF_FREE_MEMORY = 0.25
_TRIAL = (5, 6, 7), (5, 6, 9), (5, 6, 10, 11)

log = logging.getLogger("blackbox_mcts")


class NextLogits:
    def __init__(self, model: Any, cache_tokens: int | None, *, is_ours: bool) -> None:
        """A model that is not ours is never changed."""
        self._model, self._device = model, model.device
        self.cache = PrefixCache(sum(map(len, _TRIAL)))
        self.computed_tokens = 0
        kinds: list[Any] = [LlamaDecoder] * (is_ours and is_like_llama(model)) + [AnyDecoder]
        self._decoder = next(filter(None, map(self._if_exact, kinds if model.is_backend_compatible() else ())), None)
        if isinstance(self._decoder, LlamaDecoder):
            self._decoder.drop_originals()
        token_bytes = max(1, self.cache.bytes_of_a_token)
        self.cache = PrefixCache(cache_tokens or int(_SHARE_OF_FREE_MEMORY * _free_memory(self._device) / token_bytes))
        # A layer names its sliding window, but not the chunks that it attends in.
        self._longest = getattr(model.config.get_text_config(), "attention_chunk_size", None) or float("inf")

    @property
    def is_cached(self) -> bool:
        return self._decoder is not None

    def __call__(self, texts: Sequence[tuple[Ids, Cursor]]) -> torch.Tensor:
        if self._decoder and all(len(ids) <= self._longest for ids, _ in texts):
            return self._cached(self._decoder, texts)
        logits = {ids: self._plain(ids) for ids in dict.fromkeys(ids for ids, _ in texts)}
        return torch.stack([logits[ids] for ids, _ in texts])

    def _cached(self, decoder: Decoder, texts: Sequence[tuple[Ids, Cursor]]) -> torch.Tensor:
        rows: list[torch.Tensor] = []
        try:
            while len(rows) < len(texts):
                rows += self._compute(decoder, self.cache.place(texts[len(rows) :]))
        except BaseException:
            self.cache.clear()  # It now names keys that were never written.
            raise
        return torch.stack(rows)

    def _compute(self, decoder: Decoder, stretches: list[Stretch]) -> list[torch.Tensor]:
        distinct: dict[object, Stretch] = {}
        for each in stretches:
            distinct.setdefault(each.end, each)
        logits: dict[object, torch.Tensor] = {}
        for flat in passes_over(list(distinct.values()), self._device):
            logits.update(zip((each.end for each in flat.stretches), decoder(flat), strict=True))
            self.computed_tokens += flat.tokens.numel()
        for each in stretches:
            each.block.computed = each.block.size
        return [logits[each.end] for each in stretches]

    def _plain(self, ids: Ids) -> torch.Tensor:
        logits: torch.Tensor = self._model(torch.tensor([ids], device=self._device), use_cache=False).logits
        return logits[0, -1].clone()

    def _if_exact(self, kind: Any) -> Decoder | None:
        """Some architectures (recurrent, ALiBi) cannot take a flat pass, so it is compared with a plain one."""
        try:
            decoder: Decoder = kind(self._model)
            with torch.inference_mode():
                self.cache.clear()
                self._cached(decoder, [(_TRIAL[0], Cursor())])
                ours = self._cached(decoder, [(ids, Cursor()) for ids in _TRIAL[1:]])[-1].float().softmax(-1)
                plain = self._plain(_TRIAL[-1]).float().softmax(-1)
        except Exception:
            log.debug("%s cannot run this model.", kind.__name__, exc_info=True)
            return None
        is_rough = self._model.dtype != torch.float32 or getattr(self._model, "packing", None) in ("rounded", "int8")
        return decoder if (ours - plain).abs().sum() < (0.2 if is_rough else 1e-3) else None


def _free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
