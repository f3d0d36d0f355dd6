"""What a reply must meet. The built-in constraints use nothing that a user's cannot."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from blackbox_mcts.errors import blaming, require_choice
from blackbox_mcts.provider import Hints
from blackbox_mcts.result import Verdict
from blackbox_mcts.runtime.batching import OwnThread
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.scorer import Candidate, Scorer, checked_violation, step_of, verdict_on
from blackbox_mcts.text.steps import all_steps, whole_steps
from blackbox_mcts.text.words import is_unspaced
from blackbox_mcts.violation import Ask, Block, Missing, Place, Redact, Repair, Reword, Violation

ON_FAIL = ("rewind", "ask", "redact", "block")

_TOKENS_FOR_A_WORD = 5  # With the words that lead up to it.


@dataclass(frozen=True, kw_only=True)
class Format:
    """Says that the whole answer has one shape, so that a wrong token is mended where it stands."""

    has_a_value: bool = False  # Then the model is left to finish it: no stop string or shorter ending cuts it.
    unwraps: bool = True  # Blank lines and a code fence before the answer are no part of it.
    temperature: float | None = None  # What the default method samples at, unless it is told.
    labels: tuple[str, ...] = ()  # All the answers that there are, if the default method should weigh them.


class TokenSpan(NamedTuple):
    start: int
    end: int
    logprob: float | None


class Constraint(Scorer):
    """Write `violation`. The other members are optional, and make the search cheaper or its result richer."""

    # After each "token", `violation` is given the text so far, and must be cheap and pure. After a "sentence", a
    # "line" or the "reply", it is given that part alone and once, off the event loop, and may be slow or async.
    asked_after: str | None = "token"
    on_fail: str | None = None  # One of `ON_FAIL`, in place of the repair that the violation names.
    format: Format | None = None
    recase: Callable[[str], str] | None = None  # Applied to each token's text. The model goes on from its own.

    @property
    def is_hard(self) -> bool:
        return True

    @property
    def description(self) -> str:
        """What it asks of a text, for a message."""
        return self.name

    @property
    def dictated(self) -> Sequence[str]:
        """Texts that any reply must contain, in some letter case."""
        return ()

    @property
    def least_tokens(self) -> int:
        return 0

    if TYPE_CHECKING:  # A slow constraint's may be async.

        def violation(self, candidate: Candidate, /) -> Any: ...

    def settled(self, candidate: Candidate, /) -> int:
        """The offset before which more text changes nothing about the violations. What lies before may be streamed."""
        return 0

    def hints(self, candidate: Candidate, /) -> Hints:
        """What a provider could enforce from here on, to spare rewinds."""
        return Hints()

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        """What the text would lack if it ended here. By default its suggestions, of which words may go anywhere."""
        found = []
        for text in filter(None, self.suggest(replace(candidate, text=candidate.text.rstrip()))):
            place = Place.WORD if text[0] == " " or is_unspaced(text) else Place.END
            found.append(Missing(place=place, opener=text, tokens=_TOKENS_FOR_A_WORD))
        return found

    def end_of(self, candidate: Candidate, /) -> int | None:
        """For a format: where the model had finished the answer, if all that is wrong is that it went on."""
        return None

    def value(self, candidate: Candidate, /) -> Any:
        """What a text that meets it stands for."""
        return None

    def answer(self, candidate: Candidate, /) -> Hashable | None:
        """What a vote counts it as, where different values may come to the same."""
        return None

    def value_so_far(self, candidate: Candidate, /) -> Any:
        """What an unfinished text holds of it, to show while the rest comes."""
        return None

    def confidence(self, candidate: Candidate, tokens: Sequence[TokenSpan], /) -> dict[str, float] | None:
        """How sure the model was of each part of the value."""
        return None

    async def review(self, part: Candidate, /) -> Violation | float | None:
        """How a slow constraint is asked about one part. A number is a score, which must reach `min_score`."""
        with blaming(self):
            found: Any = await self._thread.call(part)
            found = await found if inspect.isawaitable(found) else found
        return checked_violation(self, found, part)

    def check(self, candidate: Candidate, /) -> Verdict | None:
        """None if only `review` can tell."""
        if not (step := step_of(self)):
            return super().check(candidate)
        if inspect.iscoroutinefunction(self.violation):
            return None
        if not candidate.finished:
            return Verdict.UNMET
        verdicts = (verdict_on(self, part) for _, part in parts_of(candidate, step))
        return next((verdict for verdict in verdicts if verdict is not Verdict.MET), Verdict.MET)

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        """1 unless the text is known to fail. `mcts` adds its log to a node's value, so it may show progress."""
        if step := step_of(self):
            parts = ([part for _, part in parts_of(candidate, step)] for candidate in candidates)
            return [worst_of(reviews) for reviews in await gather(gather(map(self.review, row)) for row in parts)]
        verdicts = [(self.check(candidate), candidate.finished) for candidate in candidates]
        return [float(verdict is Verdict.MET or (verdict is Verdict.UNMET and not over)) for verdict, over in verdicts]

    @functools.cached_property
    def _thread(self) -> OwnThread[Candidate, Violation | Awaitable[Violation | None] | None]:
        return OwnThread(self.violation, size=1)


def parts_of(candidate: Candidate, step: str) -> list[tuple[int, Candidate]]:
    """The sentences or lines that are whole, or the finished reply, each with the offset at which it starts."""
    if step == "reply":
        return [(0, candidate)] if candidate.finished else []
    spans = (all_steps if candidate.finished else whole_steps)(candidate.text, step)
    return [(start, part_of(candidate, start, end)) for start, end in spans]


def part_of(candidate: Candidate, start: int, end: int) -> Candidate:
    """A sentence as a whole reply of its own, so that no scorer reads it as the prompt's continuation."""
    text = candidate.text[start:end].strip()
    return replace(candidate, text=text, chat=True, finished=True, tokens_left=0, settled=0, tool_calls=())


def as_a_score(review: Violation | float | None) -> float | None:
    """A violation with no score of its own counts as 0."""
    return review.score or 0.0 if isinstance(review, Violation) else review


def worst_of(reviews: Iterable[Violation | float | None]) -> float | None:
    return min((1.0 if score is None else score for score in map(as_a_score, reviews)), default=None)


def checked_on_fail(on_fail: str | None) -> str | None:
    if on_fail is not None:
        require_choice("on_fail", on_fail, ON_FAIL)
    return on_fail


def repair_under(on_fail: str | None, named: Repair | None) -> Repair | None:
    """The repair that a violation names, as `on_fail` overrides it."""
    match on_fail, named:
        case "rewind", Reword(recase=recase):
            return Reword(even_if_meant=True, recase=recase)
        case "ask", _:
            return Ask()
        case "redact", _:
            return named if isinstance(named, Redact) else Redact()
        case "rewind", Redact():
            return Reword(even_if_meant=True)
        case "block", _:
            return Block()
    return named


def as_constraint(scorer: Scorer) -> Constraint:
    return scorer if isinstance(scorer, Constraint) else _HardScorer(scorer)


class _HardScorer(Constraint):
    """A `Scorer` that is hard because it has a `check` or a `violation`."""

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer

    @property
    def name(self) -> str:
        return self._scorer.name

    @property
    def identity(self) -> str:
        return self._scorer.identity

    async def score(self, candidates: Sequence[Candidate], /) -> Sequence[float | None]:
        return await self._scorer.score(candidates)

    def check(self, candidate: Candidate, /) -> Verdict | None:
        return self._scorer.check(candidate)

    def violation(self, candidate: Candidate, /) -> Violation | None:
        return self._scorer.violation(candidate)

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return self._scorer.suggest(candidate)

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self._scorer.is_complete(candidate)
