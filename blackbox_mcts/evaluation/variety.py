"""How much a set of texts repeat one another. Words are runs of letters, and punctuation marks, in lower case."""

import bisect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

Gram = tuple[str, ...]


def distinct(texts: Sequence[str], n: int) -> float | None:
    """The share of all n-grams that are different."""
    grams = [gram for text in texts for gram in _grams(_words(text), n)]
    return len(set(grams)) / len(grams) if grams else None


def self_bleu(texts: Sequence[str], order: int = 5) -> float | None:
    """The mean BLEU of each text against all the others (Zhu et al., 2018). A count of no matches is taken as 0.1."""
    if len(texts) < 2:
        return None
    sentences = [_words(text) for text in texts]
    log_precisions = [0.0] * len(sentences)
    for n in range(1, order + 1):
        counts = [Counter(_grams(words, n)) for words in sentences]
        # The most that any other text has of an n-gram is the highest count, or the second if ours is the highest.
        highest: dict[Gram, list[int]] = defaultdict(lambda: [0, 0])
        for counter in counts:
            for gram, count in counter.items():
                highest[gram] = sorted([*highest[gram], count])[1:]
        for row, counter in enumerate(counts):
            matches = sum(min(count, highest[gram][count != highest[gram][1]]) for gram, count in counter.items())
            least = 0.1 if n > 1 else 1e-300
            log_precisions[row] += math.log((matches or least) / max(1, counter.total())) / order
    lengths = sorted(map(len, sentences))
    scores = (
        _brevity(len(words), lengths) * math.exp(log) for words, log in zip(sentences, log_precisions, strict=True)
    )
    return sum(scores) / len(sentences)


def _brevity(length: int, lengths: list[int]) -> float:
    own = bisect.bisect_left(lengths, length)
    neighbours = [*lengths[max(0, own - 1) : own], *lengths[own + 1 : own + 2]]
    closest = min(neighbours, key=lambda other: (abs(other - length), other))
    return min(1.0, math.exp(1 - closest / length)) if length else 0.0


def _words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())


def _grams(words: list[str], n: int) -> list[Gram]:
    return list(zip(*(words[start:] for start in range(n)), strict=False))
