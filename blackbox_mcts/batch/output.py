"""A batch's output file, and the folder beside it that lets the same command go on from there."""

import json
import secrets
import shutil
from collections.abc import Iterator
from enum import IntEnum
from pathlib import Path
from typing import Any

from blackbox_mcts.batch.stored_settings import agree_on_settings, is_of_format_1, stored_settings
from blackbox_mcts.errors import InputError

FORMAT_VERSION = 2

Record = dict[str, Any]


class State(IntEnum):
    TO_DO = 0
    FAILED_BEFORE = 1
    FAILED = 2
    UNSATISFIED = 3
    SATISFIED = 4


class Output:
    """`states` has a byte for each row. Until `open`, nothing that was there has changed."""

    def __init__(self, file: Path, count: int) -> None:
        import filelock  # Imported here, because it would slow down `--help`.

        self._path, self._folder = file, file.with_name(file.name + ".state")
        self._settings_file, self.ledger_file = self._folder / "settings.json", self._folder / "spent.json"
        if file.is_dir() or (file.exists() and file.stat().st_size and not self._settings_file.exists()):
            raise InputError(
                f"{file} exists, and has no {self._folder.name} beside it to resume from; pass a new file."
            )
        self._folder.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self._folder / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is writing {file}; wait for it, or pass another file.") from None
        self.states = bytearray(count)
        self._is_new = not file.exists()

    @property
    def is_of_format_1(self) -> bool:
        has_begun = not self._is_new and (self._path.stat().st_size or self.ledger_file.exists())
        return bool(has_begun) and is_of_format_1(self._settings_file, FORMAT_VERSION)

    def open(self, settings: Record, seed: int | None) -> int:
        """Returns the run's seed. Failed rows and a line that a kill cut short are taken out."""
        if self._is_new:  # Deleting the output is how to start again.
            self._settings_file.unlink(missing_ok=True)
            self.ledger_file.unlink(missing_ok=True)
        if seed is None:
            seed = stored_settings(self._settings_file, FORMAT_VERSION).get("seed", secrets.randbits(31))
        if not self._is_new and not self._path.stat().st_size and not self.ledger_file.exists():
            self._settings_file.unlink(missing_ok=True)
        agree_on_settings(self._settings_file, FORMAT_VERSION, settings | {"seed": seed}, self._path)
        self._path.touch()
        if sum(map(len, self._finished_lines())) != self._path.stat().st_size:
            tidied = self._folder / "tidied.jsonl"
            with tidied.open("wb") as file:
                file.writelines(self._finished_lines())
            shutil.copymode(self._path, tidied)
            tidied.replace(self._path.resolve())
        return seed

    def add(self, record: Record) -> None:
        with self._path.open("ab") as file:
            file.write(_line(record))
        self.states[record["row"]] = State.FAILED if "error" in record else _state(record)

    def close(self) -> None:
        """A run that wrote no row and spent nothing leaves nothing that would refuse its corrected command."""
        is_empty = not self._path.exists() or not self._path.stat().st_size
        self._lock.release()
        if is_empty and not (self.ledger_file.exists() and self.ledger_file.stat().st_size):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _finished_lines(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n") or not line.strip():
                    continue
                try:
                    record = json.loads(line)
                    self.states[record["row"]] = state = _state(record)
                except (ValueError, LookupError, TypeError):
                    raise InputError(f"line {number} of {self._path} is damaged; delete that line.") from None
                if state is not State.FAILED_BEFORE:
                    yield line


def _state(record: Record) -> State:
    return State.FAILED_BEFORE if "error" in record else State.SATISFIED if record["satisfied"] else State.UNSATISFIED


def _line(record: Record) -> bytes:
    """Unicode's own line breaks stay escaped, since many readers split on them. So does half a surrogate pair."""
    written = json.dumps(record, ensure_ascii=False).translate(
        {mark: f"\\u{mark:04x}" for mark in (0x85, 0x2028, 0x2029)}
    )
    return written.encode(errors="backslashreplace") + b"\n"
