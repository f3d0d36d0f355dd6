"""What a method may know about its generation, and what its requests would cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.provider import Token
from blackbox_mcts.search.builder import PrefixBuilder
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.prefix import Prefix


@dataclass(frozen=True, kw_only=True)
class Setup:
    prompt: str  # As scorers see it.
    prompt_tokens: Sequence[Token] | None
    chat: bool
    expected_tokens: int  # The length to plan for. It is below `max_tokens` where that is only the default.
    max_sentences: int | None
    temperature: float
    top_k: int
    continues: bool  # False where the endpoint only gives whole replies.
    samples: bool  # False where each token is a request of its own.
    has_soft_scorers: bool
    step: str | None  # After which a slow soft scorer wants to be asked. None if all are cheap.
    has_format: bool
    labels: tuple[str, ...]  # All the answers that there are, under a `Choice`.
    chosen: Sequence[Prefix]  # The texts found so far, which are not wanted again.


class Costs:
    def __init__(self, model: Model, builder: PrefixBuilder) -> None:
        self._model, self._builder = model, builder

    def bill(self, start: int, n: int, length: int) -> Bill:
        """The expected bill of `n` samples of `length` tokens, after a prefix of `start`."""
        return self._model.bill(start, n, length)

    def price(self, bill: Bill) -> float:
        """In generated tokens, at the budget's prices if it has any."""
        return self._model.meter.budget.weigh(bill)

    def affords(self, bill: Bill) -> bool:
        return self._model.meter.affords(bill)

    def affordable_samples(self, prefix: Prefix, n: int) -> int:
        """As many of `n` whole samples as the budget covers, but at least one."""
        return self._model.affordable_samples(prefix, n, self._builder.room(prefix))
