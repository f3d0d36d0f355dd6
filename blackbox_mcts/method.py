"""A search: what to ask the model for, and which text to keep."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Prefix


class Method(ABC):
    """Write `search`. One method serves many generations at once, so keep a search's state out of it."""

    name: str = "custom"  # For results. A subclass that sets none has its class's name.
    # How `SearchContext` samples, unless `generate` is given another. None is 1, or what a format asks for.
    temperature: float | None = 1.0
    top_p: float = 0.9

    def __init_subclass__(cls) -> None:
        if cls.name == Method.name:
            cls.name = cls.__name__

    @abstractmethod
    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        """Finished texts, best first. With none, the one last followed is finished; with too few, it runs again."""

    def bills(self, context: SearchContext, /) -> tuple[Bill, Bill]:
        """For a dry run: the expected and the largest bill, without retries and rewinds."""
        lengths = context.setup.expected_tokens, context.max_tokens
        expected, largest = (context.costs.bill(0, context.wanted, length) for length in lengths)
        return expected, largest

    def drafts_once(self, *, has_soft_scorers: bool) -> bool:
        """Whether its one draft is its answer. That draft is then streamed as it comes."""
        return False

    @property
    def needs_prefixes(self) -> bool:
        """False if it only asks for whole replies, which any endpoint can give."""
        return True

    def for_whole_replies(self, *, has_cheap_scorers: bool) -> "Method | None":
        """What to run in its place on an endpoint that cannot continue a prefix. None if nothing will do."""
        return None if self.needs_prefixes else self
