"""What every search method is: frozen settings that can run themselves."""

from abc import ABC, abstractmethod
from typing import ClassVar

from blackbox_mcts.runtime.budget import Bill
from blackbox_mcts.search.evaluator import Evaluator
from blackbox_mcts.search.grower import Style
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.panel import Rating


class Method(ABC):
    """The base of `MCTS`, `PPLMCTS`, `Rerank` and `Sample`. Its methods are internal."""

    name: ClassVar[str]

    @abstractmethod
    async def _search(self, evaluator: Evaluator, seed: int, wanted: int) -> list[Rating]:
        """Finished texts, best first. With none, `evaluator.lead` is finished instead; with too few, it runs again."""

    @abstractmethod
    def _bills(self, model: Model, max_tokens: int, wanted: int) -> tuple[Bill, Bill]:
        """The expected and the largest bill, without retries and mended samples."""

    @property
    @abstractmethod
    def _style(self) -> Style:
        """How to sample the rest of a text when the budget ends the search."""

    @property
    def _needs_prefixes(self) -> bool:
        return True
