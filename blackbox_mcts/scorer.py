"""The user's wishes, as the search sees them: something that rates texts from 0 to 1."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum

from blackbox_mcts.runtime.loop import Closeable


@dataclass(frozen=True)
class Candidate:
    """A continuation to judge. It never holds half a character."""

    text: str
    _: KW_ONLY
    prompt: str = ""  # For chat, the last user message.
    chat: bool = False  # Whether `text` answers the prompt, and does not continue it.
    finished: bool = True
    tokens_left: int | None = None


class Verdict(StrEnum):
    MET = "met"
    UNMET = "unmet"
    DEAD = "dead"  # No longer text can pass.


class Scorer(Closeable, ABC):
    """Write `score`. Combine scorers with `a * b`, `a ** weight` and `~a`."""

    @abstractmethod
    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        """From 0 to 1 for each candidate. None means no opinion, and is for unfinished texts only."""

    def check(self, candidate: Candidate, /) -> Verdict | None:
        """A hard constraint gives a verdict on every text, cheaply and purely. A soft scorer gives None."""
        return None

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        """Texts to append that would help, since the top list may hold none. The quickest way to pass goes first."""
        return ()

    def is_complete(self, candidate: Candidate, /) -> bool:
        """For a hard constraint: whether the text must end here."""
        return False

    def reread(self, candidate: Candidate, /) -> Candidate | None:
        """Another view of the text that should score well too. It steers `MCTS`, and is never reported."""
        return None

    @property
    def name(self) -> str:
        """For results and error messages."""
        return type(self).__name__

    @property
    def identity(self) -> str:
        """Names whatever changes its scores. A batch refuses to resume under another."""
        return self.name

    # The combinations are scorers themselves, so they can only be imported once this class exists.

    def __mul__(self, other: ScorerLike) -> Scorer:
        from blackbox_mcts.scorers.combination import Product, terms_of

        return Product([*terms_of(self), *terms_of(other)])

    def __rmul__(self, other: ScorerLike) -> Scorer:
        from blackbox_mcts.scorers.combination import Product, terms_of

        return Product([*terms_of(other), *terms_of(self)])

    def __pow__(self, weight: float) -> Scorer:
        from blackbox_mcts.scorers.combination import Product, terms_of

        return Product([(scorer, own * weight) for scorer, own in terms_of(self)])

    def __invert__(self) -> Scorer:
        from blackbox_mcts.scorers.combination import Complement

        return Complement(self)


ScoreFunction = Callable[[str], float | Awaitable[float | None] | None]
ScorerLike = Scorer | ScoreFunction
