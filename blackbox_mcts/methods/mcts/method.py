"""The default search: draft, check and rewind, and widen only where a soft scorer has something to gain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.errors import require_between, require_choice
from blackbox_mcts.method import UNSTATED_TEMPERATURE, Method
from blackbox_mcts.methods.mcts.plan import make_plan
from blackbox_mcts.methods.mcts.stepping import Stepping
from blackbox_mcts.methods.mcts.tuning import TUNINGS
from blackbox_mcts.methods.mcts.widening import Widening
from blackbox_mcts.scorer import require_step
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.drafting import TOKENS_OF_A_PROBE
from blackbox_mcts.search.prefix import Prefix


@dataclass(frozen=True, kw_only=True)
class MCTS(Method):
    """Our own search, tuned for quality per billed token."""

    name = "mcts"

    effort: Literal["low", "medium", "high"] = "medium"
    temperature: float = UNSTATED_TEMPERATURE  # 1, or 0 under a schema.
    top_p: float = 0.9
    alpha: float = 0.97  # The value is alpha * the score's log-odds + (1 - alpha) * the log-likelihood.
    screen_words: bool = True  # Score words of the top lists on their own. Turn it off for a slow scorer.
    avoid_repeats: bool = True  # Under a soft scorer, and in a text that a rule has made go on.
    fallback: bool = False  # Use whole replies, and not fail, where a prefix cannot be continued. The default does.
    step: str | None = None  # Branch only after a "sentence", a "line" or a delimiter. A slow scorer names its own.

    def __post_init__(self) -> None:
        require_choice("effort", self.effort, TUNINGS)
        require_between("temperature", self.temperature, 0, 100)
        require_between("top_p", self.top_p, 0.01, 1)
        require_between("alpha", self.alpha, 0, 1)
        if self.step is not None:
            require_step("step", self.step)

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        tuning = TUNINGS[self.effort]
        if labels := await context.labels():
            ratings = await context.rate([text for text, _ in labels])
            weights = [share * (rating.score or 0) for (_, share), rating in zip(labels, ratings, strict=True)]
            return [text for _, (text, _) in sorted(zip(weights, labels, strict=True), key=lambda pair: -pair[0])]
        if context.has_soft_scorers and (step := self.step or context.step):
            return await Stepping(context, tuning, step).run()
        if context.has_soft_scorers:
            options = {"screen_words": self.screen_words, "avoid_repeats": self.avoid_repeats}
            return await Widening(context, tuning, alpha=self.alpha, **options).run()
        tries = int(
            tuning.tokens_for_places // context.price(context.bill(context.max_tokens // 4, 1, TOKENS_OF_A_PROBE))
        )
        context = context if self.avoid_repeats else context.avoiding_repeats(False)
        return [await context.draft(context.root, tries=min(max(1, tries), tuning.places))]

    def bills(self, context: SearchContext, /) -> tuple[Bill, Bill]:
        reply, tuning = context.bill(0, 1, context.max_tokens), TUNINGS[self.effort]
        if not context.has_soft_scorers:
            return reply * context.wanted, reply * context.wanted
        if self.step or context.step:
            return reply * context.wanted, reply * (tuning.fewest_replies + 1) * context.wanted
        plan = make_plan(context, tuning)
        # The allowance is checked before each wave, so only drafts can pass it: a last guess, and the ending.
        largest = plan.bill() * max(1, plan.allowance / context.price(plan.bill())) + reply * 2 * bool(plan.first_draft)
        return plan.bill(share=tuning.usual_share) * context.wanted, largest * context.wanted

    def drafts_once(self, *, has_soft_scorers: bool) -> bool:
        return not has_soft_scorers
