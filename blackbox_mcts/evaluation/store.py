"""An evaluation's folder. Every text and measure is written as it comes, so that a rerun goes on from there."""

import json
from pathlib import Path
from typing import Any

from blackbox_mcts.batch.stored_settings import agree_on_settings, is_of_format_1
from blackbox_mcts.errors import InputError

FORMAT_VERSION = 2

Record = dict[str, Any]
Key = tuple[str, int]  # A method, and a prompt's row.


def has_format_1(folder: Path) -> bool:
    return is_of_format_1(folder / "settings.json", FORMAT_VERSION)


class Store:
    """`settings.json` says what the texts depend on; `texts.jsonl` and `measures.jsonl` only ever grow."""

    def __init__(self, folder: Path, settings: Record) -> None:
        self.folder = folder
        self._agree(settings)
        self.texts = self._load("texts.jsonl")
        self.measures = self._load("measures.jsonl")

    def add_text(self, record: Record) -> None:
        self._append("texts.jsonl", self.texts, record)

    def add_measures(self, record: Record) -> None:
        self._append("measures.jsonl", self.measures, record)

    def _agree(self, settings: Record) -> None:
        file = self.folder / "settings.json"
        if not file.exists() and self.folder.exists() and any(self.folder.iterdir()):
            raise InputError(f"{self.folder} holds other files; pass a new or empty folder as --out.")
        self.folder.mkdir(parents=True, exist_ok=True)
        agree_on_settings(file, FORMAT_VERSION, settings, self.folder)

    def _load(self, name: str) -> dict[Key, Record]:
        file = self.folder / name
        data = file.read_bytes() if file.exists() else b""
        *lines, cut = data.split(b"\n")
        try:
            records = {(record["method"], record["row"]): record for record in map(json.loads, filter(None, lines))}
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{file} has a damaged line; remove it, or pass another folder as --out.") from None
        if cut:  # A kill in mid-line.
            with file.open("r+b") as opened:
                opened.truncate(len(data) - len(cut))
        return records

    def _append(self, name: str, records: dict[Key, Record], record: Record) -> None:
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
        records[record["method"], record["row"]] = record
