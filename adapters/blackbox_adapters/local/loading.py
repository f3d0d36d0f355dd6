"""Loads a transformers model onto the right device, and runs it there."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import torch
import transformers

from blackbox_adapters.local.decoders import is_like_llama
from blackbox_adapters.local.kernels import has_fast_bfloat16, speed_up
from blackbox_mcts.errors import InputError, ProviderError, describe, require_choice

Item = TypeVar("Item")
Answer = TypeVar("Answer")

DTYPES = ("auto", "float32", "bfloat16", "float16")

# Two models that each use every core are slower side by side than in turn. Each thread that runs one also gets its
# own OpenMP team, and with more members than cores they sleep between operators, which doubles a small model's time.
_cpu_thread = ThreadPoolExecutor(1, thread_name_prefix="blackbox-mcts-cpu")


def load_for_inference(
    auto_class: Any, model: Any, tokenizer: Any, *, device: str | None, dtype: str
) -> tuple[Any, Any]:
    """`load`, in the quickest form that `dtype` allows. A model that the caller built is left as it is."""
    require_choice("dtype", dtype, (*DTYPES, "int8"))
    if isinstance(model, torch.nn.Module):
        return load(auto_class, model, tokenizer, device=device, dtype=dtype)
    loaded, tokenizer = load(auto_class, model, tokenizer, device=device, dtype=_choose_dtype(dtype, device))
    spare = loaded.model.layers.modules() if is_like_llama(loaded) else ()
    thread_for(loaded).submit(speed_up, loaded, dtype, spare=spare).result()
    return loaded, tokenizer


def load(
    auto_class: Any, model: Any, tokenizer: Any, *, device: str | None, dtype: str, **new_head: Any
) -> tuple[Any, Any]:
    """`model` is a name on the hub, a folder, or a model that is already built and stays where it is by default.

    `new_head` holds the settings of an output layer that is yet to be trained.
    """
    require_choice("dtype", dtype, DTYPES)
    if isinstance(model, torch.nn.Module):
        if tokenizer is None:
            raise InputError("a model that is already loaded needs its tokenizer; pass tokenizer=.")
        model = model.to(_choose_device(device)) if device else model
        return (model if dtype == "auto" else model.to(getattr(torch, dtype))).eval(), tokenizer
    chosen = _choose_device(device)
    try:
        loaded, report = auto_class.from_pretrained(str(model), dtype=dtype, output_loading_info=True, **new_head)
        tokenizer = tokenizer or transformers.AutoTokenizer.from_pretrained(str(model))
    except Exception as error:  # The hub, the file formats and each architecture raise their own kinds.
        raise ProviderError(
            f"cannot load the model {str(model)!r}; pass a name on huggingface.co or a folder ({describe(error)})"
        ) from error
    if not new_head and any(not key.startswith("pooler.") for key in report["missing_keys"]):
        raise InputError(
            f"{str(model)!r} was not trained as a {type(loaded).__name__}, so its output would be random; "
            "pass a model that was."
        )
    return loaded.to(chosen).eval(), tokenizer


def thread_for(model: Any) -> Executor:
    return _cpu_thread if model.device.type == "cpu" else ThreadPoolExecutor(1, thread_name_prefix="blackbox-mcts-gpu")


def mixed_precision(model: Any) -> torch.autocast:
    """For training: the weights stay in float32, and the arithmetic is in bfloat16 where that is quicker."""
    quicker = _choose_dtype("auto", str(model.device)) == "bfloat16"
    return torch.autocast(model.device.type, torch.bfloat16, enabled=quicker)


class Halving(Generic[Item, Answer]):
    """Runs a batch in parts, and halves their size for good whenever the device's memory runs out."""

    def __init__(self, run: Callable[[list[Item]], Sequence[Answer]], size: int) -> None:
        self._run = run
        self.size = size

    def __call__(self, items: list[Item]) -> list[Answer]:
        answers: list[Answer] = []
        while part := items[len(answers) : len(answers) + self.size]:
            try:
                answers += self._run(part)
            except torch.OutOfMemoryError:
                if len(part) == 1:
                    raise ProviderError(
                        "the device ran out of memory for a single text; use a smaller model, dtype or cache_tokens."
                    ) from None
                self.size = len(part) // 2
        return answers


def context_of(model: Any) -> int | None:
    context: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return context


def _choose_dtype(name: str, device: str | None) -> str:
    if name not in ("auto", "int8"):
        return name
    kind = _choose_device(device).type
    if kind == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return "bfloat16"
    if kind == "cpu":
        return "bfloat16" if has_fast_bfloat16() else "float32"
    return "auto"  # The checkpoint's own.


def _choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"the device {name!r} is not available; pass cpu, or leave it out.") from error


def identity_of(name: str, model: Any) -> str:
    """Weights can change under one name, so a sample of them is part of it."""
    sample = [parameter.detach().flatten()[:64].float().tolist() for parameter in model.parameters()]
    precision = f"{model.dtype} {model.packing}" if model.packing in ("rounded", "int8") else model.dtype
    return f"transformers {name} {precision} {hashlib.sha256(repr(sample).encode()).hexdigest()[:16]}"
