"""PPL-MCTS (Chaffin, Claveau and Kijak, 2022), as a method."""

from collections.abc import Sequence
from dataclasses import dataclass

from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.method import Method
from blackbox_mcts.methods.ppl_mcts.settings import ROLLOUT_STRIDE, Settings
from blackbox_mcts.methods.ppl_mcts.token_search import TokenSearch
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.search.prefix import Prefix

_REQUESTS_PER_SIMULATION = 0.14  # Measured: see docs/benchmarks.md.
_LEAVES_PER_SIMULATION = 0.3


@dataclass(frozen=True, kw_only=True)
class PPLMCTS(Settings, Method):
    """The paper's search. It is exact at `wave=1`; larger waves wait less and give another text."""

    name = "ppl-mcts"
    top_p = 1.0  # Roll-outs are drawn from the whole distribution.

    async def search(self, context: SearchContext, /) -> Sequence[Prefix]:
        return await TokenSearch(self, context).run()

    def bills(self, context: SearchContext, /) -> tuple[Bill, Bill]:
        max_tokens, middle = context.max_tokens, context.setup.expected_tokens // 2
        rollout = middle if self.rollout == "end" else min(self.rollout, max_tokens)
        simulations = context.wanted * max_tokens * self.simulations
        usual = context.wanted * context.setup.expected_tokens * self.simulations
        expected = context.costs.bill(middle, 1, 1) * (usual * _REQUESTS_PER_SIMULATION)
        largest = context.costs.bill(max_tokens, 1, 1) * simulations
        if rollout:
            stride = min(rollout, ROLLOUT_STRIDE) if self.rollout_cutoff else rollout
            expected += context.costs.bill(middle, 1, stride) * (usual * _LEAVES_PER_SIMULATION)
            largest += context.costs.bill(max_tokens, 1, stride) * (simulations * -(-rollout // stride))
        return expected, largest
