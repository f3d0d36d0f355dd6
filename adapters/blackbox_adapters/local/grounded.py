"""Whether a source supports each sentence of a reply, by an entailment model."""

import functools
import hashlib
import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

from blackbox_adapters.local.classifier import entailment_outputs, softmax
from blackbox_mcts import Candidate, InputError, Scorer
from blackbox_mcts.constraints.asked_after import PerSentence
from blackbox_mcts.errors import require_between
from blackbox_mcts.job import MAX_PROMPT_CHARACTERS
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.text.steps import all_steps
from blackbox_mcts.text.words import UNSPACED

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from blackbox_adapters.local.text_model import TextModel

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_DEFAULT_MODELS_THRESHOLD = 0.95  # It gives 0.8 to 0.95 to a true sentence with one invented detail.

# In bytes, which follow tokens more closely than characters do. Together they fit a context of 512 tokens.
_PIECE = 800
_LONGEST_SENTENCE = 400
_PIECES_READ = 4  # For one sentence: those that share most of its rarer words.


class Grounded(PerSentence):
    """The source must entail every sentence. One that it does not is rewound.

    Args:
        source: By default the prompt, with every message of a chat. A long one is read in overlapping pieces.
        model: An entailment (NLI) model: a name, a folder, or a loaded model together with `tokenizer`.
        threshold: The probability of entailment that scores 0.5: 0.95 for the default model, and otherwise 0.5.
    """

    def __init__(
        self,
        source: str | None = None,
        *,
        model: "str | PathLike[str] | PreTrainedModel" = DEFAULT_MODEL,
        threshold: float | None = None,
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str = "auto",
    ) -> None:
        if source is not None and (not isinstance(source, str) or not source.strip()):
            raise InputError(f"the source is {source!r:.60}; pass the text that the reply must agree with.")
        if len(source or "") > MAX_PROMPT_CHARACTERS:
            raise InputError(f"the source has more than {MAX_PROMPT_CHARACTERS:,} characters; shorten it.")
        if threshold is None:
            threshold = _DEFAULT_MODELS_THRESHOLD if model == DEFAULT_MODEL else 0.5
        require_between("threshold", threshold, 0.001, 0.999)
        super().__init__(_Entailment(source, _load(cast(Hashable, model), tokenizer, device, dtype), threshold))

    @property
    def name(self) -> str:
        return self.of_a_sentence.name


@functools.lru_cache(maxsize=1)
def _load(model: Any, tokenizer: Any, device: str | None, dtype: str) -> "TextModel":
    """Each row of a batch has a source of its own, and they share the model."""
    from blackbox_adapters.local.text_model import TextModel

    return TextModel(model, tokenizer, device=device, dtype=dtype)


class _Entailment(Scorer):
    def __init__(self, source: str | None, model: "TextModel", threshold: float) -> None:
        self._source, self._model, self._threshold = source, model, threshold
        self._entails, _ = entailment_outputs(model.name, model.labels)

    @property
    def name(self) -> str:
        return "grounded"

    @property
    def identity(self) -> str:
        return (
            f"grounded {self._model.name} {self._threshold} {hashlib.sha256(ascii(self._source).encode()).hexdigest()}"
        )

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        return await gather(map(self._score, candidates))

    async def _score(self, sentence: Candidate) -> float:
        source = _pieces_of(self._source or sentence.conversation or sentence.prompt)
        return min(await gather(self._support(claim, source) for claim in _cut(sentence.text or " ")))

    async def _support(self, claim: str, source: "_Pieces") -> float:
        rows = await self._model.outputs([(piece, claim) for piece in source.nearest(claim)])
        entailed = max(softmax(row, self._entails) for row in rows)
        yes, no = entailed / self._threshold, (1 - entailed) / (1 - self._threshold)
        return yes / (yes + no)


class _Pieces:
    """Whole sentences, of which the last of each piece begins the next too."""

    def __init__(self, source: str) -> None:
        pieces: list[list[str]] = [[]]
        size = 0
        for part in (part for start, end in all_steps(source, "sentence") for part in _cut(source[start:end] + " ")):
            if size + _bytes(part) > _PIECE:
                pieces.append(pieces[-1][-1:])
                size = _bytes(pieces[-1][0])
            pieces[-1].append(part)
            size += _bytes(part)
        self._texts = ["".join(piece).strip() for piece in pieces]
        self._terms = list(map(_terms, self._texts))
        self._counts = Counter(term for terms in self._terms for term in terms)

    def nearest(self, claim: str) -> list[str]:
        wanted = _terms(claim)
        shared = [
            sum(math.log(1 + len(self._terms) / self._counts[term]) for term in own & wanted) for own in self._terms
        ]
        return [
            self._texts[at] for at in sorted(range(len(shared)), key=lambda at: -round(shared[at], 6))[:_PIECES_READ]
        ]


_pieces_of = functools.lru_cache(maxsize=32)(_Pieces)


def _terms(text: str) -> set[str]:
    """The starts of words, so that their endings do not matter."""
    return {word[:5] for word in re.findall(r"\w+", UNSPACED.sub(r" \g<0> ", text.casefold()))}


def _cut(text: str) -> list[str]:
    """A sentence in parts that the model can read."""
    if _bytes(text) <= _LONGEST_SENTENCE:
        return [text]
    most = _LONGEST_SENTENCE * len(text) // _bytes(text)
    return re.findall(rf"(?s).{{1,{most}}}(?:\s|\Z)|.{{1,{most}}}", text)


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
