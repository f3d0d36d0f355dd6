"""Who does a command-line batch's rows: this process. `ray_workers.py` has the same shape."""

from pathlib import Path

from blackbox_mcts.batch.journal import Record
from blackbox_mcts.batch.ledger import Ledger
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.batch.worker import Outcome
from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.cli.batch.from_flags import build_worker
from blackbox_mcts.cli.chat_default import settle_chat
from blackbox_mcts.cli.flags import BatchFlags
from blackbox_mcts.cli.progress import with_a_bar
from blackbox_mcts.runtime.loop import run_blocking


class LocalWorkers:
    size = 1

    def __init__(self, flags: BatchFlags, defaults: Record) -> None:
        self._flags = flags
        self.worker = build_worker(flags, defaults)
        self._ledger: Ledger | None = None

    def check(self, rows: Rows) -> None:
        rows.check(self.worker.scorer_of, with_a_bar)

    def asks_as_a_chat(self) -> bool:
        return settle_chat(self._flags, self.worker.provider)

    def identity(self) -> str | None:
        return run_blocking(self.worker.identity())

    def open_ledger(self, file: Path, cap: Budget) -> None:
        self._ledger = Ledger(file, cap)

    def spent(self) -> Bill:
        return self._ledger.spent() if self._ledger else Bill()

    async def perform(self, cells: Cells, seed: int) -> Outcome:
        assert self._ledger
        return await self.worker.perform(cells, seed, self._ledger)

    def close(self) -> None:
        self.worker.provider.close()
        if self._ledger:
            self._ledger.close()
