"""Trains a guide on prefixes of labelled texts, since a search asks it about texts that have only just begun."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tqdm import tqdm

from blackbox_adapters.local.loading import context_of, load, mixed_precision

FORMAT_VERSION = 1

Example = tuple[str, int]  # A text, and the index of its label.

_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 500
_WHOLE_SHARE = 0.25  # Of the examples that are not cut.
_BATCHES_SORTED_TOGETHER = 50


@dataclass(frozen=True, kw_only=True)
class Recipe:
    model: str
    epochs: int
    batch_size: int
    learning_rate: float
    max_tokens: int
    seed: int
    device: str | None


def split(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Examples to learn from, and held-out ones. Each label keeps its share, and no text is in both."""
    by_label: dict[int, list[Example]] = defaultdict(list)
    for text, label in dict(examples).items():
        by_label[label].append((text, label))
    share, rng = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(examples)), random.Random(seed)
    held_out = [
        each
        for own in by_label.values()
        for each in rng.sample(own, min(len(own) - 1, max(1, round(share * len(own)))))
    ]
    unseen = {text for text, _ in held_out}
    return [example for example in examples if example[0] not in unseen], held_out


class Trainer:
    def __init__(self, labels: Sequence[str], recipe: Recipe) -> None:
        torch.manual_seed(recipe.seed)
        self._recipe, self._rng = recipe, random.Random(recipe.seed)
        self._model, self._tokenizer = load(
            transformers.AutoModelForSequenceClassification,
            recipe.model,
            None,
            device=recipe.device,
            dtype="float32",
            id2label=dict(enumerate(labels)),
            label2id={label: index for index, label in enumerate(labels)},
            problem_type="single_label_classification",
            ignore_mismatched_sizes=True,
        )
        if self._tokenizer.pad_token is None:
            self._tokenizer.pad_token = self._tokenizer.eos_token
        self._model.config.pad_token_id = self._tokenizer.pad_token_id
        self._limit = min(recipe.max_tokens, (context_of(self._model) or 4096) - 4)

    def fit(self, examples: Sequence[Example]) -> None:
        recipe = self._recipe
        ends = self._token_ends(examples)
        steps = recipe.epochs * -(-len(examples) // recipe.batch_size)
        optimiser = torch.optim.AdamW(self._model.parameters(), lr=recipe.learning_rate, fused=True)
        schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 10, steps)
        self._model.train()
        with tqdm(total=steps, desc="training", unit="batch", leave=False, disable=None) as bar:
            for _ in range(recipe.epochs):
                cut = [
                    (text[: self._rng.choice(own)] if self._rng.random() > _WHOLE_SHARE else text[: own[-1]], label)
                    for (text, label), own in zip(examples, ends, strict=True)
                ]
                for batch in self._batches(cut):
                    loss = torch.nn.functional.cross_entropy(*self._logits_and_labels(batch))
                    loss.backward()
                    torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
                    optimiser.step()
                    schedule.step()
                    optimiser.zero_grad()
                    bar.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
                    bar.update()
        self._model.eval()

    def accuracy(self, examples: Sequence[Example]) -> dict[str, float]:
        """By the number of tokens read. A shorter text is read whole."""
        ends = self._token_ends(examples)
        longest = max(map(len, ends))
        sizes = {str(size): size for size in (2**power for power in range(16)) if size < longest} | {"whole": longest}
        accuracies = {}
        for name, size in sizes.items():
            cut = [(text[: own[:size][-1]], label) for (text, label), own in zip(examples, ends, strict=True)]
            with torch.inference_mode():
                pairs = map(self._logits_and_labels, self._batches(cut))
                accuracies[name] = sum(int((logits.argmax(-1) == labels).sum()) for logits, labels in pairs) / len(cut)
        return accuracies

    def save(self, folder: Path) -> None:
        self._model.config.blackbox_mcts_format = FORMAT_VERSION
        self._model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _token_ends(self, examples: Sequence[Example]) -> list[list[int]]:
        """Where each text may be cut: after any of its first tokens."""
        options = {"add_special_tokens": False, "truncation": True, "max_length": self._limit}
        spans = (
            self._tokenizer(text, return_offsets_mapping=True, **options)["offset_mapping"] for text, _ in examples
        )
        return [[end for _, end in own] or [1] for own in spans]

    def _batches(self, examples: list[Example]) -> list[list[Example]]:
        """In random order, but each of texts of a similar length, so that little is padding."""
        size = self._recipe.batch_size
        group = size * _BATCHES_SORTED_TOGETHER
        shuffled = self._rng.sample(examples, len(examples))
        ordered = [
            each
            for at in range(0, len(shuffled), group)
            for each in sorted(shuffled[at : at + group], key=lambda each: len(each[0]))
        ]
        batches = [ordered[at : at + size] for at in range(0, len(ordered), size)]
        return self._rng.sample(batches, len(batches))

    def _logits_and_labels(self, batch: list[Example]) -> tuple[Any, torch.Tensor]:
        device = self._model.device
        encoded = self._tokenizer([text for text, _ in batch], padding=True, return_tensors="pt").to(device)
        with mixed_precision(self._model):
            logits = self._model(**encoded).logits
        return logits.float(), torch.tensor([label for _, label in batch], device=device)
