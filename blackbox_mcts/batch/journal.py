"""What a resumable run keeps on disk: a lock, and files of JSON lines that a kill or a full disk may have cut."""

import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from blackbox_mcts.errors import InputError

LOCK_FILE = "lock"

Record = dict[str, Any]


class Lock:
    """The system releases it when the process dies."""

    def __init__(self, folder: Path, results: Path) -> None:
        import filelock  # Imported here, because it would slow down `--help`.

        folder.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(folder / LOCK_FILE, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"another run is writing {results}; wait for it, or pass another --out.") from None

    def close(self) -> None:
        self._lock.release()


class Journal:
    def __init__(self, file: Path) -> None:
        self._file = file

    def replay(self, take: Callable[[Record], object]) -> None:
        """Give `take` each record, and then drop a last line that was cut short."""
        end = 0
        for number, line in enumerate(self._lines(), 1):
            end += len(line)
            try:
                if line.strip():
                    take(json.loads(line))
            except (ValueError, LookupError, TypeError, AttributeError):
                raise InputError(f"line {number} of {self._file} is damaged; delete that line.") from None
        if self._file.exists() and end < self._file.stat().st_size:
            with self._file.open("r+b") as file:
                file.truncate(end)

    def drop(self, is_unwanted: Callable[[Record], bool], scratch_folder: Path) -> None:
        """The file is replaced in one step, so that a kill loses nothing."""
        tidied = scratch_folder / "tidied.part"
        try:
            with tidied.open("wb") as file:
                file.writelines(line for line in self._lines() if line.strip() and not is_unwanted(json.loads(line)))
            shutil.copymode(self._file, tidied)
            tidied.replace(self._file.resolve())
        finally:
            tidied.unlink(missing_ok=True)

    def _lines(self) -> Iterator[bytes]:
        if self._file.exists():
            with self._file.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))

    def add(self, record: Record) -> None:
        """Unicode's own line breaks stay escaped, since many readers split on them. So does half a surrogate pair."""
        breaks = {mark: f"\\u{mark:04x}" for mark in (0x85, 0x2028, 0x2029)}
        line = json.dumps(record, ensure_ascii=False).translate(breaks).encode(errors="backslashreplace") + b"\n"
        with self._file.open("ab") as file:
            file.write(line)
