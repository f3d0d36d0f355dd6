"""Guesses a greedy text's next tokens from what followed its last ones before, so that one pass can verify several.

Extraction copies from the prompt, a redraft from the draft that was struck, and a batch's JSON from its earlier rows.
"""

from collections.abc import Sequence

_CONTEXTS = (4, 3, 2)  # Tokens that must match, the surest first.
_MOST_GUESSED = {4: 5, 3: 4, 2: 2}  # By the context. A pass of up to six tokens costs little more than one of one.
_MOST_REMEMBERED = 50_000

Ids = tuple[int, ...]
Followers = dict[Ids, int]


class Guesser:
    """For one text. `shared` holds what the model has written lately, in any text."""

    def __init__(self, ids: Ids, shared: Followers) -> None:
        self._shared, self._own = shared, Followers()
        for size in _CONTEXTS:
            self._own.update(zip(zip(*(ids[at:] for at in range(size)), strict=False), ids[size:], strict=False))

    def note(self, ids: Ids) -> None:
        """The model has written the last of `ids`."""
        if len(self._shared) > _MOST_REMEMBERED:
            self._shared.clear()
        for size in _CONTEXTS:
            self._own[ids[-size - 1 : -1]] = self._shared[ids[-size - 1 : -1]] = ids[-1]

    def after(self, ids: Ids) -> Sequence[int]:
        guessed: Ids = ()
        most = max(_MOST_GUESSED.values())
        while len(guessed) < most and (found := self._follower(ids[-max(_CONTEXTS) :] + guessed)):
            most, guessed = min(most, _MOST_GUESSED[found[1]]), (*guessed, found[0])
        return guessed

    def _follower(self, ids: Ids) -> tuple[int, int] | None:
        """A token, and the size of the context that it followed."""
        for size in _CONTEXTS:
            for followers in (self._own, self._shared):
                if (token := followers.get(ids[-size:])) is not None:
                    return token, size
        return None
