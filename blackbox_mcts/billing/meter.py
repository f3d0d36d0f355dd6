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
        self.scorer_calls = 0
        self.round_trips = 0  # The longest chain of requests that waited for one another.
        self.reserve = Bill()  # Kept back to finish a text.
        self.failure: Exception | None = None  # Once set, requests that still wait for their turn are never sent.
        self._committed = Bill()  # What is spent, plus the worst case of what is in flight or was never answered.
        self._started = time.monotonic()
        self._seconds_per_token = 0.0
        self._scorers: dict[Budget, Meter] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def spent_by_scorers(self) -> Bill:
        """On models of their own. Its `scorer_cost` is what all scorers cost."""
        bills = [(meter.spent, meter.budget.cost(meter.spent) or 0) for meter in self._scorers.values()]
        return sum((replace(bill, scorer_cost=cost) for bill, cost in bills), Bill(scorer_cost=self.spent.scorer_cost))

    def for_scorer(self, prices: Budget) -> "Meter":
        """For a scorer's own model, at its prices or else at ours. It spends under this meter's caps."""
        if prices.price_in is None:
            prices = self.budget.prices
        # Under a cap, a request whose bill is in doubt keeps its worst case.
        own = replace(prices, max_cost=self.budget.max_cost)
        return self._scorers.setdefault(prices, Meter(own, _ScorersAccount(self, prices)))

    def count_call(self, price: float, *, keep: int) -> None:
        """One text for a scorer, if that leaves `keep` more calls."""
        limit, fee = self.budget.max_scorer_calls, Bill(scorer_cost=price)
        if limit is not None and self.scorer_calls + keep >= limit:
            raise BudgetError("the budget does not cover another call of a scorer; raise it.")
        if price:
            self.hold(fee)
            self.spent += fee
        self.scorer_calls += 1

    def affords(self, bill: Bill) -> bool:
        limit = self.budget.max_seconds
        if limit is not None:
            time_to_finish = min(self._seconds_per_token * self.reserve.generated_tokens, limit / 2)
            if self.seconds + time_to_finish >= limit:
                return False
        return self.budget.covers(self._committed + bill + self.reserve)

    def hold(self, most: Bill) -> None:
        if not self.affords(most):
            raise BudgetError("the budget does not cover another request; raise it.")
        if self._account:
            self._account.hold(most)
        self._committed += most

    def charge(self, most: Bill) -> Charge:
        if self.failure:
            raise self.failure
        self.hold(most)
        self.spent += Bill(requests=most.requests, prefixes=most.prefixes)
        return Charge(most=most, round_trip=self.round_trips + 1, started=time.monotonic())

    def refund(self, charge: Charge) -> None:
        """For an attempt that never reached the server."""
        self.release(charge.most)
        self.spent -= Bill(requests=charge.most.requests, prefixes=charge.most.prefixes)

    def settle(
        self,
        charge: Charge,
        *,
        prompt_tokens: int,
        generated_tokens: int,
        certain: bool = True,
        cached_tokens: int = 0,
        reasoning_tokens: int = 0,
    ) -> None:
        """`certain` is false when the reply was lost: the server may have billed it, so the worst case stays held."""
        actual = replace(charge.most, prompt_tokens=prompt_tokens, generated_tokens=generated_tokens)
        actual += Bill(cached_tokens=min(cached_tokens, prompt_tokens), reasoning_tokens=reasoning_tokens)
        self.spent += replace(actual, requests=0, prefixes=0)
        self.round_trips = max(self.round_trips, charge.round_trip)
        if certain:
            self.release(charge.most - actual)
        if generated_tokens:
            # Rough, and on the slow side: a reply's rows run side by side, and a span has about four tokens.
            self._seconds_per_token = (time.monotonic() - charge.started) / min(generated_tokens, 4)

    def release(self, unused: Bill) -> None:
        self._committed -= unused
        if self._account and unused != Bill():
            self._account.release(unused)


@dataclass(frozen=True)
class _ScorersAccount:
    """A scorer's tokens have prices of their own, so they reach the generation's meter as money."""

    meter: Meter
    prices: Budget

    def hold(self, most: Bill) -> None:
        self.meter.hold(self._as_a_scorers(most))

    def release(self, unused: Bill) -> None:
        self.meter.release(self._as_a_scorers(unused))

    def _as_a_scorers(self, bill: Bill) -> Bill:
        return Bill(scorer_requests=bill.requests, scorer_cost=self.prices.cost(bill) or 0.0)
