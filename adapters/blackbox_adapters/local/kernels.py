"""Makes a model that we loaded ourselves quick at the small batches of a search.

On a CPU such a pass spends its time fetching weights, so they are stored small, in the order that they are read.
"""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

Kernel = Callable[[torch.Tensor], torch.Tensor]
Weights = tuple[torch.Tensor, torch.Tensor | None]  # A linear layer's weight and bias.

_LARGEST_PACKED = 4 * 2**30  # Bytes. The packed weights are a second copy.
_USUAL_ROWS = 16
_READ_THE_FIRST_TOKEN = ("Bert", "DistilBert", "Roberta", "XLMRoberta", "Camembert")

log = logging.getLogger("blackbox_mcts")


def has_fast_bfloat16() -> bool:
    """Without AMX, Intel's bfloat16 instructions are slower than float32. AMD's are quicker."""
    has = torch.cpu.get_capabilities()
    return bool(has.get("amx_bf16") or (has.get("avx512_bf16") and not has["cpu_name"].startswith("Intel")))


def speed_up(model: Any, dtype: str, *, spare: Iterable[torch.nn.Module] = ()) -> None:
    """Under "auto", float32 weights may be kept in float16, with the arithmetic in float32.

    The layers in `spare` are left for the caller to pack.
    """
    on_x86 = model.device.type == "cpu" and "fbgemm" in torch.backends.quantized.supported_engines
    packs = on_x86 and model.get_memory_footprint() <= _LARGEST_PACKED
    rounds = packs and dtype == "auto" and model.dtype == torch.float32
    model.packing = "int8" if dtype == "int8" else "rounded" if rounds else "exact" if packs else None
    model.may_pack_twice = dtype == "auto" and model.packing == "exact"
    if isinstance(head := model.get_output_embeddings(), torch.nn.Linear) and (
        model.packing in ("int8", "rounded") or model.dtype.itemsize == 2
    ):
        model.set_output_embeddings(CentredHead(head))
    _finish_first_token_only(model)
    for module in model.modules():
        if isinstance(module, NewGELUActivation):
            module.forward = torch.nn.GELU("tanh").forward  # type: ignore[method-assign]  # One kernel, not eight.
    spared = set(spare)
    layers = [each for each in model.modules() if type(each) in (torch.nn.Linear, Conv1D) and each not in spared]
    layers = layers[::-1] if model.packing else []  # The largest is last.
    weights = ((each.weight.T if isinstance(each, Conv1D) else each.weight, each.bias) for each in layers)
    for layer, kernel in zip(layers, kernels_for(weights, model.packing), strict=True):
        layer.forward = kernel  # It keeps its own weight too, because some architectures read it.


def kernels_for(layers: Iterable[Weights], packing: str | None) -> list[Kernel]:
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(partial(_kernel, packing=packing), layers))


def _kernel(layer: Weights, *, packing: str | None) -> Kernel:
    """The packed forms are torch's private operators, which a release or a device may lack."""
    weight, bias = layer[0].detach(), None if layer[1] is None else layer[1].detach()
    if packing:
        try:
            kernel = _PACKERS[packing](weight.contiguous(), bias)
            kernel(weight.new_zeros(1, weight.shape[1]))
            return kernel
        except (AttributeError, RuntimeError, TypeError):
            log.debug("A layer's weights stay as they are.", exc_info=True)
    plain = partial(torch.nn.functional.linear, weight=weight, bias=bias)
    return (lambda states: plain(states.to(weight.dtype)).to(states.dtype)) if packing == "twice" else plain


def _exact(weight: torch.Tensor, bias: torch.Tensor | None) -> Kernel:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
    linear = torch.ops.mkldnn._linear_pointwise.op
    return lambda states: linear(states, packed, bias, "none", [], "")


def _rounded(weight: torch.Tensor, bias: torch.Tensor | None) -> Kernel:
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    linear = torch.ops.quantized.linear_dynamic_fp16.op  # Without the wrapper's checks in Python.
    return lambda states: linear(states, packed)


def _int8(weight: torch.Tensor, bias: torch.Tensor | None) -> Kernel:
    scales = (weight.abs().amax(1).clamp(min=1e-12) / 127).bfloat16()
    whole = (weight.float() / scales[:, None]).round().clamp(-127, 127).to(torch.int8)

    def linear(states: torch.Tensor) -> torch.Tensor:
        rows = states.reshape(-1, states.shape[-1]).bfloat16().contiguous()
        product = torch._weight_int8pack_mm(rows, whole, scales).to(states.dtype).view(*states.shape[:-1], -1)
        return product if bias is None else product + bias

    return linear


def _twice(weight: torch.Tensor, bias: torch.Tensor | None) -> Kernel:
    """The states' type chooses. bfloat16 is the quicker for many rows, and float16 weights are for a few."""
    many, few = _exact(weight, bias), _rounded(weight.float(), None if bias is None else bias.float())
    return lambda states: few(states) if states.dtype is torch.float32 else many(states)


_PACKERS = {"exact": _exact, "rounded": _rounded, "int8": _int8, "twice": _twice}


class CentredHead(torch.nn.Module):
    """An output layer for 16-bit weights. GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5.

    The part that all logits share is therefore computed apart, in float32.
    """

    def __init__(self, head: torch.nn.Linear) -> None:
        super().__init__()
        weight = head.weight.detach().float()
        self._shared = weight.mean(0)
        self._rest = torch.nn.Linear(head.in_features, head.out_features, device="meta")
        self._rest.weight = torch.nn.Parameter((weight - self._shared).to(head.weight.dtype))
        self._rest.bias = head.bias
        self.weight = head.weight  # Some architectures read its type.

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self._rest(hidden).float() + (hidden.float() @ self._shared)[..., None]
        return logits


def _finish_first_token_only(classifier: Any) -> None:
    """These classifiers read one position, so their last layer can stop at the attention for the others."""
    if type(classifier).__name__.removesuffix("ForSequenceClassification") not in _READ_THE_FIRST_TOKEN:
        return
    base = classifier.base_model
    last = (base.transformer if hasattr(base, "transformer") else base.encoder).layer[-1]
    for name, layer in last.named_modules():
        if name in ("attention.output.dense", "intermediate.dense", "attention.out_lin", "ffn.lin1"):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1])  # The residual sum broadcasts it.
