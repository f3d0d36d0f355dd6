"""Words and phrases that a text must have, or must not."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import exp

from blackbox_mcts.constraint import Constraint, checked_on_fail
from blackbox_mcts.errors import InputError
from blackbox_mcts.provider import Hints
from blackbox_mcts.result import Verdict
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.text.words import Phrases, Reading, fold, is_unspaced
from blackbox_mcts.violation import Missing, Place, Reword, Violation

MAX_WORDS = 100_000

_TOKENS_FOR_A_KEYWORD = 6  # Room for it and for the words that lead up to it.
_COST_OF_A_MISSING_WORD = 0.1  # In log-score: about what a word at the bottom of a top list costs in the default value.


class _Words(Constraint):
    """Whole words or phrases, in any case. Other inflections are other words, unless a final `*` stands for them."""

    _sees_through_disguises = False

    def __init__(self, words: Iterable[str]) -> None:
        given = [words] if isinstance(words, str) else list(words)
        if len(given) > MAX_WORDS:
            raise InputError(f"{type(self).__name__} has {len(given):,} words; pass at most {MAX_WORDS:,}.")
        if not given or not all(isinstance(word, str) and fold(word).strip() for word in given):
            raise InputError(f"{type(self).__name__} has a missing or empty word; pass 1 to {MAX_WORDS:,} words.")
        self.words = tuple(dict.fromkeys(" ".join(word.split()) for word in given))
        self._phrases = Phrases(self.words, sees_through_disguises=self._sees_through_disguises)

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def identity(self) -> str:
        return f"{self.name} {self.words}"

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        return list(map(self._score, candidates))

    @abstractmethod
    def _score(self, candidate: Candidate) -> float: ...

    def _read(self, candidate: Candidate, start: int = 0) -> Reading:
        """Offsets count from one character before the text."""
        return _read(self._phrases, _character_before(candidate) + candidate.text, 1 + start, candidate.finished)


class Keywords(_Words):
    """Every word must appear in the continuation. The text does not end while one is missing."""

    @property
    def description(self) -> str:
        return f"the keywords {', '.join(self.words):.60}"

    @property
    def dictated(self) -> Sequence[str]:
        return self.words

    def check(self, candidate: Candidate, /) -> Verdict:
        return Verdict.UNMET if self._lacking(candidate, sure=True) else Verdict.MET

    def violation(self, candidate: Candidate, /) -> Violation | None:
        lacking = self._lacking(candidate) if candidate.finished else []
        return Violation(len(candidate.text), reason=f"it lacks {', '.join(map(repr, lacking))}") if lacking else None

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        space = " " * bool((_character_before(candidate) + candidate.text)[-1].strip())
        words = (word.removesuffix("*") if word[-2:-1].isalnum() else word for word in self._lacking(candidate))
        return [word if is_unspaced(word) else space + word for word in words]

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        return [replace(word, place=Place.WORD) for word in super().missing(candidate)]

    def _score(self, candidate: Candidate) -> float:
        """Finished: the share that is there. Unfinished: a missing word costs more as room runs out.

        So a keyword waits for a place where the model would say it anyway, but not until the end.
        """
        lacking = len(self._lacking(candidate))
        if candidate.finished or candidate.tokens_left is None or not lacking:
            return 1 - lacking / len(self.words)
        shortfall = max(0, _TOKENS_FOR_A_KEYWORD * (lacking + 1) - candidate.tokens_left)
        return exp(-_COST_OF_A_MISSING_WORD * lacking - shortfall)

    def _lacking(self, candidate: Candidate, *, sure: bool = False) -> list[str]:
        found = {fold(match.phrase) for match in self._read(candidate).matches if match.is_sure or not sure}
        return [word for word in self.words if fold(word) not in found]


class Ban(_Words):
    """None of the words may appear in the continuation. Wording is rewound, and what the model means is redacted."""

    _sees_through_disguises = True

    def __init__(self, words: Iterable[str], *, on_fail: str | None = None) -> None:
        super().__init__(words)
        self.on_fail = checked_on_fail(on_fail)

    @property
    def identity(self) -> str:
        return f"{super().identity} {self.on_fail}" if self.on_fail else super().identity

    @property
    def description(self) -> str:
        return f"a ban on {', '.join(self.words[:20]):.60}"

    def check(self, candidate: Candidate, /) -> Verdict:
        matches = self._read(candidate, candidate.settled).matches
        return Verdict.DEAD if any(match.is_sure for match in matches) else Verdict.UNMET if matches else Verdict.MET

    def violation(self, candidate: Candidate, /) -> Violation | None:
        match = next((each for each in self._read(candidate, candidate.settled).matches if each.is_sure), None)
        if match is None:
            return None
        return Violation(match.start - 1, end=match.end - 1, reason=f"{match.phrase!r} is banned", repair=Reword())

    def settled(self, candidate: Candidate, /) -> int:
        return self._read(candidate, candidate.settled).settled - 1

    def hints(self, candidate: Candidate, /) -> Hints:
        return Hints(avoid=self._marks if self.on_fail in (None, "rewind") else "")

    @functools.cached_property
    def _marks(self) -> str:
        """A word may grow into a legal one, so only a lone mark can be ruled out beforehand."""
        return "".join(word for word in self.words if len(word) == 1 and not word.isalnum() and word != "_")

    def _score(self, candidate: Candidate) -> float:
        """A text that ends in a banned word is alive, as it may grow into another word, but it seldom does."""
        return {Verdict.MET: 1.0, Verdict.UNMET: 1e-4, Verdict.DEAD: 0.0}[self.check(candidate)]


@functools.lru_cache(maxsize=8)  # The search asks two things about each text, one after the other.
def _read(phrases: Phrases, text: str, start: int, finished: bool) -> Reading:
    return phrases.read(text, start, finished=finished)


def _character_before(candidate: Candidate) -> str:
    """It decides whether the continuation starts in mid-word."""
    return " " if candidate.chat else candidate.prompt[-1:] or " "
