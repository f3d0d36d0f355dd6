"""How much a set of texts repeat one another. Words are runs of letters, and punctuation marks, in lower case."""

import logging
import re
from collections.abc import Sequence
from statistics import fmean

from blackbox_mcts.evaluation import HOW_TO_ADD_THE_EXTRA

_MOST_COMPARED = 200  # Texts. Each is compared with all the others, so the time grows with the square.

Gram = tuple[str, ...]

log = logging.getLogger("blackbox_mcts")


def distinct(texts: Sequence[str], n: int) -> float | None:
    """The share of all n-grams that are different."""
    grams = [gram for text in texts for gram in _grams(_words(text), n)]
    return len(set(grams)) / len(grams) if grams else None


def self_bleu(texts: Sequence[str], order: int = 5) -> float | None:
    """The mean BLEU of each text against the others (Zhu et al., 2018). A count of no matches is taken as 0.1."""
    if len(texts) < 2:
        return None
    try:
        from sacrebleu import BLEU
    except ImportError:
        log.warning("Self-BLEU needs sacrebleu; %s.", HOW_TO_ADD_THE_EXTRA)
        return None
    count = min(len(texts), _MOST_COMPARED)
    sample = [" ".join(_words(texts[at * len(texts) // count])) for at in range(count)]
    bleu = BLEU(tokenize="none", force=True, max_ngram_order=order, smooth_method="floor")
    others = ([[other] for other in sample[:at] + sample[at + 1 :]] for at in range(count))
    return fmean(bleu.corpus_score([text], own).score for text, own in zip(sample, others, strict=True)) / 100


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())


def _grams(words: list[str], n: int) -> list[Gram]:
    return list(zip(*(words[start:] for start in range(n)), strict=False))
