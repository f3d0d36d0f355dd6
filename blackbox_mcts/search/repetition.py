"""Repetition control that does not depend on the offset of the model's logits."""

from itertools import islice

from blackbox_mcts.search.prefix import Prefix

Phrase = tuple[str, ...]

_PHRASE = 3  # Tokens.
_WINDOW = 64  # Loops are short. Further back than this, a repeated phrase is ordinary prose.


class Repetition:
    """Forbids a phrase of three tokens that the text has just used, or that a text already chosen has."""

    def __init__(self) -> None:
        self._taken: set[Phrase] = set()
        self._last_seen: tuple[Prefix | None, list[str], set[Phrase]] = None, [], set()

    def avoid(self, chosen: Prefix) -> None:
        """Keep later texts from sharing a phrase with `chosen`, or from being `chosen` if it is very short."""
        self._taken.update(_phrases(_marked(_pieces(chosen, chosen.length))))

    def ends_in_repeat(self, prefix: Prefix, *, within_text: bool = True) -> bool:
        if prefix.parent is None or not (prefix.piece or prefix.finish):
            return False
        if self._last_seen[0] is not prefix.parent:  # Siblings are asked about one after another.
            before = _pieces(prefix.parent, _WINDOW - 1)
            self._last_seen = prefix.parent, before, set(_phrases(before))
        _, before, earlier = self._last_seen
        ending = [*before[-_PHRASE:], *filter(None, [prefix.piece])][-_PHRASE:]
        last = tuple(_marked(ending) if prefix.finish else ending)
        return last in self._taken or (within_text and bool(prefix.piece) and last in earlier)


def _pieces(prefix: Prefix, window: int) -> list[str]:
    """The last pieces. Half characters count with their last token."""
    return [each.piece for each in islice(prefix.lineage(), window) if each.piece][::-1]


def _marked(pieces: list[str]) -> list[str]:
    """A finished text that is shorter than a phrase is padded with marks."""
    return pieces if len(pieces) >= _PHRASE else ["^", "^", *pieces, "$"][-_PHRASE:]


def _phrases(pieces: list[str]) -> list[Phrase]:
    return list(zip(*(pieces[start:] for start in range(_PHRASE)), strict=False))
