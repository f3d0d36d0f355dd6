"""What a generation may spend, and the meter that holds it to that."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import Protocol

from blackbox_mcts.errors import BudgetError, InputError, require_between, require_count

PROMPT_TOKEN_PRICE = 0.25  # In generated tokens: the usual ratio of hosted prices.


@dataclass(frozen=True, kw_only=True)
class Bill:
    """Calls to the model, and the tokens in them."""

    requests: int = 0
    prefixes: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0

    @property
    def billed_tokens(self) -> float:
        return self.generated_tokens + PROMPT_TOKEN_PRICE * self.prompt_tokens

    def __add__(self, other: Bill) -> Bill:
        return Bill(
            requests=self.requests + other.requests,
            prefixes=self.prefixes + other.prefixes,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            generated_tokens=self.generated_tokens + other.generated_tokens,
        )

    def __mul__(self, times: float) -> Bill:
        return Bill(
            requests=round(self.requests * times),
            prefixes=round(self.prefixes * times),
            prompt_tokens=round(self.prompt_tokens * times),
            generated_tokens=round(self.generated_tokens * times),
        )

    def __sub__(self, other: Bill) -> Bill:
        return self + other * -1


def one_request(prompt_tokens: int, generated_tokens: int) -> Bill:
    return Bill(requests=1, prefixes=1, prompt_tokens=prompt_tokens, generated_tokens=generated_tokens)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What one generation may spend. `None` means no limit. Prices are per million tokens."""

    max_requests: int | None = None  # Retries count: the server sees them too.
    max_seconds: float | None = None
    max_cost: float | None = None
    price_in: float | None = None
    price_out: float | None = None

    def __post_init__(self) -> None:
        if self.max_requests is not None:
            require_count("max_requests", self.max_requests, most=10**12)
        for name, least in (("max_seconds", 0.001), ("max_cost", 0), ("price_in", 0), ("price_out", 0)):
            if getattr(self, name) is not None:
                require_between(name, getattr(self, name), least)
        priced = [self.price_in is not None, self.price_out is not None]
        if not all(priced) and (any(priced) or self.max_cost is not None):
            raise InputError("a cost needs two prices; pass both price_in and price_out, per million tokens.")

    def cost(self, bill: Bill) -> float | None:
        if self.price_in is None or self.price_out is None:
            return None
        return (bill.prompt_tokens * self.price_in + bill.generated_tokens * self.price_out) / 1e6

    def cap(self, bill: Bill) -> Bill:
        """`bill`, scaled down to what this budget allows."""
        shares = [1.0]
        if self.max_requests is not None and bill.requests:
            shares.append(self.max_requests / bill.requests)
        if self.max_cost is not None and (cost := self.cost(bill)):
            shares.append(self.max_cost / cost)
        return Bill(**{name: math.floor(amount * min(shares) + 1e-9) for name, amount in vars(bill).items()})

    def covers(self, bill: Bill) -> bool:
        if self.max_requests is not None and bill.requests > self.max_requests:
            return False
        return self.max_cost is None or (self.cost(bill) or 0) <= self.max_cost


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
