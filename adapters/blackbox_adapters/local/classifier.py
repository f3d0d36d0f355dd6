"""Soft scorers that ask a transformers model."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self

from blackbox_mcts import Candidate, InputError, Scorer
from blackbox_mcts.errors import require_between, require_choice

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEFAULT_CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DEFAULT_NLI_MODEL = "facebook/bart-large-mnli"
DEFAULT_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_STEEPNESS = 15  # Log-odds for each unit of cosine similarity.

Reads = Literal["whole", "continuation"]


class _ModelScorer(Scorer):
    """A finished text that is longer than the model reads scores as its worst window."""

    _embeds = False
    _is_negated = False  # Under `~`, the worst window is the one that scores highest.
    _hypotheses: Sequence[str] = ()  # What the model reads beside a text.
    _settings: object = ""  # Whatever else changes its scores.

    def __init__(self, model: object, tokenizer: Any, reads: Reads, device: str | None, dtype: str) -> None:
        require_choice("reads", reads, ("whole", "continuation"))
        from blackbox_adapters.local.text_model import Embedder, TextModel

        self._model = (Embedder if self._embeds else TextModel)(model, tokenizer, device=device, dtype=dtype)
        self._reads = reads

    @property
    def identity(self) -> str:
        return f"{self.name} {self._model.name} {self._reads} {self._settings}"

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        windows = [await self._windows(candidate) for candidate in candidates]
        scores = iter(await self._score_texts([window for of_a_text in windows for window in of_a_text]))
        worst = max if self._is_negated else min
        return [worst(next(scores) for _ in of_a_text) for of_a_text in windows]

    def __invert__(self) -> Scorer:
        negated = copy.copy(self)
        negated._is_negated = True
        return Scorer.__invert__(negated)

    def reread(self, candidate: Candidate, /) -> Candidate | None:
        """The continuation alone: a prompt that leans the other way drowns out its first steps."""
        return replace(candidate, prompt="") if self._text(candidate) != candidate.text else None

    @abstractmethod
    async def _score_texts(self, texts: Sequence[str]) -> list[float]:
        """The model reads the end of a text that is too long for it."""

    async def _windows(self, candidate: Candidate) -> list[str]:
        """Only the continuation has earlier windows: no search could mend one that lies in the prompt."""
        earlier = await self._model.earlier_windows(candidate.text, self._hypotheses) if candidate.finished else []
        return [*earlier, self._text(candidate)]

    def _text(self, candidate: Candidate) -> str:
        return candidate.prompt + candidate.text if self._reads == "whole" and not candidate.chat else candidate.text


class ClassifierScorer(_ModelScorer):
    """The probability that a classifier gives to `label`. A long finished text scores as its worst window.

    Args:
        model: A name on huggingface.co, a folder, or a loaded model together with `tokenizer`.
        label: Found by name, in any case, or by index. A model with one output, such as a reward model, needs none.
        reads: "whole" is prompt and continuation, or the reply alone in a chat.
    """

    def __init__(
        self,
        model: "str | PathLike[str] | PreTrainedModel" = DEFAULT_CLASSIFIER,
        label: str | int | None = None,
        *,
        reads: Reads = "whole",
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str = "auto",
    ) -> None:
        super().__init__(model, tokenizer, reads, device, dtype)
        labels = self._model.labels
        if label is None and len(labels) > 1:
            raise InputError(f"{self._model.name} needs a label to aim for; pass one of {', '.join(labels)}.")
        self._index = self._model.find_label(0 if label is None else label)

    def for_label(self, label: str | int, *, reads: Reads | None = None) -> Self:
        """A scorer for another label, on the same loaded model."""
        other = copy.copy(self)
        other._index, other._reads = self._model.find_label(label), reads or self._reads
        return other

    @property
    def labels(self) -> Sequence[str]:
        return tuple(self._model.labels)

    @property
    def name(self) -> str:
        return f"classifier({self._model.labels[self._index]})"

    async def _score_texts(self, texts: Sequence[str]) -> list[float]:
        rows = await self._model.outputs([(text,) for text in texts])
        if self._model.independent_labels:
            return [softmax([row[self._index], 0.0], 0) for row in rows]
        return [softmax(row, self._index) for row in rows]


class ZeroShotScorer(_ModelScorer):
    """How far an entailment (NLI) model finds that the text fits `label`, for which it was never trained.

    Args:
        label: Any word or phrase.
        against: Rival labels. With none, entailment is weighed against contradiction.
        template: The hypothesis, with `{}` for the label.
    """

    def __init__(
        self,
        label: str,
        *,
        model: "str | PathLike[str] | PreTrainedModel" = DEFAULT_NLI_MODEL,
        against: Sequence[str] = (),
        template: str = "This text is about {}.",
        reads: Reads = "whole",
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str = "auto",
    ) -> None:
        if "{}" not in template:
            raise InputError(f"the template {template!r} has no place for the label; put {{}} in it.")
        super().__init__(model, tokenizer, reads, device, dtype)
        self._label = label
        rivals = [against] if isinstance(against, str) else against
        self._settings = self._hypotheses = [template.replace("{}", name) for name in (label, *rivals)]
        self._outputs = entailment_outputs(self._model.name, self._model.labels)

    @property
    def name(self) -> str:
        return f"zero-shot({self._label})"

    async def _score_texts(self, texts: Sequence[str]) -> list[float]:
        count, (yes, no) = len(self._hypotheses), self._outputs
        rows = await self._model.outputs([(text, hypothesis) for text in texts for hypothesis in self._hypotheses])
        if count == 1:
            return [softmax([row[yes], row[no]], 0) for row in rows]
        return [softmax([row[yes] for row in rows[at : at + count]], 0) for at in range(0, len(rows), count)]


class TopicScorer(_ModelScorer):
    """How close the text's sentence embedding is to that of `topic`. A cosine of `threshold` scores 0.5."""

    _embeds = True

    def __init__(
        self,
        topic: str,
        *,
        model: "str | PathLike[str] | PreTrainedModel" = DEFAULT_EMBEDDING_MODEL,
        threshold: float = 0.3,
        reads: Reads = "whole",
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str = "auto",
    ) -> None:
        require_between("threshold", threshold, -1, 1)
        super().__init__(model, tokenizer, reads, device, dtype)
        self._topic, self._threshold, self._settings = topic, threshold, float(threshold)

    @property
    def name(self) -> str:
        return f"topic({self._topic})"

    async def _score_texts(self, texts: Sequence[str]) -> list[float]:
        topic, *embeddings = await self._model.outputs([(text,) for text in (self._topic, *texts)])
        cosines = (sum(a * b for a, b in zip(topic, embedding, strict=True)) for embedding in embeddings)
        return [softmax([_STEEPNESS * (cosine - self._threshold), 0.0], 0) for cosine in cosines]


def is_entailment_model(labels: Sequence[str]) -> bool:
    return "entailment" in map(str.casefold, labels)


def entailment_outputs(name: str, labels: Sequence[str]) -> tuple[int, int]:
    """Where an NLI model puts entailment, and its opposite."""
    folded = [label.casefold() for label in labels]
    opposite = next((label for label in ("contradiction", "not_entailment") if label in folded), None)
    if "entailment" not in folded or opposite is None:
        raise InputError(f"{name} is no entailment model; pass one such as {DEFAULT_NLI_MODEL}.")
    return folded.index("entailment"), folded.index(opposite)


def softmax(logits: Sequence[float], index: int) -> float:
    peak = max(logits)
    return math.exp(logits[index] - peak) / sum(math.exp(logit - peak) for logit in logits)
