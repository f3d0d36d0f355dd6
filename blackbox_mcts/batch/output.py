"""A batch's output file, and the folder beside it that lets the same command go on from there."""

import secrets
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from blackbox_mcts.batch.doubts import LeastConfident
from blackbox_mcts.batch.journal import Journal, Lock, Record
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.runner import BatchSummary, Runner, State
from blackbox_mcts.batch.stored_settings import Settings, SettingsFile
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.batch.worker import Outcome
from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.errors import InputError
from blackbox_mcts.runtime.seeds import derive_seed


class Output:
    """Until `open`, nothing that was there has changed."""

    def __init__(self, file: Path, rows: Rows) -> None:
        self._path, self._folder = file, file.with_name(file.name + ".state")
        self._settings_path, self.ledger_file = self._folder / "settings.json", self._folder / "spent.json"
        if file.is_dir() or (_has_contents(file) and not self._settings_path.exists()):
            raise InputError(
                f"{file} exists, and has no {self._folder.name} beside it to resume from; pass a new file."
            )
        self._lock, self._journal = Lock(self._folder, file), Journal(file)
        self._settings_file = SettingsFile(self._settings_path, file)
        self._rows, self._states, self._seed = rows, bytearray(rows.count), 0
        self._least_confident = LeastConfident()
        # Deleting the output is how to start again.
        self._has_begun = _has_contents(file) or (file.exists() and self.ledger_file.exists())

    def defaults(self) -> Record:
        return self._settings_file.defaults() if self._has_begun else {}

    def settings(self) -> Record | None:
        return self._settings_file.settings() if self._has_begun else None

    def open(self, settings: Settings, seed: int | None) -> None:
        """The rows that are to be tried again are taken out, and so is a line that was cut short."""
        if not self._has_begun:
            self._settings_path.unlink(missing_ok=True)
            self.ledger_file.unlink(missing_ok=True)
        if seed is None:
            seed = (self._settings_file.settings() or {}).get("seed")
        self._seed = secrets.randbits(31) if seed is None else seed
        agreement = self._settings_file.agree(replace(settings, values=settings.values | {"seed": self._seed}))

        def is_tried_again(record: Record) -> bool:
            return "error" in record or agreement.gives_another_try(record)

        def note(record: Record) -> None:
            if is_tried_again(record):
                self._states[record["row"]] = State.FAILED_BEFORE
            else:
                self._states[record["row"]] = State.of(record)
                self._least_confident.note(record)

        self._journal.replay(note)
        if State.FAILED_BEFORE in self._states:
            self._journal.drop(is_tried_again, self._folder)
        self._settings_file.save(agreement)  # Last, so that after a kill the cap still counts as raised.
        self._path.touch()

    def runner(
        self,
        perform: Callable[[Cells, int], Awaitable[Outcome]],
        on_row: Callable[[Record], object] | None,
        *,
        jobs: int,
        cap: Budget,
        spent: Callable[[], Bill],
    ) -> Runner[Cells]:
        """For the rows that are left. `perform` is given a row and its seed."""

        def write(index: int, cells: Cells, result: Record) -> None:
            self._journal.add(record := {"row": index, "input": cells} | result)
            self._least_confident.note(record)
            if on_row:
                on_row(record)

        return Runner(
            rows=self._rows,
            states=self._states,
            jobs=jobs,
            perform=lambda index, cells: perform(cells, derive_seed(self._seed, index)),
            write=write,
            cap=cap,
            spent=spent,
        )

    def summary(self, runner: Runner[Cells]) -> BatchSummary:
        return replace(runner.summary(), least_confident=tuple(self._least_confident.doubts))

    def close(self) -> None:
        """A run that wrote no row and spent nothing leaves nothing that would refuse its corrected command."""
        self._lock.close()
        if not _has_contents(self._path) and not _has_contents(self.ledger_file):
            shutil.rmtree(self._folder, ignore_errors=True)


def _has_contents(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0
