"""An encoder, with or without a classifier on top, that reads batches of texts on its own thread."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from blackbox_adapters.local.loading import Halving, context_of, load_for_inference, thread_for
from blackbox_mcts.errors import InputError, require_count
from blackbox_mcts.runtime.batching import Batcher
from blackbox_mcts.runtime.tasks import gather

Reading = tuple[str] | tuple[str, str]  # A text, or a pair of them.

_BATCH = 256
_TOKENS_PER_PASS = 1024  # On a CPU, where more no longer fit its caches.
_TOKENS_PER_GPU_PASS = 16_384
_SHORT_TEXT = 16  # Characters.
_REMEMBERED_TEXTS = 10_000
_SPARE_TOKENS = 4  # In a window, which may come out a little longer when it is tokenised again.
_CHARACTERS_PER_TOKEN = 32  # Generous: text beyond this could never be read, so it is not even tokenised.


class TextModel:
    """Gives a classifier's logits."""

    _auto_class: Any = transformers.AutoModelForSequenceClassification

    def __init__(self, model: Any, tokenizer: Any, *, device: str | None, dtype: str) -> None:
        self._model, self._tokenizer = load_for_inference(
            self._auto_class, model, tokenizer, device=device, dtype=dtype
        )
        self._tokenizer.truncation_side = "left"  # The end is what the search is choosing.
        # Some position tables reserve two places.
        limit = self._tokenizer.model_max_length
        context = context_of(self._model)
        self._limit = limit if context and limit <= context else min(limit, (context or 4096) - 2)
        self._batcher = Batcher(Halving(self._run_or_recall, _BATCH), size=_BATCH, thread=thread_for(self._model))
        self._splitter = Batcher(self._split_all, size=_BATCH, thread=thread_for(self._model))
        self._remembered: dict[Reading, list[float]] = {}
        config = self._model.config
        self.name = config.name_or_path or type(self._model).__name__
        self.labels = [config.id2label[index] for index in range(config.num_labels)]
        self.independent_labels = config.num_labels == 1 or config.problem_type == "multi_label_classification"

    def find_label(self, label: str | int) -> int:
        if isinstance(label, int):
            require_count("label", label, least=0, most=len(self.labels) - 1)
            return label
        if label in self.labels:
            return self.labels.index(label)
        folded = [known.casefold() for known in self.labels]
        if label.casefold() not in folded:
            raise InputError(f"{self.name} has no label {label!r}; pass one of {', '.join(self.labels)}.")
        return folded.index(label.casefold())

    async def outputs(self, readings: Sequence[Reading]) -> list[list[float]]:
        return await gather(map(self._batcher.submit, readings))

    async def earlier_windows(self, text: str, paired_with: Sequence[str] = ()) -> list[str]:
        """Overlapping parts of `text` that cover what is cut from its left. There are none if it fits.

        Each leaves room for the longest of `paired_with`.
        """
        pair = max(paired_with, key=len, default="")
        most_tokens = len((text + pair).encode(errors="replace")) + 2 * _SPARE_TOKENS
        return [] if most_tokens <= self._limit else await self._splitter.submit((text, pair))

    def _split_all(self, readings: list[tuple[str, str]]) -> list[list[str]]:
        """On the model's thread, since a tokenizer cannot be used from two at once."""
        return [self._split(*reading) for reading in readings]

    def _split(self, text: str, pair: str) -> list[str]:
        ids, of_pair = self._tokenizer([text, pair], add_special_tokens=False, verbose=False)["input_ids"]
        room = self._limit - len(of_pair) - self._tokenizer.num_special_tokens_to_add(pair=bool(pair))
        size = max(1, room - _SPARE_TOKENS)
        stride = size - size // 4  # So that a phrase at the edge of one window is whole in the next.
        starts = range(0, len(ids) - size, stride) if len(ids) > room else ()
        return [self._tokenizer.decode(ids[start : start + size]) for start in starts]

    def _run_or_recall(self, readings: list[Reading]) -> list[list[float]]:
        """Every search asks about the same few thousand single words, so short texts are remembered."""
        if len(self._remembered) > _REMEMBERED_TEXTS:
            self._remembered.clear()
        new = [reading for reading in dict.fromkeys(readings) if reading not in self._remembered]
        logits = dict(zip(new, self._run(new), strict=True))
        self._remembered.update({reading: logits[reading] for reading in new if len(reading[0]) <= _SHORT_TEXT})
        return [logits.get(reading) or self._remembered[reading] for reading in readings]

    def _run(self, readings: list[Reading]) -> list[list[float]]:
        """Texts of a similar length share a pass, so that little of it is padding."""
        encoded = [self._encode(reading) for reading in readings]
        on_cpu = self._model.device.type == "cpu"  # Elsewhere a pass costs more than its padding does.
        waiting = sorted(range(len(encoded)), key=lambda row: -len(encoded[row]["input_ids"]))
        logits: dict[int, list[float]] = {}
        while waiting:
            longest = len(encoded[waiting[0]]["input_ids"])
            room, shortest = (_TOKENS_PER_PASS, 0.85 * longest - 1) if on_cpu else (_TOKENS_PER_GPU_PASS, 0)
            size = max(1, room // longest) if self._tokenizer.pad_token else 1
            rows = [row for row in waiting[:size] if len(encoded[row]["input_ids"]) >= shortest]
            waiting = waiting[len(rows) :]
            batch = self._tokenizer.pad([encoded[row] for row in rows], padding=len(rows) > 1, return_tensors="pt")
            with torch.inference_mode():
                output = self._forward(batch.to(self._model.device))
            logits.update(zip(rows, output.float().tolist(), strict=True))
        return [logits[row] for row in range(len(readings))]

    def _forward(self, batch: Any) -> torch.Tensor:
        logits: torch.Tensor = self._model(**batch).logits
        return logits

    def _encode(self, reading: Reading) -> Any:
        text = reading[0][-self._limit * _CHARACTERS_PER_TOKEN :] or " "
        return self._tokenizer(text, *reading[1:], truncation="only_first", max_length=self._limit)


class Embedder(TextModel):
    """Gives the mean of the last hidden states, scaled to length 1."""

    _auto_class = transformers.AutoModel

    def _forward(self, batch: Any) -> torch.Tensor:
        states = self._model(**batch).last_hidden_state.float() * batch["attention_mask"][..., None]
        return torch.nn.functional.normalize(states.sum(1))
