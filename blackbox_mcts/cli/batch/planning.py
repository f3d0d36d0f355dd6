"""The bill of a whole file, for a dry run. A long file is planned from a sample of its rows."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from blackbox_mcts.batch.prompting import Prompting
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.table import Cells, cell
from blackbox_mcts.batch.worker import Worker
from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.cli.columns import OF_CONSTRAINTS
from blackbox_mcts.cli.flags import BatchFlags
from blackbox_mcts.cli.progress import with_a_bar

_ROWS_PLANNED = 500  # About. Planning a row takes far longer than reading it.
_LENGTH_RATIO = 1.1  # Prompts within this of each other are of one kind.


@dataclass
class Sampled:
    cells: Cells
    stands_for: int = 1  # Rows: itself, and those of its kind that follow it.


def checked_sample(worker: Worker, rows: Rows, flags: BatchFlags) -> list[Sampled]:
    """Every so many rows of each kind, so that a rare long prompt or a rare schema is not missed.

    A row whose own scorer cannot be built is refused, whether or not it is in the sample.
    """
    stride = math.ceil(rows.count / _ROWS_PLANNED)
    of_prompts = Prompting(flags.column, flags.template).columns
    of_scorers = [column for name in ("label_column", *OF_CONSTRAINTS) if (column := getattr(flags, name))]
    sample: list[Sampled] = []
    latest: dict[Hashable, Sampled] = {}
    checked: set[int] = set()

    def take(cells: Cells) -> None:
        wishes = [cell(cells, column) for column in of_scorers]
        if (key := hash(str(wishes))) not in checked:
            worker.scorer_of(cells)
            checked.add(key)
        kind = _kind([cell(cells, column) for column in of_prompts], wishes)
        if kind in latest and latest[kind].stands_for < stride:
            latest[kind].stands_for += 1
        else:
            latest[kind] = Sampled(cells)
            sample.append(latest[kind])

    rows.check(take, with_a_bar)
    return sample


async def plan(worker: Worker, sample: list[Sampled], budget: Budget) -> tuple[str, list[Bill]]:
    """The method's name, and the expected and the largest bill."""
    totals = [Bill(), Bill()]
    for row in with_a_bar(sample, "planning", len(sample)):
        method, *bills = await worker.run_for(row.cells, 0, None).bills()
        totals = [total + budget.cap(bill) * row.stands_for for total, bill in zip(totals, bills, strict=True)]
    return method.name, totals


def _kind(prompt_cells: list[object], wishes: list[object]) -> Hashable:
    """What a bill depends on: the prompt's length, whether it is a chat, and which scorers the row has."""
    length = int(math.log(len(str(prompt_cells)), _LENGTH_RATIO))
    return length, isinstance(prompt_cells[0], list), *[wish is None for wish in wishes]
