"""What a run trains and generates: `full` follows the paper and wants a GPU, `small` fits two cores."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Size:
    generator: str
    classifier: str
    max_tokens: int  # Of a generated continuation.
    training_tokens: int  # A training text is cut here.
    texts: int = 900
    tuning_texts: int = 300
    study_texts: int = 900
    rivals: bool = True
    cut_vocabulary: bool = False
    generator_rows: int | None = None  # None is all of them.
    oracle_language_rows: int | None = None
    class_loss_rows: int | None = None
    wrong_classes: int | None = None  # That the class loss compares a text with.
    language_epochs: int = 3
    language_rate: float = 5e-5
    classifier_rows: int | None = None
    classifier_epochs: int = 3
    classifier_rate: float = 2e-5


_FULL = Size(
    generator="openai-community/gpt2", classifier="google-bert/bert-base-cased", max_tokens=23, training_tokens=64
)
_SMALL = Size(
    generator="distilbert/distilgpt2",
    classifier="sentence-transformers/all-MiniLM-L6-v2",
    max_tokens=23,
    training_tokens=64,
    texts=60,
    tuning_texts=24,
    study_texts=16,
    cut_vocabulary=True,
    generator_rows=4000,
    oracle_language_rows=4000,
    class_loss_rows=3000,
    wrong_classes=1,
    language_epochs=1,
    language_rate=3e-4,
    classifier_rate=2e-4,
)
_SMALL_REVIEWS = replace(
    _SMALL,
    texts=12,
    rivals=False,
    study_texts=0,
    training_tokens=40,
    classifier_rows=2400,
    classifier_epochs=1,
    classifier_rate=1e-4,
)

SIZES = {
    "full": {
        "emotion": _FULL,
        "amazon_polarity": replace(_FULL, max_tokens=98, training_tokens=256),
        "cls_fr": replace(
            _FULL,
            generator="antoinelouis/belgpt2",
            classifier="flaubert/flaubert_large_cased",
            classifier_rate=5e-6,
            max_tokens=137,
            training_tokens=256,
        ),
    },
    "small": {
        "emotion": _SMALL,
        "amazon_polarity": replace(_SMALL_REVIEWS, generator_rows=480, oracle_language_rows=480),
        "cls_fr": replace(
            _SMALL_REVIEWS,
            generator="HuggingFaceTB/SmolLM2-135M-Instruct",
            classifier="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            generator_rows=256,
            oracle_language_rows=256,
        ),
    },
}
