"""What `--dry-run` prints."""

from collections.abc import Sequence

from blackbox_mcts import Budget
from blackbox_mcts.billing.budget import Bill
from blackbox_mcts.cli.terminal import show, show_json


def show_bills(method: str, expected_and_largest: Sequence[Bill], prices: Budget, as_json: bool) -> None:
    bills = {
        name: {key: value for key, value in vars(bill).items() if not key.startswith(("scorer", "reasoning"))}
        | {"billed_tokens": bill.billed_tokens, "cost": prices.cost(bill)}
        for name, bill in zip(("expected", "largest"), expected_and_largest, strict=True)
    }
    if as_json:
        show_json({"method": method} | bills)
        return
    show(f"{method}, without retries or what scorers cost:")
    for name, bill in bills.items():
        cost = "" if bill["cost"] is None else f", cost {bill['cost']:.6g}"
        cached = f" ({bill['cached_tokens']} cached)" if bill["cached_tokens"] else ""
        show(
            f"  {name:8} {bill['requests']} requests, {bill['prompt_tokens']} prompt tokens{cached}, "
            f"{bill['generated_tokens']} generated tokens{cost}"
        )
