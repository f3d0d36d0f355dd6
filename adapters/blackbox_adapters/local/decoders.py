"""Runs a model's layers over a `Pass`, which does their attention."""

import copy
from typing import Any, Protocol

import torch
import transformers
from torch.nn.functional import rms_norm

from blackbox_adapters.local.kernels import Kernel, Weights, kernels_for
from blackbox_adapters.local.passes import Pass

_ATTENTION = "blackbox_mcts"
_LIKE_LLAMA = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM")
_FEW_ROWS = 6


class Decoder(Protocol):
    def __call__(self, flat: Pass, /) -> torch.Tensor:
        """The logits after each of its stretches."""


class AnyDecoder:
    """The model's own layers. Only a copy, which shares the weights, is given our attention."""

    def __init__(self, model: Any) -> None:
        self._model = copy.deepcopy(model, {id(each): each for each in (*model.parameters(), *model.buffers())})
        self._model.set_attn_implementation(_ATTENTION)

    def __call__(self, flat: Pass, /) -> torch.Tensor:
        logits: torch.Tensor = self._model(
            input_ids=flat.tokens,
            position_ids=flat.positions,
            use_cache=False,
            logits_to_keep=flat.last_rows,
            flat=flat,
        ).logits[0]
        return logits


def _attend(
    module: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, _: object, *, flat: Pass, **own: Any
) -> tuple[torch.Tensor, None]:
    attended = flat.attend(module.layer_idx, queries, keys, values, own.get("scaling"), own.get("sliding_window"))
    return attended.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(_ATTENTION, _attend)


def is_like_llama(model: Any) -> bool:
    return type(model).__name__ in _LIKE_LLAMA


class LlamaDecoder:
    """The commonest layers, in a third of the calls. At a batch of one, calls cost a small model as much as weights."""

    def __init__(self, model: Any) -> None:
        self._base, self._head = model.model, model.get_output_embeddings()
        self._layers = [_LlamaLayer(layer, model) for layer in model.model.layers]
        self._dtype, self._dtype_of_few = model.dtype, torch.float32 if model.may_pack_twice else model.dtype

    def drop_originals(self) -> None:
        """The kernels hold what they need. After this, the model's own layers cannot run."""
        for weight in (each for each in self._base.layers.parameters() if each.ndim == 2):
            weight.data = weight.new_empty(0)

    def __call__(self, flat: Pass, /) -> torch.Tensor:
        states = self._base.embed_tokens(flat.tokens)
        states = states.to(self._dtype_of_few) if states.shape[1] <= _FEW_ROWS else states
        cos, sin = self._base.rotary_emb(states, flat.positions)
        sin[..., : sin.shape[-1] // 2].neg_()  # Then a roll does for the rotation of halves.
        for layer in self._layers:
            states = layer.attend(states, cos, sin, flat)
            states = layer.feed(states[:, flat.last_rows] if layer is self._layers[-1] else states)
        logits: torch.Tensor = self._head(self._base.norm(states).to(self._dtype))[0]
        return logits


class _LlamaLayer:
    def __init__(self, layer: Any, model: Any) -> None:
        attention, mlp, config = layer.self_attn, layer.mlp, model.config
        groups = (
            (attention.q_proj, attention.k_proj, attention.v_proj),
            (attention.o_proj,),
            (mlp.gate_proj, mlp.up_proj),
            (mlp.down_proj,),
        )
        packing, self._stored = "twice" if model.may_pack_twice else model.packing, model.dtype
        self._project, self._mix, self._widen, self._narrow = kernels_for(map(_joined, groups), packing)
        self._norms = _rms_norm(layer.input_layernorm), _rms_norm(layer.post_attention_layernorm)
        self._head_norms = (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else None
        self._activate = mlp.act_fn.forward
        self._heads, self._width = (config.num_attention_heads, config.num_key_value_heads), attention.head_dim
        self._index, self._scale = attention.layer_idx, attention.scaling
        self._window = getattr(attention, "sliding_window", getattr(config, "sliding_window", None))

    def attend(self, states: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, flat: Pass) -> torch.Tensor:
        count, (own, shared) = states.shape[1], self._heads
        projected = self._project(self._norms[0](states))
        turned, values = (
            projected.view(1, count, -1, self._width).transpose(1, 2).split_with_sizes((own + shared, shared), 1)
        )
        if self._head_norms:
            turned = torch.cat([self._head_norms[0](turned[:, :own]), self._head_norms[1](turned[:, own:])], 1)
        turned = (turned * cos).addcmul_(turned.roll(self._width // 2, -1), sin).to(self._stored)
        queries, keys = turned.split_with_sizes(self._heads, 1)
        attended = flat.attend(self._index, queries, keys, values.to(self._stored), self._scale, self._window)
        return self._mix(attended.transpose(1, 2).reshape(1, count, -1).to(states.dtype)).add_(states)

    def feed(self, states: torch.Tensor) -> torch.Tensor:
        gate, up = self._widen(self._norms[1](states)).chunk(2, -1)
        return self._narrow(self._activate(gate).mul_(up)).add_(states)


def _rms_norm(layer: Any) -> Kernel:
    """On a CPU, torch's own is a dozen calls."""
    weight, size = layer.weight.detach(), len(layer.weight)
    scaled, least = weight.float() * size**0.5, torch.tensor(size * layer.variance_epsilon).sqrt()

    def norm(states: torch.Tensor) -> torch.Tensor:
        if states.dtype is torch.float32 and states.is_cpu:
            return states.mul(scaled).div_(torch.linalg.vector_norm(states, 2, -1, True).hypot_(least))
        return rms_norm(states, (size,), weight, layer.variance_epsilon)

    return norm


@torch.no_grad()
def _joined(layers: tuple[Any, ...]) -> Weights:
    """One layer for several that read the same states. Their own weights become views of it, so none is held twice."""
    weight = torch.cat([each.weight for each in layers])
    for each, part in zip(layers, weight.split([len(each.weight) for each in layers]), strict=True):
        each.weight.data = part
    return weight, None if layers[0].bias is None else torch.cat([each.bias for each in layers])
