"""All that a search method may use, and the record of its best text so far."""

from collections.abc import Callable

from blackbox_mcts.runtime.budget import Bill
from blackbox_mcts.search.grower import Grower
from blackbox_mcts.search.model import Model
from blackbox_mcts.search.panel import Panel, Rating
from blackbox_mcts.search.prefix import Prefix, Rules
from blackbox_mcts.search.repetition import Repetition


class Evaluator:
    def __init__(self, model: Model, panel: Panel, rules: Rules, on_change: Callable[[], None]) -> None:
        self.model = model
        self.panel = panel
        self.rules = rules
        self.repetition = Repetition()
        self.grower = Grower(model, rules, self.repetition, panel.trace)
        self.lead = Rating(prefix=Prefix())
        self.committed = Prefix()
        self.may_commit = not rules.constraints  # A constraint can force the search back to the very start.
        self._on_change = on_change

    def follow(self, lead: Rating) -> None:
        """Name the text to return if the search ends now. The budget keeps back enough to finish it."""
        self.lead = lead
        self.model.meter.reserve = self._bill_to_finish(lead.prefix)
        self._on_change()

    def commit(self, prefix: Prefix) -> None:
        """Promise, if `may_commit`, that the final text starts with `prefix`."""
        if self.may_commit:
            self.committed = prefix

    def _bill_to_finish(self, prefix: Prefix) -> Bill:
        if prefix.finish:
            return Bill()
        bill = self.model.greatest_bill(prefix, 1, self.rules.max_tokens - prefix.length)
        return bill + self.model.greatest_bill(prefix, 1, 1)  # Room for one retry.
