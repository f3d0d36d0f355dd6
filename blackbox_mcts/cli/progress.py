"""What `batch` and `evaluate` show while rows are read and done."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from blackbox_mcts import BatchSummary
from blackbox_mcts.batch.journal import Record
from blackbox_mcts.cli.terminal import tell

Item = TypeVar("Item")

_ERRORS_SHOWN = 5


def with_a_bar(items: Iterable[Item], title: str, total: int) -> Iterable[Item]:
    """On a terminal, and only if it takes a while."""
    return tqdm(items, title, total, unit="row", leave=False, disable=None, delay=0.5)


class RowBar:
    def __init__(self) -> None:
        self._bar = tqdm(unit="row", leave=False, disable=None)
        self._errors: list[str] = []

    def start(self, so_far: BatchSummary) -> None:
        self._bar.total, self._bar.n = so_far.rows, so_far.rows - so_far.remaining
        self._bar.initial = self._bar.last_print_n = self._bar.n
        self._bar.refresh()

    def count(self, record: Record) -> None:
        self._bar.update()
        if "error" in record and len(self._errors) < _ERRORS_SHOWN and record["error"] not in self._errors:
            self._errors.append(record["error"])
            tell(f"Row {record['row']} failed: {record['error']}")

    def close(self) -> None:
        self._bar.close()


def tell_what_is_left(summary: BatchSummary) -> None:
    if summary.stopped:
        tell(f"error: {summary.stopped}")
    elif summary.failed or summary.remaining:
        tell("Run the same command again for the rest.")
