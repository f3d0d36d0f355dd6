"""What a generation may spend."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from blackbox_mcts.errors import InputError, require_between, require_count

PROMPT_TOKEN_PRICE = 0.25  # In generated tokens: the usual ratio of hosted prices.


@dataclass(frozen=True, kw_only=True)
class Bill:
    """Calls to the model and the tokens in them and, apart from those, what scorers spend."""

    requests: int = 0
    prefixes: int = 0
    prompt_tokens: int = 0
    generated_tokens: int = 0
    cached_tokens: int = 0  # Of the prompt tokens.
    reasoning_tokens: int = 0  # Of the generated ones.
    scorer_requests: int = 0
    scorer_cost: float = 0.0

    @property
    def billed_tokens(self) -> float:
        return self.generated_tokens + PROMPT_TOKEN_PRICE * self.prompt_tokens

    def __add__(self, other: Bill) -> Bill:
        total = Bill(**{name: own + getattr(other, name) for name, own in vars(self).items()})
        return replace(total, scorer_cost=round(total.scorer_cost, 12)) if total.scorer_cost else total

    def __mul__(self, times: float) -> Bill:
        counts = Bill(**{name: round(own * times) for name, own in vars(self).items() if own})
        return replace(counts, scorer_cost=self.scorer_cost * times) if self.scorer_cost else counts

    def __sub__(self, other: Bill) -> Bill:
        return self + other * -1


def one_request(prompt_tokens: int, generated_tokens: int) -> Bill:
    return Bill(requests=1, prefixes=1, prompt_tokens=prompt_tokens, generated_tokens=generated_tokens)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What one generation may spend. `None` means no limit. Prices are per million tokens."""

    max_requests: int | None = None  # Retries count, since the server sees them too, and so do a judge's.
    max_seconds: float | None = None
    max_cost: float | None = None
    price_in: float | None = None
    price_out: float | None = None
    price_cached: float | None = None  # For prompt tokens that the server had kept. By default, `price_in`.
    max_scorer_calls: int | None = None  # Texts given to scorers, other than hard constraints.

    def __post_init__(self) -> None:
        for name in ("max_requests", "max_scorer_calls"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), most=10**12)
        for name in ("max_seconds", "max_cost", "price_in", "price_out"):
            if getattr(self, name) is not None:
                require_between(name, getattr(self, name), 0.001 if name == "max_seconds" else 0)
        priced = [self.price_in is not None, self.price_out is not None]
        if not all(priced) and (any(priced) or self.max_cost is not None or self.price_cached is not None):
            raise InputError("a cost needs two prices; pass both price_in and price_out, per million tokens.")
        if self.price_cached is not None:
            require_between("price_cached", self.price_cached, 0, self.price_in or 0)

    @property
    def prices(self) -> Budget:
        """The same, with no caps."""
        return Budget(price_in=self.price_in, price_out=self.price_out, price_cached=self.price_cached)

    @property
    def prompt_price(self) -> float:
        """What a prompt token costs, in generated tokens."""
        return self.price_in / self.price_out if self.price_in is not None and self.price_out else PROMPT_TOKEN_PRICE

    def weigh(self, bill: Bill) -> float:
        """A bill in generated tokens, at these prices."""
        return bill.generated_tokens + self.prompt_price * self._full_price_tokens(bill)

    def cost(self, bill: Bill) -> float | None:
        if self.price_in is None or self.price_out is None:
            return None
        return (
            self._full_price_tokens(bill) * self.price_in + bill.generated_tokens * self.price_out
        ) / 1e6 + bill.scorer_cost

    def cap(self, bill: Bill) -> Bill:
        """`bill`, scaled down to what this budget allows."""
        shares = [1.0]
        if self.max_requests is not None and bill.requests:
            shares.append(self.max_requests / bill.requests)
        if self.max_cost is not None and (cost := self.cost(bill)):
            shares.append(self.max_cost / cost)
        return Bill(**{name: math.floor(amount * min(shares) + 1e-9) for name, amount in vars(bill).items()})

    def covers(self, bill: Bill) -> bool:
        if self.max_requests is not None and bill.requests + bill.scorer_requests > self.max_requests:
            return False
        return self.max_cost is None or (self.cost(bill) or 0) <= self.max_cost

    def _full_price_tokens(self, bill: Bill) -> float:
        discount = 1 - self.price_cached / self.price_in if self.price_cached is not None and self.price_in else 0
        return bill.prompt_tokens - discount * bill.cached_tokens
