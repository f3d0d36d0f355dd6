"""Tells a loop from ordinary text. A search for a high score finds loops, and so does a model that may not stop."""

from collections.abc import Iterable
from itertools import islice, takewhile

from blackbox_mcts.provider import Hints, Step, by_likelihood
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.text.units import has_words
from blackbox_mcts.text.words import is_inside_a_word

Phrase = tuple[str, ...]

_PHRASE = 3  # Tokens.
_WINDOW = 64  # Loops are short. Further back than this, a repeated phrase is ordinary prose.
_REPEAT = 40  # Characters. Ordinary prose seldom says so many again.
_TOKENS_FOR_A_LONGER_REPEAT = 10  # By a character. A long text has more to repeat, and a way off costs it more.


class Repetition:
    """Finds a phrase of three tokens that the text has just used, or that a text already chosen has."""

    def __init__(self, chosen: Iterable[Prefix]) -> None:
        self._taken = {phrase for each in chosen for phrase in _phrases(_marked(_pieces(each, each.length)))}
        self._last_seen: tuple[Prefix | None, list[str], set[Phrase]] = None, [], set()

    def ends_in_repeat(self, prefix: Prefix, *, within_text: bool = True) -> bool:
        if prefix.parent is None or not (prefix.piece or prefix.finish):
            return False
        if self._last_seen[0] is not prefix.parent:  # Siblings are asked about one after another.
            before = _pieces(prefix.parent, _WINDOW - 1)
            self._last_seen = prefix.parent, before, set(_phrases(before))
        _, before, earlier = self._last_seen
        ending = [*before[-_PHRASE:], *filter(None, [prefix.piece])][-_PHRASE:]
        last = tuple(_marked(ending) if prefix.finish else ending)
        is_a_number = prefix.piece.strip(" ,.").isdigit() or "".join(ending).strip(" ,.").isdigit()
        return last in self._taken or (within_text and bool(prefix.piece) and not is_a_number and last in earlier)


def _pieces(prefix: Prefix, window: int) -> list[str]:
    """The last pieces. Half characters count with their last token."""
    return [each.piece for each in islice(prefix.lineage(), window) if each.piece][::-1]


def _marked(pieces: list[str]) -> list[str]:
    """A finished text that is shorter than a phrase is padded with marks."""
    return pieces if len(pieces) >= _PHRASE else ["^", "^", *pieces, "$"][-_PHRASE:]


def _phrases(pieces: list[str]) -> list[Phrase]:
    return list(zip(*(pieces[start:] for start in range(_PHRASE)), strict=False))


def out_of_a_loop(checks: Checks, prefix: Prefix) -> Prefix:
    """`prefix` or, if it has just said the same thing twice running, the same with the next likeliest last token."""
    top = prefix.step.top
    if not top or not prefix.parent or not _ends_in_a_loop(prefix):
        return prefix
    listed = (Step(token, logprob=value, top=top) for token, value in by_likelihood(top.logprobs) if token.data)
    others = (checks.advance(prefix.parent, step) for step in listed)
    return next((each for each in others if isinstance(each, Prefix) and not _ends_in_a_loop(each)), prefix)


def _ends_in_a_loop(prefix: Prefix) -> bool:
    pieces = _pieces(prefix, _WINDOW)
    sizes = (size for size in range(2, len(pieces) // 2 + 1) if pieces[-1] == pieces[-1 - size])
    twice = (pieces[-size:] for size in sizes if pieces[-size:] == pieces[-2 * size : -size])
    return any(character.isalpha() for phrase in twice for character in "".join(phrase))


def start_of_a_loop(text: str) -> int | None:
    """Where a text that ends in a repeat first repeats itself."""
    seen: set[str] = set()
    for start in range(len(text) - _REPEAT) if text.count(text[-_REPEAT:]) > 1 else ():
        if (stretch := text[start : start + _REPEAT]) in seen:
            return start
        seen.add(stretch)
    return None


class RepeatGuard:
    """For one text. It lets the model's own reply repeat itself, but not one into which something has been inserted."""

    def __init__(self, checks: Checks) -> None:
        self._checks = checks
        self._floor: int | None = None
        self._is_past_its_end = False
        self._ways_off: set[bytes] = set()

    @property
    def is_watching(self) -> bool:
        return self._floor is not None

    def watch(self, prefix: Prefix, *, is_past_its_end: bool) -> None:
        """From `prefix` on."""
        if not self._checks.builder.formats:
            self._floor = prefix.size
            self._is_past_its_end |= is_past_its_end

    def way_on(self, prefix: Prefix) -> Prefix:
        """`prefix` or, if it has begun to repeat itself, the likeliest way off the repeated stretch."""
        times = 2 if self._is_past_its_end else 3  # Twice may be a refrain, but not from a model that had finished.
        stretch = _REPEAT + prefix.size // _TOKENS_FOR_A_LONGER_REPEAT
        if self._floor is None or prefix.finish or prefix.text.count(prefix.text[-stretch:]) < times:
            return prefix
        way = _way_off(self._checks, prefix, self._floor)
        self._ways_off.add(way.digest)
        return way

    def wishes(self, prefix: Prefix) -> Hints:
        """Each repeat, and each end that comes too soon, costs a request unless the server passes over it."""
        goes_on = (
            self._is_past_its_end
            and any(each.step.top for each in prefix.lineage())
            and self._checks.is_too_short(prefix)
        )
        return Hints(goes_on=goes_on, avoids_repeats=self._is_past_its_end or self.has_repeated(prefix))

    def has_repeated(self, prefix: Prefix) -> bool:
        return bool(self._ways_off) and any(each.digest in self._ways_off for each in prefix.lineage())


def _way_off(checks: Checks, prefix: Prefix, floor: int) -> Prefix:
    text, start = prefix.text, prefix.characters - _REPEAT
    # An earlier way off is not the likeliest token, so it is never taken back, and the text gets on.
    tokens = takewhile(
        lambda each: each.characters > start and each.size > floor and _is_likeliest(each.step), prefix.lineage()
    )
    others = [
        (value, each.parent, Step(token, logprob=value, top=top))
        for each in tokens
        if each.parent and (top := each.step.top) and not is_inside_a_word(text, each.parent.characters)
        for token, value in by_likelihood(top.logprobs)
        if has_words(token.text) and token.data != each.token.data
    ]
    longer = (checks.advance(stem, step) for _, stem, step in sorted(others, key=lambda other: -other[0]))
    return next((each for each in longer if isinstance(each, Prefix)), prefix)


def _is_likeliest(step: Step) -> bool:
    return bool(step.top and step.logprob is not None and step.logprob >= max(step.top.logprobs.values(), default=0))
