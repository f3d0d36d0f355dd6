"""What comes of trying a query on a database, and a limit on how long that may take."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

_SECONDS_TO_STOP = 3  # For a database to notice its own limit.


@dataclass(frozen=True, kw_only=True)
class Trial:
    error: str | None = None
    offset: int | None = None  # Of the error, if the database says.
    rows: int | None = None  # A digest of them. None if there were none or too many, or if the query was not run.

    @classmethod
    def too_slow(cls, seconds: float) -> "Trial":
        return cls(error=f"it has not ended after {seconds:g} s")


def in_time(work: Callable[[], Trial], seconds: float) -> Trial:
    """A driver may block where nothing can interrupt it, so the work has a thread that can be left behind."""
    outcome = Future[Trial]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds + _SECONDS_TO_STOP)
    return outcome.result() if outcome.done() else Trial.too_slow(seconds)
