"""A batch's output file, and the folder beside it that lets the same command go on from there."""

import json
import secrets
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path

from blackbox_mcts.batch.journal import Journal, Lock, Record
from blackbox_mcts.batch.rows import Rows
from blackbox_mcts.batch.runner import Runner, State
from blackbox_mcts.batch.stored_settings import agree_on_settings, is_of_format_1, stored_settings
from blackbox_mcts.batch.table import Cells
from blackbox_mcts.batch.worker import Outcome
from blackbox_mcts.billing.budget import Bill, Budget
from blackbox_mcts.errors import InputError
from blackbox_mcts.runtime.seeds import derive_seed

FORMAT_VERSION = 2


class Output:
    """Until `open`, nothing that was there has changed."""

    def __init__(self, file: Path, rows: Rows) -> None:
        self._path, self._folder = file, file.with_name(file.name + ".state")
        self._settings_file, self.ledger_file = self._folder / "settings.json", self._folder / "spent.json"
        if file.is_dir() or (file.exists() and file.stat().st_size and not self._settings_file.exists()):
            raise InputError(
                f"{file} exists, and has no {self._folder.name} beside it to resume from; pass a new file."
            )
        self._lock, self._journal = Lock(self._folder, file), Journal(file)
        self._rows, self._states, self._seed = rows, bytearray(rows.count), 0
        self._is_new = not file.exists()

    @property
    def is_of_format_1(self) -> bool:
        has_begun = not self._is_new and (self._path.stat().st_size or self.ledger_file.exists())
        return bool(has_begun) and is_of_format_1(self._settings_file, FORMAT_VERSION)

    def open(self, settings: Record, seed: int | None) -> None:
        """Failed rows and a line that was cut short are taken out."""
        if self._is_new:  # Deleting the output is how to start again.
            self._settings_file.unlink(missing_ok=True)
            self.ledger_file.unlink(missing_ok=True)
        if seed is None:
            seed = stored_settings(self._settings_file, FORMAT_VERSION).get("seed", secrets.randbits(31))
        if not self._is_new and not self._path.stat().st_size and not self.ledger_file.exists():
            self._settings_file.unlink(missing_ok=True)
        agree_on_settings(self._settings_file, FORMAT_VERSION, settings | {"seed": seed}, self._path)
        self._seed = seed
        self._path.touch()
        self._journal.replay(self._note)
        if State.FAILED_BEFORE in self._states:
            self._drop_failures()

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

    def close(self) -> None:
        """A run that wrote no row and spent nothing leaves nothing that would refuse its corrected command."""
        is_empty = not self._path.exists() or not self._path.stat().st_size
        self._lock.close()
        if is_empty and not (self.ledger_file.exists() and self.ledger_file.stat().st_size):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _note(self, record: Record) -> None:
        self._states[record["row"]] = State.FAILED_BEFORE if "error" in record else State.of(record)

    def _drop_failures(self) -> None:
        tidied = self._folder / "tidied.jsonl"
        try:
            with tidied.open("wb") as file:
                kept = (line for line in self._journal.lines() if line.strip() and "error" not in json.loads(line))
                file.writelines(kept)
            shutil.copymode(self._path, tidied)
            tidied.replace(self._path.resolve())
        finally:
            tidied.unlink(missing_ok=True)
