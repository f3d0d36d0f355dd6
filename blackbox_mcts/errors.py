"""Every error that the library raises on purpose.

BlackboxError
├── InputError          a setting, prompt, label or file is wrong
│   └── CacheError      the cache cannot be opened or read
├── ScorerError         a scorer raised, or returned something that is no score
├── BudgetError         the next request would pass the budget; a search catches it and finishes its text
├── CapReachedError     the same for a whole batch, whose row is then left for a later run
└── ProviderError       the model cannot be loaded, reached or understood
    ├── PrefixError     it fails on this prefix; a search goes on with the others
    └── NoLogprobsError it gives no top lists; a rewind samples again instead
"""

import contextlib
import math
import sys
from collections.abc import Collection, Iterator
from typing import Any

from blackbox_mcts.result import Result


class BlackboxError(Exception):
    """The root. If a generation was under way, `partial` holds its best text and its usage so far."""

    partial: Result | None = None


class InputError(BlackboxError, ValueError):
    """A setting, prompt, label or file is wrong."""


class CacheError(InputError):
    """The cache cannot be opened or read."""


class ScorerError(BlackboxError):
    """A scorer raised, or returned something that is no score."""


class BudgetError(BlackboxError):
    """The next request would pass the budget."""


class CapReachedError(BlackboxError):
    """The whole run's cap allows no more. The row is left for a later run, not finished in a hurry."""


class ProviderError(BlackboxError):
    """The model cannot be loaded, reached or understood."""


class PrefixError(ProviderError):
    """The model fails on this prefix, but may answer for others."""


class NoLogprobsError(ProviderError):
    """The model gives texts, but no top lists."""


@contextlib.contextmanager
def blaming(scorer: Any) -> Iterator[None]:
    """Whatever a user's scorer raises becomes an error that names it."""
    try:
        yield
    except (ScorerError, BudgetError, CapReachedError):
        raise
    except Exception as error:
        remedy = "make it accept any text, even a cut one"
        raise ScorerError(f"the scorer {scorer.name} raised {describe(error)}; {remedy}.") from error


def require_count(name: str, value: object, least: int = 1, most: int = 1_000_000) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"{name} is {value!r:.60}; pass a whole number from {least} to {most:,}.")


def require_between(name: str, value: object, least: float, most: float = math.inf) -> None:
    if not isinstance(value, int | float) or not least <= value <= min(most, sys.float_info.max):  # NaN fails too.
        wanted = f"of {least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} is {value!r:.60}; pass a number {wanted}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; pass one of {', '.join(choices)}.")


def describe(error: BaseException) -> str:
    """A foreign exception, short enough for a one-line message."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
