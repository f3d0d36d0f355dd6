"""What a pattern and a schema share: the whole answer has one shape, so a wrong token is mended where it stands."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from blackbox_mcts.constraints.base import Constraint
from blackbox_mcts.scorer import Candidate


class TokenSpan(NamedTuple):
    start: int
    end: int
    logprob: float | None


class Format(Constraint):
    unwraps = True  # Whether blank lines and a code fence before the answer are no part of it.
    may_end_early = True  # When tokens run out: whether a shorter text that the model offered will do.
    temperature: float | None = None  # What the default method samples at, unless it is told.

    @abstractmethod
    def end_of(self, candidate: Candidate, /) -> int | None:
        """Where the model had finished the answer, if all that is wrong with the text is that it went on."""

    def value(self, text: str, /) -> Any:
        """What a text that meets it stands for."""
        return None

    def confidence(self, text: str, tokens: Sequence[TokenSpan], /) -> dict[str, float] | None:
        return None
