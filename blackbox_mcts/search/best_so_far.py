"""What a generation would return if it ended now, and what of that is final."""

from collections.abc import Callable

from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating


class BestSoFar:
    def __init__(self, root: Prefix, on_change: Callable[[], None], *, streams: bool, is_watched: bool) -> None:
        self.lead = Rating(prefix=root)
        self.committed = root
        self.streams = streams  # Whether the method's draft is its answer.
        self.is_watched = is_watched
        self.given_up: set[bytes] = set()  # Texts that the repairs have already done their best for.
        self._on_change = on_change

    def update(self, lead: Rating) -> None:
        self.lead = lead
        self._on_change()
