"""Whether a source supports each sentence of a reply, by an entailment model."""

import functools
import hashlib
import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, cast

from blackbox_adapters.local.claims import claim_in, numbered_documents
from blackbox_adapters.local.classifier import entailment_outputs, softmax
from blackbox_mcts import Candidate, InputError, Redraft, Scorer, Violation
from blackbox_mcts.constraints.asked_after import PerSentence
from blackbox_mcts.errors import require_between
from blackbox_mcts.provider import MAX_PROMPT_CHARACTERS
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.text.english import ASKS_FOR_A_FACT, asks
from blackbox_mcts.text.steps import all_steps
from blackbox_mcts.text.words import UNSPACED

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from blackbox_adapters.local.text_model import TextModel

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
_DEFAULT_MODELS_THRESHOLD = 0.95  # It gives 0.8 to 0.95 to a true sentence with one invented detail.
_NO_SUPPORT = 0.05  # A score. Below it the sentence is wrong as a whole, and not just in a detail.

# In bytes, which follow tokens more closely than characters do. Together they fit a context of 512 tokens.
_PIECE = 800
_LONGEST_SENTENCE = 400
_PIECES_READ = 4  # For one sentence: those that share most of its rarer words.
_DOCUMENTS_READ = 8  # Of those that one sentence cites.

Source = str | tuple[str, ...]


class Grounded(PerSentence):
    """The source must entail every sentence. One that it does not is rewound.

    A sentence that cites `[2]` is checked against the second document alone. One that only greets, or says that the
    answer is not known, passes.

    Args:
        source: A text, or a list of documents. By default the prompt, with every message of a chat. A long one is read
            in overlapping pieces.
        model: An entailment (NLI) model: a name, a folder, or a loaded model together with `tokenizer`.
        threshold: The probability of entailment that scores 0.5: 0.95 for the default model, and otherwise 0.5.
    """

    def __init__(
        self,
        source: str | Sequence[str] | None = None,
        *,
        model: "str | PathLike[str] | PreTrainedModel" = DEFAULT_MODEL,
        threshold: float | None = None,
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str = "auto",
    ) -> None:
        checked = None if source is None else _checked(source)
        if threshold is None:
            threshold = _DEFAULT_MODELS_THRESHOLD if model == DEFAULT_MODEL else 0.5
        require_between("threshold", threshold, 0.001, 0.999)
        super().__init__(_Entailment(checked, _load(cast(Hashable, model), tokenizer, device, dtype), threshold))

    @property
    def name(self) -> str:
        return self.scorer.name

    async def review(self, part: Candidate, /) -> Violation | float | None:
        score = await super().review(part)
        if not isinstance(score, float) or score >= _NO_SUPPORT or not asks(ASKS_FOR_A_FACT, part.prompt):
            return score
        reason = f"the source does not support {part.text[:80]!r}"
        return Violation(0, end=len(part.text), reason=reason, repair=Redraft(is_the_answer=True), score=score)


def _checked(source: object) -> Source:
    documents = tuple(source) if isinstance(source, list | tuple) else (source,)
    if not documents or not all(isinstance(document, str) and document.strip() for document in documents):
        raise InputError(
            f"the source is {source!r:.60}; pass the text that the reply must agree with, or a list of such texts."
        )
    if sum(map(len, documents)) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"the source has more than {MAX_PROMPT_CHARACTERS:,} characters; shorten it.")
    return source if isinstance(source, str) else documents


@functools.lru_cache(maxsize=1)
def _load(model: Any, tokenizer: Any, device: str | None, dtype: str) -> "TextModel":
    """Each row of a batch has a source of its own, and they share the model."""
    from blackbox_adapters.local.text_model import TextModel

    return TextModel(model, tokenizer, device=device, dtype=dtype)


class _Entailment(Scorer):
    def __init__(self, source: Source | None, model: "TextModel", threshold: float) -> None:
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
        claim = claim_in(sentence.text, sentence.prompt)
        documents = _documents_of(self._source or sentence.conversation or sentence.prompt)
        if not documents.has(claim.cites):
            return 0.0
        if sentence.text and not claim.text:
            return 1.0
        parts = _cut(claim.text or " ")
        return min(await gather(self._support(part, documents.premises(part, claim.cites)) for part in parts))

    async def _support(self, claim: str, premises: list[str]) -> float:
        rows = await self._model.outputs([(premise, claim) for premise in premises])
        entailed = max(softmax(row, self._entails) for row in rows)
        yes, no = entailed / self._threshold, (1 - entailed) / (1 - self._threshold)
        return yes / (yes + no)


class _Documents:
    """A source in pieces that the model can read. A text counts as several documents if it numbers them."""

    def __init__(self, source: Source) -> None:
        if isinstance(source, str):
            self._whole, self._numbered = _Pieces([source]), numbered_documents(source)
        else:
            self._whole, self._numbered = _Pieces(source), list(source)
        self._cited: dict[int, _Pieces] = {}

    def has(self, numbers: Sequence[int]) -> bool:
        """Where nothing is numbered, any citation stands for the whole source."""
        return not self._numbered or all(1 <= number <= len(self._numbered) for number in numbers)

    def premises(self, claim: str, cites: Sequence[int]) -> list[str]:
        """The texts of which one must entail `claim`."""
        if not cites or not self._numbered:
            return self._whole.nearest(claim)
        nearest = [self._document(number).nearest(claim) for number in cites[:_DOCUMENTS_READ]]
        premises = [piece for pieces in nearest for piece in pieces]
        if len(nearest) > 1:  # The claim may draw on them together.
            premises.append(" ".join(pieces[0] for pieces in nearest))
        return premises

    def _document(self, number: int) -> "_Pieces":
        if number not in self._cited:
            self._cited[number] = _Pieces([self._numbered[number - 1]])
        return self._cited[number]


_documents_of = functools.lru_cache(maxsize=32)(_Documents)


class _Pieces:
    def __init__(self, documents: Sequence[str]) -> None:
        self._texts = [piece for document in documents for piece in _pieces_of(document)]
        self._terms = list(map(_terms, self._texts))
        self._counts = Counter(term for terms in self._terms for term in terms)

    def nearest(self, claim: str) -> list[str]:
        wanted = _terms(claim)
        shared = [
            sum(math.log(1 + len(self._terms) / self._counts[term]) for term in terms & wanted) for terms in self._terms
        ]
        best_first = sorted(range(len(shared)), key=lambda at: -round(shared[at], 6))
        return [self._texts[at] for at in best_first[:_PIECES_READ]]


def _pieces_of(document: str) -> list[str]:
    """Whole sentences, of which the last of each piece begins the next too."""
    pieces: list[list[str]] = [[]]
    size = 0
    for start, end in all_steps(document, "sentence"):
        for part in _cut(document[start:end] + " "):
            if size + _bytes(part) > _PIECE:
                pieces.append(pieces[-1][-1:])
                size = _bytes(pieces[-1][0])
            pieces[-1].append(part)
            size += _bytes(part)
    return ["".join(piece).strip() for piece in pieces]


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
