"""An evaluation's folder. Every text and measure is written as it comes, so that a rerun goes on from there."""

from collections.abc import Collection, Mapping
from pathlib import Path

from blackbox_mcts.batch.journal import LOCK_FILE, Journal, Lock, Record
from blackbox_mcts.batch.stored_settings import Settings, SettingsFile
from blackbox_mcts.errors import InputError

_SETTINGS_FILE = "settings.json"

Key = tuple[str, int]  # A method, and a prompt's row.


def stored_defaults(folder: Path) -> Record:
    return SettingsFile(folder / _SETTINGS_FILE, folder).defaults()


def stored_settings(folder: Path) -> Record | None:
    return SettingsFile(folder / _SETTINGS_FILE, folder).settings()


class Records(dict[Key, Record]):
    """A file of records, of which a later one replaces an earlier one."""

    def __init__(self, file: Path) -> None:
        self._journal, self._folder = Journal(file), file.parent
        self._journal.replay(self._note)

    def add(self, record: Record) -> None:
        self._journal.add(record)
        self._note(record)

    def drop(self, keys: Collection[Key]) -> None:
        if stored := self.keys() & keys:
            self._journal.drop(lambda record: _key_of(record) in stored, self._folder)
            for key in stored:
                del self[key]

    def _note(self, record: Record) -> None:
        self[_key_of(record)] = record


class Store:
    """`settings.json` says what the texts depend on. Under a higher cap, texts that ran out of budget are dropped."""

    def __init__(self, folder: Path, settings: Record, digests: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        names = {file.name for file in folder.iterdir()} if folder.exists() else set()
        if _SETTINGS_FILE not in names and names - {LOCK_FILE, "settings.part"}:
            raise InputError(f"{folder} holds other files; pass a new or empty folder as --out.")
        self._lock = Lock(folder, folder)
        try:
            settings_file = SettingsFile(folder / _SETTINGS_FILE, folder)
            agreement = settings_file.agree(Settings(values=settings, digests=dict(digests or {})))
            self.texts, self.measures, self.failures = (
                Records(folder / f"{name}.jsonl") for name in ("texts", "measures", "failures")
            )
            cut_short = [key for key, record in self.texts.items() if agreement.gives_another_try(record["result"])]
            self.measures.drop(cut_short)  # First, so that a kill leaves no new text with an old measure.
            self.texts.drop(cut_short)
            settings_file.save(agreement)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()


def _key_of(record: Record) -> Key:
    return record["method"], record["row"]
