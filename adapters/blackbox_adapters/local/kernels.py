"""Makes a model that we loaded ourselves quick at the small batches of a search.

On a CPU such a pass spends its time fetching weights, so they are stored small, in the order that they are read.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_LARGEST_PACKED = 4 * 2**30  # Bytes. The packed weights are a second copy.
_USUAL_ROWS = 16
_READ_THE_FIRST_TOKEN = ("Bert", "DistilBert", "Roberta", "XLMRoberta", "Camembert")


def has_fast_bfloat16() -> bool:
    """Without AMX, Intel's bfloat16 instructions are slower than float32. AMD's are quicker."""
    has = torch.cpu.get_capabilities()
    return bool(has.get("amx_bf16") or (has.get("avx512_bf16") and not has["cpu_name"].startswith("Intel")))


def _has_bfloat16() -> bool:
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def speed_up(model: Any, *, may_round: bool) -> None:
    """With `may_round`, float32 weights may be kept in float16. The arithmetic stays in float32."""
    on_x86 = model.device.type == "cpu" and "fbgemm" in torch.backends.quantized.supported_engines
    packs = on_x86 and model.get_memory_footprint() <= _LARGEST_PACKED
    model.rounds_weights = packs and may_round and model.dtype == torch.float32
    if isinstance(head := model.get_output_embeddings(), torch.nn.Linear) and (
        model.rounds_weights or model.dtype.itemsize == 2
    ):
        model.set_output_embeddings(CentredHead(head))
    _finish_first_token_only(model)
    for module in model.modules():
        if isinstance(module, NewGELUActivation):
            module.forward = torch.nn.GELU("tanh").forward  # type: ignore[method-assign]  # One kernel, not eight.
    layers = [module for module in model.modules() if packs and type(module) in (torch.nn.Linear, Conv1D)]
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        list(threads.map(partial(_pack, in_float16=model.rounds_weights), reversed(layers)))  # The largest is last.


def _pack(layer: Any, *, in_float16: bool) -> None:
    """The layer keeps its own weight too, because some architectures read it."""
    weight = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).detach().contiguous()
    bias = None if layer.bias is None else layer.bias.detach()
    if in_float16:
        halved = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        layer.forward = lambda states: torch.ops.quantized.linear_dynamic_fp16(states, halved)
    elif weight.dtype == torch.float32 or (weight.dtype == torch.bfloat16 and _has_bfloat16()):
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        layer.forward = lambda states: torch.ops.mkldnn._linear_pointwise(states, packed, bias, "none", [], "")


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
