"""A provider is one method, and so is a scorer. This runs with no model and no network."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from blackbox_mcts import Candidate, LogitProvider, Query, Scorer, TopTokens, generate

WORDS = "the dog saw the cat and the cat saw a bird and a dog chased the bird and the".split()  # noqa: SIM905


class Bigrams(LogitProvider):
    async def next_tokens(self, query: Query) -> TopTokens:
        last = query.text.split()[-1]
        counts = Counter(second for first, second in pairwise(WORDS) if first == last)
        return TopTokens.from_strings({f" {word}": math.log(n / counts.total()) for word, n in counts.items()})


class Birds(Scorer):
    async def score(self, candidates: Sequence[Candidate]) -> list[float]:
        return [1 - 0.6 ** candidate.text.count("bird") for candidate in candidates]


def few_dogs(text: str) -> float:
    """A plain function is a scorer too."""
    return 0.5 ** text.count("dog")


if __name__ == "__main__":
    result = generate("the", Bigrams(), Birds() * few_dogs, max_tokens=10, seed=0)
    print(result.prompt + result.text)
    print({score.name: score.score for score in result.scores})
