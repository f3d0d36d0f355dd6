"""What our own hard constraints tell the search, beyond what any `Scorer` can."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from blackbox_mcts.constraints.debt import Debt, Place
from blackbox_mcts.provider import Hints
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate, Scorer, Violation
from blackbox_mcts.text.words import is_unspaced

TOKENS_FOR_A_WORD = 5  # With the words that lead up to it.


@dataclass(frozen=True, kw_only=True)
class Wording(Violation):
    """A violation that is wrong however it is spelt or goes on, so that its very first token must go."""

    words: str  # What the replacement must not spell again, if anything.
    recase: Callable[[str], str] | None = None  # Where only the letter case is wrong: what puts it right.


class Constraint(Scorer):
    has_an_end = False  # Whether a text under it is a whole answer, which the model should be left to finish.
    recase: Callable[[str], str] | None = None  # Applied to each token's text. The model goes on from its own.

    @property
    def wish(self) -> str:
        """What it asks of a text, for a message."""
        return self.name

    @property
    def dictated(self) -> Sequence[str]:
        """Texts that any reply must contain, in some letter case."""
        return ()

    @property
    def least_tokens(self) -> int:
        return 0

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return [self._score(candidate) for candidate in candidates]

    def settled(self, candidate: Candidate, /) -> int:
        """The offset before which no longer text has a violation. What lies before it may be streamed."""
        return 0

    def hints(self, candidate: Candidate, /, *, failed: bool) -> Hints:
        """What a provider could enforce from the start. `failed` is whether a draft has already broken a rule."""
        return Hints()

    def debts(self, candidate: Candidate, /) -> Sequence[Debt]:
        """What the text would owe if it ended here. By default its suggestions, of which words may go anywhere."""
        texts = filter(None, self.suggest(replace(candidate, text=candidate.text.rstrip())))
        places = ((text, Place.WORD if text[0] == " " or is_unspaced(text) else Place.END) for text in texts)
        return [Debt(place=place, opener=text, tokens=TOKENS_FOR_A_WORD) for text, place in places]

    def _score(self, candidate: Candidate) -> float:
        verdict = self.check(candidate)
        return float(verdict is Verdict.MET or (verdict is Verdict.UNMET and not candidate.finished))


class Rule(Constraint):
    """A constraint that states its debts itself."""

    def debts(self, candidate: Candidate, /) -> Sequence[Debt]:
        return ()

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return [debt.opener for debt in self.debts(candidate) if debt.opener]


class _UsersConstraint(Constraint):
    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @property
    def name(self) -> str:
        return self._scorer.name

    def violation(self, candidate: Candidate, /) -> Violation | None:
        return self._scorer.violation(candidate)

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return self._scorer.suggest(candidate)

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self._scorer.is_complete(candidate)


def as_constraint(scorer: Scorer) -> Constraint:
    return scorer if isinstance(scorer, Constraint) else _UsersConstraint(scorer)
