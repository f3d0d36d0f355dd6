"""Holds a generation to its budget."""

import time
from dataclasses import dataclass, replace
from typing import Protocol

from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.errors import BudgetError


@dataclass(frozen=True, kw_only=True)
class Charge:
    """One attempt that the meter has allowed and that is not settled yet."""

    most: Bill
    round_trip: int
    started: float


class Account(Protocol):
    """What many generations spend together."""

    def hold(self, most: Bill) -> None:
        """Called before an attempt is sent. It raises to end the generation."""

    def release(self, unused: Bill) -> None: ...


class Meter:
    """One generation's account. Each attempt is charged its worst case before it is sent, and settled afterwards."""

    def __init__(self, budget: Budget | None = None, account: Account | None = None) -> None:
        self.budget = budget or Budget()
        self._account = account
        self.spent = Bill()
        self.round_trips = 0  # The longest chain of requests that waited for one another.
        self.reserve = Bill()  # Kept back to finish a text.
        self.failure: Exception | None = None  # Once set, requests that still wait for their turn are never sent.
        self._committed = Bill()  # What is spent, plus the worst case of what is in flight or was never answered.
        self._started = time.monotonic()
        self._seconds_per_token = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def affords(self, bill: Bill) -> bool:
        limit = self.budget.max_seconds
        if limit is not None:
            time_to_finish = min(self._seconds_per_token * self.reserve.generated_tokens, limit / 2)
            if self.seconds + time_to_finish >= limit:
                return False
        return self.budget.covers(self._committed + bill + self.reserve)

    def charge(self, most: Bill) -> Charge:
        if self.failure:
            raise self.failure
        if not self.affords(most):
            raise BudgetError("the budget does not cover another request; raise it.")
        if self._account:
            self._account.hold(most)
        self._committed += most
        self.spent += Bill(requests=most.requests, prefixes=most.prefixes)
        return Charge(most=most, round_trip=self.round_trips + 1, started=time.monotonic())

    def refund(self, charge: Charge) -> None:
        """For an attempt that never reached the server."""
        self._release(charge.most)
        self.spent -= Bill(requests=charge.most.requests, prefixes=charge.most.prefixes)

    def settle(self, charge: Charge, *, prompt_tokens: int, generated_tokens: int, certain: bool = True) -> None:
        """`certain` is false when the reply was lost: the server may have billed it, so the worst case stays held."""
        actual = replace(charge.most, prompt_tokens=prompt_tokens, generated_tokens=generated_tokens)
        self.spent += replace(actual, requests=0, prefixes=0)
        self.round_trips = max(self.round_trips, charge.round_trip)
        if certain:
            self._release(charge.most - actual)
        if generated_tokens:
            # Rough, and on the slow side: a reply's rows run side by side, and a span has about four tokens.
            self._seconds_per_token = (time.monotonic() - charge.started) / min(generated_tokens, 4)

    def _release(self, unused: Bill) -> None:
        self._committed -= unused
        if self._account and unused != Bill():
            self._account.release(unused)
