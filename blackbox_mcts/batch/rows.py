"""A batch's input: checked whole before anything is spent, then read back from a copy, a row at a time."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from blackbox_mcts.batch.prompting import Prompting
from blackbox_mcts.batch.table import Cells, numbered_rows
from blackbox_mcts.errors import InputError, describe

Source = str | PathLike[str] | Iterable[str | Mapping[str, Any]]
Watch = Callable[[Iterable[Any], str, int], Iterable[Any]]  # Shows progress through items, with a title and a total.


class Rows:
    """The copy is on disk: memory stays flat, and a file that is edited during the run cannot mix into it."""

    def __init__(self, source: Source, prompting: Prompting, columns: Sequence[str] = ()) -> None:
        """`columns` are those that are needed besides the prompt's."""
        columns = list(dict.fromkeys([*prompting.columns, *columns]))
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self._name = f"line {{}} of {source}" if isinstance(source, str | PathLike) else "row {}"
        self.count, digest = 0, hashlib.sha256()
        for line, cells in _numbered(source, columns):
            prompting.prompt(cells, self._where(line))
            try:
                written = json.dumps(cells, allow_nan=False)
            except (TypeError, ValueError) as error:
                raise InputError(f"{self._where(line)} is not JSON ({describe(error)}); pass plain values.") from None
            self._copy.write(f"{line} {written}\n".encode())
            digest.update(written.encode())
            self.count += 1
        self.digest = digest.hexdigest()

    def __iter__(self) -> Iterator[Cells]:
        return (cells for _, cells in self._read())

    def check(self, check_one: Callable[[Cells], object], watch: Watch | None = None) -> None:
        for line, cells in watch(self._read(), "checking", self.count) if watch else self._read():
            try:
                check_one(cells)
            except InputError as error:
                raise InputError(f"{self._where(line)}: {error}") from None

    def close(self) -> None:
        self._copy.close()

    def _read(self) -> Iterator[tuple[int, Cells]]:
        self._copy.seek(0)
        for record in self._copy:
            line, written = record.split(b" ", 1)
            yield int(line), json.loads(written)

    def _where(self, line: int) -> str:
        return self._name.replace("{}", str(line), 1)


def _numbered(source: Source, columns: Sequence[str]) -> Iterator[tuple[int, Cells]]:
    if isinstance(source, str | PathLike):
        return numbered_rows(Path(source), columns)
    return enumerate(dict(row) if isinstance(row, Mapping) else {columns[0]: row} for row in source)
