"""An evaluation's folder. Every text and measure is written as it comes, so that a rerun goes on from there."""

from pathlib import Path

from blackbox_mcts.batch.journal import LOCK_FILE, Journal, Lock, Record
from blackbox_mcts.batch.stored_settings import agree_on_settings, is_of_format_1
from blackbox_mcts.errors import InputError

FORMAT_VERSION = 2

Key = tuple[str, int]  # A method, and a prompt's row.


def has_format_1(folder: Path) -> bool:
    return is_of_format_1(folder / "settings.json", FORMAT_VERSION)


class Records(dict[Key, Record]):
    """A file that only ever grows. A later record replaces an earlier one."""

    def __init__(self, file: Path) -> None:
        self._journal = Journal(file)
        self._journal.replay(self._note)

    def add(self, record: Record) -> None:
        self._journal.add(record)
        self._note(record)

    def _note(self, record: Record) -> None:
        self[record["method"], record["row"]] = record


class Store:
    """`settings.json` says what the texts depend on."""

    def __init__(self, folder: Path, settings: Record) -> None:
        self.folder, file = folder, folder / "settings.json"
        names = {each.name for each in folder.iterdir()} if folder.exists() else set()
        if not file.exists() and names - {LOCK_FILE, "settings.part"}:
            raise InputError(f"{folder} holds other files; pass a new or empty folder as --out.")
        self._lock = Lock(folder, folder)
        try:
            agree_on_settings(file, FORMAT_VERSION, settings, folder)
            self.texts, self.measures, self.failures = (
                Records(folder / f"{name}.jsonl") for name in ("texts", "measures", "failures")
            )
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()
