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

    def avoid(self, chosen: Prefix) -> None:
        """Keep later texts from sharing a phrase with `chosen`, or from being `chosen` if it is very short."""
        self._taken.update(_phrases(_marked(chosen, chosen.length)))

    def ends_in_repeat(self, prefix: Prefix, *, within_text: bool = True) -> bool:
        if not prefix.piece and not prefix.finish:
            return False
        *earlier, last = _phrases(_marked(prefix, _WINDOW)) or [()]
        return last in self._taken or (within_text and last in earlier)


def _marked(prefix: Prefix, window: int) -> list[str]:
    """The last pieces; a very short text is padded with marks. Half characters count with their last token."""
    pieces = [each.piece for each in islice(prefix.lineage(), window) if each.piece][::-1]
    if prefix.finish and len(pieces) < _PHRASE:
        return ["^", "^", *pieces, "$"][-_PHRASE:]
    return pieces


def _phrases(pieces: list[str]) -> list[Phrase]:
    return list(zip(*(pieces[start:] for start in range(_PHRASE)), strict=False))
