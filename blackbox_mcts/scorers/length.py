"""A wish for a length."""

from collections.abc import Sequence

from blackbox_mcts.errors import require_count
from blackbox_mcts.scorer import Candidate, Scorer


class Length(Scorer):
    """A soft scorer: 1 from `min_words` to `max_words`, and below 0.5 outside, falling with the distance."""

    def __init__(self, *, min_words: int = 0, max_words: int | None = None) -> None:
        require_count("min_words", min_words, least=0)
        if max_words is not None:
            require_count("max_words", max_words, least=min_words)
        self._least, self._most = min_words, max_words

    @property
    def name(self) -> str:
        return "length"

    @property
    def identity(self) -> str:
        return f"length {self._least} {self._most}"

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        return [self._score(candidate) for candidate in candidates]

    def _score(self, candidate: Candidate) -> float:
        words = len(candidate.text.split())
        too_many = 0 if self._most is None else words - self._most
        miss = max(too_many, self._least - words if candidate.finished else 0)
        return 1.0 if miss <= 0 else 0.5 / (1 + miss)
