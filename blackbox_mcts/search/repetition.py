"""Tells a loop from ordinary text, for the methods whose search for a high score would otherwise find one."""

from collections.abc import Iterable
from itertools import islice

from blackbox_mcts.provider import Step, by_likelihood
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rules import Rules

Phrase = tuple[str, ...]

_PHRASE = 3  # Tokens.
_WINDOW = 64  # Loops are short. Further back than this, a repeated phrase is ordinary prose.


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


def out_of_a_loop(rules: Rules, prefix: Prefix) -> Prefix:
    """`prefix` or, if it has just said the same thing twice running, the same with the next likeliest last token."""
    top = prefix.step.top
    if not top or not prefix.parent or not _ends_in_a_loop(prefix):
        return prefix
    listed = (Step(token, logprob=value, top=top) for token, value in by_likelihood(top.logprobs) if token.data)
    others = (rules.advance(prefix.parent, step) for step in listed)
    return next((each for each in others if isinstance(each, Prefix) and not _ends_in_a_loop(each)), prefix)


def _ends_in_a_loop(prefix: Prefix) -> bool:
    pieces = _pieces(prefix, _WINDOW)
    sizes = (size for size in range(2, len(pieces) // 2 + 1) if pieces[-1] == pieces[-1 - size])
    twice = (pieces[-size:] for size in sizes if pieces[-size:] == pieces[-2 * size : -size])
    return any(character.isalpha() for phrase in twice for character in "".join(phrase))
