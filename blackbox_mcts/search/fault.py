"""A violation as the search holds it: with its draft, its constraint and its repair."""

import math
from dataclasses import dataclass, field

from blackbox_mcts.constraint import Constraint
from blackbox_mcts.result import Overruled
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.violation import Repair, Rewind, Violation

# A token or a value with this much probability is one that the model might well have chosen by itself.
REAL_PROBABILITY = 0.04


@dataclass(frozen=True)
class Fault:
    """A prefix that no acceptable text starts with."""

    prefix: Prefix
    violation: Violation
    constraint: Constraint | None = None  # None where no rule is at fault, as with bytes that are no text.
    repair: Repair = field(default=Rewind(in_place=True))
    is_guarded: bool = False  # The struck text may go neither to the user nor back to the model.
    sentence: tuple[int, int] | None = None  # Or the line, where a slow check was given that alone.
    score: float | None = None  # Where a slow check gave a score, and so no place or reason of its own.

    @property
    def start(self) -> int:
        return self.violation.start

    @property
    def end(self) -> int:
        return self.prefix.characters if self.violation.end is None else self.violation.end

    @property
    def text(self) -> str:
        return self.prefix.text[self.start : self.end]

    @property
    def is_at_the_end(self) -> bool:
        """Whether nothing in the text is wrong, and it only ends too soon."""
        return bool(self.prefix.finish and self.constraint) and self.start == self.prefix.characters

    @property
    def reason(self) -> str:
        if self.constraint is None:
            return self.violation.reason
        return f"{self.constraint.name}: {self.violation.reason or 'it is not met'}"

    @property
    def tokens(self) -> list[Prefix]:
        """Those that wrote the struck text."""
        first, last = (self.prefix.token_at(offset).size for offset in (self.start, max(self.start, self.end - 1)))
        return self.prefix.between(first - 1, last)

    @property
    def probability(self) -> float | None:
        """That the model gave to the struck text, if that is known."""
        logprobs = [token.step.logprob for token in self.tokens if not token.forced]
        return None if not logprobs or None in logprobs else math.exp(sum(filter(None, logprobs)))

    def record(self, repair: str, written: str = "") -> Overruled:
        """`written` is what takes the struck text's place."""
        return Overruled(
            rule=self.constraint.name if self.constraint else "",
            repair=repair,
            start=self.start,
            end=self.start + len(written),
            text=self.text,
            probability=self.probability,
            reason=self.violation.reason,
        )
