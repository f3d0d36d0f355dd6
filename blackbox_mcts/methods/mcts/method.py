"""The default search: draft, check and rewind, and widen only where a soft scorer has something to gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.errors import require_between, require_choice
from blackbox_mcts.method import Method
from blackbox_mcts.methods.choose import choose
from blackbox_mcts.methods.mcts.plan import make_plan
from blackbox_mcts.methods.mcts.stepping import Stepping
from blackbox_mcts.methods.mcts.tuning import TUNINGS, Tuning
from blackbox_mcts.methods.mcts.widening import Widening
from blackbox_mcts.methods.rerank import RerankUntilSatisfied
from blackbox_mcts.scorer import require_step
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.draft import TOKENS_OF_A_PROBE
from blackbox_mcts.search.prefix import Prefix

_PROBES_AFFORDED = 4  # Times as many as are sent at once.


@dataclass(frozen=True, kw_only=True)
class MCTS(Method):
    """Our own search, tuned for quality per billed token."""

    name = "mcts"

    effort: Literal["low", "medium", "high"] = "medium"
    temperature: float | None = None  # By default 1, or 0 under a schema.
    top_p: float = 0.9
    alpha: float = 0.97  # The value is alpha * the score's log-odds + (1 - alpha) * the log-likelihood.
    screen_words: bool = True  # Score words of the top lists on their own. Turn it off for a slow scorer.
    avoid_repeats: bool = True  # Under a soft scorer, and in a text that a rule has made go on.
    step: str | None = None  # Branch only after a "sentence", a "line" or a delimiter. A slow scorer names its own.

    def __post_init__(self) -> None:
        require_choice("effort", self.effort, TUNINGS)
        if self.temperature is not None:
            require_between("temperature", self.temperature, 0, 100)
        require_between("top_p", self.top_p, 0.01, 1)
        require_between("alpha", self.alpha, 0, 1)
        if self.step is not None:
            require_step("step", self.step)

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        tuning, setup = TUNINGS[self.effort], context.setup
        if setup.labels and not setup.chosen and (labels := await choose(context)):
            return labels
        if setup.has_soft_scorers and (step := self.step or setup.step):
            return await Stepping(context, tuning, step).run()
        if setup.has_soft_scorers:
            options = {"screen_words": self.screen_words, "avoid_repeats": self.avoid_repeats}
            return await Widening(context, tuning, alpha=self.alpha, **options).run()
        context = context if self.avoid_repeats else context.changed(avoids_repeats=False)
        return [await context.draft(context.root, tries=_places(context, tuning), retries=tuning.retries)]

    def bills(self, context: SearchContext, /) -> tuple[Bill, Bill]:
        costs, tuning, wanted = context.costs, TUNINGS[self.effort], context.wanted
        usual, longest = (costs.bill(0, 1, length) for length in (context.setup.expected_tokens, context.max_tokens))
        if not context.setup.has_soft_scorers:
            return usual * wanted, longest * wanted
        if self.step or context.setup.step:
            return usual * wanted, longest * (tuning.fewest_replies + 1) * wanted
        plan = make_plan(context, tuning)
        largest = plan.bill() * max(1, plan.limit / costs.price(plan.bill()))
        # The limit is checked before each wave, so only what runs to the end can pass it.
        if plan.first_draft:
            largest += longest * 2
        largest += (longest - usual) * tuning.widest
        return plan.bill(share=tuning.usual_share) * wanted, largest * wanted

    def drafts_once(self, *, has_soft_scorers: bool) -> bool:
        return not has_soft_scorers

    def for_whole_replies(self, *, has_cheap_scorers: bool) -> Method:
        if not has_cheap_scorers or self.step:
            return self
        return RerankUntilSatisfied(temperature=1.0 if self.temperature is None else self.temperature, top_p=self.top_p)


def _places(context: SearchContext, tuning: Tuning) -> int:
    """The most to try for a missing word. Each costs a request, and under a cap most must be left for the text."""
    costs = context.costs
    probe = costs.bill(context.setup.expected_tokens // 4, 1, TOKENS_OF_A_PROBE)
    return next(
        (places for places in range(tuning.places, 1, -1) if costs.affords(probe * (_PROBES_AFFORDED * places))), 1
    )
