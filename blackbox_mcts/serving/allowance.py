"""What one call may spend, over all its prompts."""

import math
import time
from dataclasses import replace

from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.errors import BudgetError

# Where the flags set no cap. No ordinary reply comes near them.
MOST_REQUESTS = 500
MOST_SECONDS = 600

_SECONDS_TO_END = 1  # For a prompt that starts too late to send anything.


class Allowance:
    """An `Account`. The default caps are not in a generation's budget, which would then stream whole sentences only."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._caps = replace(budget, max_requests=budget.max_requests or MOST_REQUESTS)
        self._deadline = time.monotonic() + (budget.max_seconds or MOST_SECONDS)
        self._held = Bill()
        self._scorer_calls_left = budget.max_scorer_calls or math.inf

    def budget_left(self) -> Budget:
        """For the next prompt, so that it plans with what there is."""
        budget = self._budget
        return replace(
            budget,
            max_requests=budget.max_requests and max(1, budget.max_requests - self._held.requests),
            max_seconds=budget.max_seconds and max(min(_SECONDS_TO_END, budget.max_seconds), self._seconds_left),
            max_scorer_calls=budget.max_scorer_calls and max(1, int(self._scorer_calls_left)),
        )

    def count_scorer_calls(self, calls: int) -> None:
        self._scorer_calls_left -= calls

    def hold(self, most: Bill) -> None:
        if self._seconds_left <= 0 or self._scorer_calls_left <= 0 or not self._caps.covers(self._held + most):
            raise BudgetError("the call has reached this server's cap; ask for less.")
        self._held += most

    def release(self, unused: Bill) -> None:
        self._held -= unused

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()
