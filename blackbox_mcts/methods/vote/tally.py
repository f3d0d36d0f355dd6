"""The votes so far, and whether more could matter. It does no I/O."""

import math
from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """Chosen on recorded samples of word problems; see docs/benchmarks.md."""

    # The lead that is safe falls from this to one vote: answers that are still close after many samples are about as
    # good as each other. Both figures are for 16 samples or fewer, and grow with more.
    first_safe_lead: float = 3.5
    samples_until_none: float = 10.5
    weight_if_cut_off: float = 0.5  # A sample that ran out of tokens was right about half as often.
    wave: int = 4  # The fewest samples at once. One at a time would save a few tokens, for far more waiting.
    dear_prompt: float = 0.25  # Of `max_tokens`. Above it, one request for a wave saves more than hanging up does.


TUNING = Tuning()


class Tally:
    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._weights: dict[Hashable, list[float]] = {}

    def add(self, answer: Hashable, weight: float) -> None:
        self._weights.setdefault(answer, []).append(weight)

    @property
    def shares(self) -> dict[Hashable, float]:
        """The greatest first. Of two that tie, the one that was given first."""
        votes = self._votes()
        return {answer: own / sum(votes.values()) for answer, own in votes.items()}

    def needed(self, drawn: int) -> int:
        """The fewest further samples that could make the leader safe. 0 once it is."""
        first, second, *_ = *self._votes().values(), 0.0, 0.0
        lead, left = round(first - second, 6), self._samples - drawn
        enough = (more for more in range(left) if lead + more > left - more or lead + more >= self._safe(drawn + more))
        return next(enough, left)

    def _safe(self, drawn: int) -> float:
        scale = max(1, self._samples / 16)
        return max(1, TUNING.first_safe_lead * math.sqrt(scale) * (1 - drawn / (TUNING.samples_until_none * scale)))

    def _votes(self) -> dict[Hashable, float]:
        """The heaviest sample counts as one vote, whatever the scorer's scale."""
        heaviest = max(map(max, self._weights.values()), default=0)
        votes = {answer: sum(own) / heaviest if heaviest else len(own) for answer, own in self._weights.items()}
        return dict(sorted(votes.items(), key=lambda pair: -pair[1]))
