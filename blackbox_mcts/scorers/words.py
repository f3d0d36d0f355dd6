"""Words and phrases that a text must have, or must not."""

from collections.abc import Iterable, Sequence
from math import exp

import regex

from blackbox_mcts.errors import InputError
from blackbox_mcts.scorer import Candidate, Scorer, Verdict

MAX_WORDS = 10_000

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー]")  # Scripts with no space between words.
_TOKENS_FOR_A_KEYWORD = 6  # Room for it and for the words that lead up to it.
_COST_OF_OWING = 0.1  # In log-score: about what a word at the bottom of a top list costs in the default value.


class _Words(Scorer):
    """Whole words or phrases, in any case. Other inflections are other words."""

    def __init__(self, words: Iterable[str]) -> None:
        given = [words] if isinstance(words, str) else list(words)
        if not 0 < len(given) <= MAX_WORDS or not all(isinstance(word, str) and word.strip() for word in given):
            raise InputError(f"{type(self).__name__} has a missing or empty word; pass 1 to {MAX_WORDS:,} words.")
        self.words = tuple(dict.fromkeys(" ".join(word.split()) for word in given))

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def identity(self) -> str:
        return f"{self.name} {self.words}"


class Keywords(_Words):
    """Every word must appear in the continuation. The text does not end while one is owed."""

    def __init__(self, words: Iterable[str]) -> None:
        super().__init__(words)
        self._patterns = {word: _compile([word]) for word in self.words}

    def check(self, candidate: Candidate, /) -> Verdict:
        certain = all(_finds(pattern, candidate, sure=True) for pattern in self._patterns.values())
        return Verdict.MET if certain else Verdict.UNMET

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        return [self._score(candidate) for candidate in candidates]

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        before = _context(candidate) + candidate.text
        return [
            " " + word if before[-1:].strip() and not _UNSPACED.match(word) else word for word in self._owed(candidate)
        ]

    def _score(self, candidate: Candidate) -> float:
        """Finished: the share that is there. Unfinished: owing costs little at first, and much as room runs out.

        So a keyword waits for a place where the model would say it anyway, but not until the end.
        """
        owed = len(self._owed(candidate))
        if candidate.finished or candidate.tokens_left is None or not owed:
            return 1 - owed / len(self.words)
        shortfall = max(0, _TOKENS_FOR_A_KEYWORD * (owed + 1) - candidate.tokens_left)
        return exp(-_COST_OF_OWING * owed - shortfall)

    def _owed(self, candidate: Candidate) -> list[str]:
        return [word for word, pattern in self._patterns.items() if not _finds(pattern, candidate, sure=False)]


class Ban(_Words):
    """None of the words may appear in the continuation."""

    def __init__(self, words: Iterable[str]) -> None:
        super().__init__(words)
        self._pattern = _compile(self.words)

    def check(self, candidate: Candidate, /) -> Verdict:
        if _finds(self._pattern, candidate, sure=True):
            return Verdict.DEAD
        return Verdict.UNMET if _finds(self._pattern, candidate, sure=False) else Verdict.MET

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float]:
        """A text that ends in a banned word is alive, as it may grow into another word, but it seldom does."""
        return [{Verdict.MET: 1.0, Verdict.UNMET: 1e-4, Verdict.DEAD: 0.0}[self.check(each)] for each in candidates]


def require_compatible(scorers: Sequence[Scorer]) -> None:
    required = [word for scorer in scorers if isinstance(scorer, Keywords) for word in scorer.words]
    for ban in scorers:
        for word in required if isinstance(ban, Ban) else ():
            if ban.check(Candidate(word)) is Verdict.DEAD:
                raise InputError(f"{word!r} is both required and banned; take it out of one list.")


def _compile(words: Sequence[str]) -> regex.Pattern[str]:
    def one(word: str) -> str:
        before, after = (
            "" if _UNSPACED.match(edge) else guard for edge, guard in ((word[0], r"(?<!\w)"), (word[-1], r"(?!\w)"))
        )
        return before + r"\s+".join(regex.escape(part) for part in word.split()) + after

    return regex.compile("|".join(map(one, words)), regex.IGNORECASE | regex.FULLCASE)


def _finds(pattern: regex.Pattern[str], candidate: Candidate, *, sure: bool) -> bool:
    """A word at the very end of an unfinished text may yet grow, so a `sure` search assumes that it does."""
    context = _context(candidate)
    growth = "\u02b0" if sure and not candidate.finished else ""  # A letter that no word list ends in.
    return pattern.search(context + candidate.text + growth, len(context)) is not None


def _context(candidate: Candidate) -> str:
    """The prompt's last character, which decides whether the continuation starts in mid-word."""
    return "" if candidate.chat else candidate.prompt[-1:]
