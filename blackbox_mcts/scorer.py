"""The user's wishes, as the search sees them: something that rates texts from 0 to 1, and what its operators build."""

from __future__ import annotations

import bisect
import inspect
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from typing import Any
from weakref import WeakValueDictionary

from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.errors import InputError, ScorerError, blaming, require_between
from blackbox_mcts.result import Verdict
from blackbox_mcts.runtime.batching import OwnThread
from blackbox_mcts.runtime.loop import Closeable
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.violation import Violation


@dataclass(frozen=True)
class Candidate:
    """A continuation to judge. It never holds half a character."""

    text: str
    _: KW_ONLY
    prompt: str = ""  # For chat, the last user message.
    chat: bool = False  # Whether `text` answers the prompt, and does not continue it.
    finished: bool = True
    tokens_left: int | None = None
    tool_calls: Sequence[Mapping[str, Any]] = field(default=(), hash=False)  # As in OpenAI's API, once finished.
    is_a_retry: bool = field(default=False, compare=False, repr=False)  # For `hints`: an earlier draft has failed.
    conversation: str = field(default="", compare=False, repr=False)  # For chat, the text of every message.
    settled: int = field(default=0, compare=False, repr=False)  # No violation starts before this offset.
    meter: Meter | None = field(default=None, compare=False, repr=False)  # For a scorer that asks a model itself.
    cache: str | PathLike[str] | None = field(default=None, compare=False, repr=False)


def space_before(candidate: Candidate) -> str:
    """What must come before the first word of a continuation, if it is not to join the prompt's last word."""
    return " " if not candidate.text and not candidate.chat and candidate.prompt[-1:].strip() else ""


class Scorer(Closeable, ABC):
    """Write `score`. Combine scorers with `a * b`, `a ** weight` and `~a`."""

    # A slow scorer names a step: "sentence", "line", "reply" or a delimiter. It is given whole steps only.
    asked_after: str | None = None
    price_per_text: float = 0.0  # In the budget's money. With a price, the step is a sentence unless it is named.

    @abstractmethod
    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        """From 0 to 1 for each candidate. None means no opinion, and is for unfinished texts only."""

    def check(self, candidate: Candidate, /) -> Verdict | None:
        """A hard constraint gives a verdict on every text, cheaply and purely. A soft scorer gives None.

        Write this or `violation`: each default is derived from the other.
        """
        if type(self).violation is Scorer.violation:
            return None
        return verdict_on(self, candidate)

    def violation(self, candidate: Candidate, /) -> Violation | None:
        """Where the text breaks this hard constraint, if it does."""
        if type(self).check is Scorer.check:
            return None

        def is_dead(size: int) -> bool:
            return self.check(replace(candidate, text=candidate.text[:size], finished=False)) is Verdict.DEAD

        verdict, size = self.check(candidate), len(candidate.text)
        if verdict is Verdict.DEAD:
            return Violation(min(bisect.bisect(range(1, size + 1), False, key=is_dead), max(0, size - 1)))
        if verdict is Verdict.UNMET and candidate.finished:  # With no word on what is owed, any part may be at fault.
            return Violation(size if any(self.suggest(replace(candidate, finished=False))) else 0)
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

    @property
    def functions(self) -> tuple[Callable[..., object], ...]:
        """The user's functions that it calls. A batch refuses to resume once their code has changed."""
        return ()

    @property
    def is_hard(self) -> bool:
        return verdict_from(self, Candidate("", finished=False)) is not None

    def __mul__(self, other: ScorerLike) -> Scorer:
        return Product([*terms_of(self), *terms_of(other)])

    def __rmul__(self, other: ScorerLike) -> Scorer:
        return Product([*terms_of(other), *terms_of(self)])

    def __pow__(self, weight: float) -> Scorer:
        return Product([(scorer, own * weight) for scorer, own in terms_of(self)])

    def __invert__(self) -> Scorer:
        return Complement(self)


ScoreFunction = Callable[[str], float | Awaitable[float | None] | None]
ScorerLike = Scorer | ScoreFunction
Term = tuple[Scorer, float]  # A scorer and its weight.


class Product(Scorer):
    def __init__(self, terms: list[Term]) -> None:
        for _, weight in terms:
            require_between("a scorer's weight", weight, 1e-6)
        self.terms = terms
        self.asked_after = next(filter(None, (step_of(scorer) for scorer, _ in terms)), None)
        self.price_per_text = sum(scorer.price_per_text for scorer, _ in terms)

    @property
    def name(self) -> str:
        return " * ".join(scorer.name + (f" ** {weight:g}" if weight != 1 else "") for scorer, weight in self.terms)

    @property
    def identity(self) -> str:
        return " * ".join(f"{scorer.identity} ** {weight:g}" for scorer, weight in self.terms)

    @property
    def functions(self) -> tuple[Callable[..., object], ...]:
        return tuple(function for scorer, _ in self.terms for function in scorer.functions)

    @property
    def is_hard(self) -> bool:
        return any(scorer.is_hard for scorer, _ in self.terms)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        columns = await gather(scores_from(scorer, candidates) for scorer, _ in self.terms)
        weights = [weight for _, weight in self.terms]
        return [weighted_product(zip(row, weights, strict=True)) for row in zip(*columns, strict=True)]

    def check(self, candidate: Candidate, /) -> Verdict | None:
        verdicts = {scorer.check(candidate) for scorer, _ in self.terms}
        return next((worst for worst in (Verdict.DEAD, Verdict.UNMET, Verdict.MET) if worst in verdicts), None)

    def violation(self, candidate: Candidate, /) -> Violation | None:
        found = (violation_from(scorer, candidate) for scorer, _ in self.terms)
        return min(filter(None, found), key=lambda violation: violation.start, default=None)

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return [text for scorer, _ in self.terms for text in scorer.suggest(candidate)]

    def is_complete(self, candidate: Candidate, /) -> bool:
        return any(scorer.is_complete(candidate) for scorer, _ in self.terms)

    async def aclose(self) -> None:
        await gather(scorer.aclose() for scorer, _ in self.terms)


class Complement(Scorer):
    def __init__(self, scorer: Scorer) -> None:
        if scorer.is_hard:
            raise TypeError(f"~ cannot negate the hard constraint {scorer.name}; write the opposite with checker().")
        self._scorer = scorer
        self.asked_after, self.price_per_text = scorer.asked_after, scorer.price_per_text

    @property
    def name(self) -> str:
        return f"~({self._scorer.name})"

    @property
    def identity(self) -> str:
        return f"~({self._scorer.identity})"

    @property
    def functions(self) -> tuple[Callable[..., object], ...]:
        return self._scorer.functions

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return [None if score is None else 1 - score for score in await scores_from(self._scorer, candidates)]

    def reread(self, candidate: Candidate, /) -> Candidate | None:
        return self._scorer.reread(candidate)

    async def aclose(self) -> None:
        await self._scorer.aclose()


class _Function(Scorer):
    def __init__(self, function: ScoreFunction) -> None:
        self._function = function
        self._thread = OwnThread(function, size=8)  # Small batches, because one that has begun cannot be cancelled.

    @property
    def name(self) -> str:
        return name_of(self._function)

    @property
    def functions(self) -> tuple[Callable[..., object], ...]:
        return (self._function,)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return await gather(self._score(candidate.text) for candidate in candidates)

    async def _score(self, text: str) -> float | None:
        score = await self._thread.call(text)
        return await score if inspect.isawaitable(score) else score


_functions_in_use = WeakValueDictionary[tuple[int, int], _Function]()
_sharing = threading.Lock()


def as_scorer(scorer: ScorerLike) -> Scorer:
    if isinstance(scorer, Scorer):
        return scorer
    if isinstance(scorer, type) or not callable(scorer):
        raise InputError(f"{scorer!r} is no scorer; pass an instance of Scorer, or a function from text to a score.")
    # One for each function, however many generations use it. A bound method is a new object each time it is named.
    key = (id(scorer.__self__), id(scorer.__func__)) if inspect.ismethod(scorer) else (0, id(scorer))
    with _sharing:
        return _functions_in_use.get(key) or _functions_in_use.setdefault(key, _Function(scorer))


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def terms_of(scorer: ScorerLike | None) -> list[Term]:
    if scorer is None:
        return []
    return scorer.terms if isinstance(scorer, Product) else [(as_scorer(scorer), 1.0)]


def weighted_product(scores: Iterable[tuple[float | None, float]]) -> float | None:
    """The product of `score ** weight` over the scorers that have an opinion; None if none has."""
    factors = [score**weight for score, weight in scores if score is not None]
    return math.prod(factors) if factors else None


def step_of(scorer: Scorer) -> str | None:
    """None for a scorer that is cheap enough to be asked about any text."""
    require_between(f"the price_per_text of {scorer.name}", scorer.price_per_text, 0)
    if scorer.asked_after is None or scorer.asked_after == "token":
        return "sentence" if scorer.price_per_text else None
    require_step(f"the asked_after of {scorer.name}", scorer.asked_after)
    return scorer.asked_after


def require_step(name: str, step: object) -> None:
    if not isinstance(step, str) or not step or step in ("sentences", "lines", "word", "paragraph"):
        raise InputError(f"{name} is {step!r}; pass sentence, line, reply, or the text that ends a step.")


# Calls to users' scorers: whatever goes wrong becomes an error that names the scorer.


async def scores_from(scorer: Scorer, candidates: Sequence[Candidate]) -> list[float | None]:
    with blaming(scorer):
        scores = list(await scorer.score(candidates))
    if len(scores) != len(candidates):
        raise ScorerError(
            f"the scorer {scorer.name} returned {len(scores)} scores for {len(candidates)} texts; return one for each."
        )
    return [_as_score(scorer, score, candidate) for score, candidate in zip(scores, candidates, strict=True)]


def verdict_from(scorer: Scorer, candidate: Candidate) -> Verdict | None:
    with blaming(scorer):
        return scorer.check(candidate)


def verdict_on(scorer: Scorer, candidate: Candidate) -> Verdict:
    """The verdict that its `violation` amounts to."""
    found = violation_from(scorer, candidate)
    return Verdict.MET if found is None else Verdict.DEAD if found.start < len(candidate.text) else Verdict.UNMET


def violation_from(scorer: Scorer, candidate: Candidate) -> Violation | None:
    with blaming(scorer):
        found = scorer.violation(candidate)
    return found if found is None else checked_violation(scorer, found, candidate)


def checked_violation(scorer: Scorer, found: object, candidate: Candidate) -> Violation | None:
    size = len(candidate.text)
    if found is None:
        return None
    if isinstance(found, Violation):
        start, end = found.start, size if found.end is None else found.end
        if isinstance(start, int) and isinstance(end, int) and 0 <= start <= end <= size:
            return found
    if inspect.iscoroutine(found):
        found.close()
        raise ScorerError(f"the scorer {scorer.name} is async; have it asked after a sentence, a line or the reply.")
    raise ScorerError(
        f"the scorer {scorer.name} returned {found!r} for a text of {size} characters; "
        f"return None, or a Violation that starts and ends from 0 to {size}."
    )


def _as_score(scorer: Scorer, score: float | None, candidate: Candidate) -> float | None:
    if score is None and not candidate.finished:
        return None
    if score is not None and hasattr(score, "__float__") and 0 <= score <= 1:
        return float(score)
    raise ScorerError(
        f"the scorer {scorer.name} returned {score!r} for {candidate.text[-60:]!r}; return a number from 0 to 1."
    )
