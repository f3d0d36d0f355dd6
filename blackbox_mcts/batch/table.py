"""Reads users' files of rows: one text a line, CSV, TSV or JSONL. A file is never held in memory whole."""

import csv
import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from blackbox_mcts.errors import InputError

MAX_BYTES = 256 * 2**20
_SEPARATORS = ",;\t|"
_UNREADABLE = (".json", ".xlsx", ".xls")
_TITLE_ROWS = 20  # How far down a header is looked for.

Cells = dict[str, Any]  # By the file's own names for its columns.


def read_rows(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    """The named columns of each row, none of which may be empty."""
    rows = numbered_rows(path, columns)
    return [
        {column: required_text(cells, column, f"line {line} of {path}") for column in columns} for line, cells in rows
    ]


def numbered_rows(path: Path, columns: Sequence[str], *, as_a_table: bool = False) -> Iterator[tuple[int, Cells]]:
    """Each row that is not empty, with its line. A header names `columns`; a plain text file has the first alone."""
    kind = path.suffix.lower()
    if kind in (".jsonl", ".ndjson"):
        rows = _json_rows(path, columns)
    elif as_a_table or kind in (".csv", ".tsv") or (kind not in _UNREADABLE and _is_a_table(path, columns)):
        rows = _separated_rows(path, columns)
    elif len(columns) > 1 or kind in _UNREADABLE:
        raise InputError(f"the columns of {path} cannot be read; save it as .csv, .tsv or .jsonl.")
    else:
        rows = ((number, {columns[0]: line.rstrip()}) for number, line in enumerate(_lines(path), 1) if line.strip())
    if (first := next(rows, None)) is None:
        raise InputError(f"{path} has no rows; add some.")
    yield first
    yield from rows


def first_column_of(path: Path, columns: Sequence[str]) -> str | None:
    """The first of `columns` that the file's header names. None if it has no such header.

    A header is the first line of a `.csv` or `.tsv` file, or has several cells, and as many as the line below it.
    """
    lines = [line.removesuffix("\n") for line in islice(_lines(path), _TITLE_ROWS) if line.strip()]
    headers = [_split(lines[0], ",")] if lines and path.suffix.lower() in (".csv", ".tsv") else []
    for separator in _SEPARATORS:
        rows = [_split(line, separator) for line in lines]
        headers += [row for row, below in pairwise(rows) if 1 < len(row) == len(below)]
    names = {_fold(name) for header in headers for name in header}
    return next((column for column in columns if _fold(column) in names), None)


def cell(cells: Mapping[str, Any], column: str) -> Any:
    """Found in any case. None if it is missing or blank."""
    if column in cells:
        value = cells[column]
    else:
        value = next((value for name, value in cells.items() if _fold(name) == _fold(column)), None)
    return None if isinstance(value, str) and not value.strip() else value


def require_column(cells: Mapping[str, Any], column: str, where: str) -> None:
    if column not in cells and _fold(column) not in map(_fold, cells):
        raise InputError(f"{where} has no {column!r}, only {_listed(cells)}; name one of those, or add it.")


def required_text(cells: Mapping[str, Any], column: str, where: str) -> str:
    require_column(cells, column, where)
    if not isinstance(value := cell(cells, column), str | int | float):
        raise InputError(f"{where} has no text for {column!r}; fill it in, or remove the row.")
    return str(value)


def label_of(text: str) -> str:
    """Labels that differ only in case, spacing, Unicode form or a final full stop are one label."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split()).removesuffix(".") or "."


def split_label(label: str) -> tuple[str, bool]:
    """The class, and whether it is to be avoided, as in `not:toxic`."""
    is_avoided = label.lower().startswith("not:")
    return label[len("not:") :].strip() if is_avoided else label, is_avoided


def read_text(path: Path) -> str:
    return "".join(_lines(path))


def _lines(path: Path) -> Iterator[str]:
    if not path.is_file():
        raise InputError(f"the file {path} does not exist; check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB; split it.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in file:
                if "\0" in line:  # As in UTF-16, which can pass for UTF-8.
                    raise UnicodeError
                yield line
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def _json_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, Cells]]:
    unseen, cells = {_fold(column): column for column in columns}, None
    for number, line in enumerate(_lines(path), 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line, parse_constant=lambda _: None)  # pandas writes NaN for an empty cell.
            for name in cells.keys():  # noqa: SIM118  # A list has no keys.
                unseen.pop(_fold(name), None)
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"line {number} of {path} is no JSON object; write one object a line.") from None
        yield number, cells
    if unseen and cells is not None:
        missing = next(iter(unseen.values()))
        raise InputError(f"no line of {path} has {missing!r}, and the last has {_listed(cells)}; name one of those.")


def _is_a_table(path: Path, columns: Sequence[str]) -> bool:
    """Spreadsheets save tab-separated values as .txt. If tabs show that it is one, a missing column is an error."""
    lines = [line.rstrip("\n") for line in islice(_lines(path), _TITLE_ROWS) if line.strip()]
    headers = [line.split("\t") for line in lines if "\t" in line]
    headers += [line.split(separator) for line in lines[:1] for separator in _SEPARATORS]
    if any(set(map(_fold, columns)) <= {_fold(name).strip('"') for name in header} for header in headers):
        return True
    tabs = {line.count("\t") for line in lines}
    return list(columns) != ["prompt"] and len(lines) > 1 and len(tabs) == 1 and tabs != {0}


def _separated_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, Cells]]:
    csv.field_size_limit(MAX_BYTES)
    separator, header_line, header = _find_header(path, columns)
    names = _distinct_names(header)
    # Spreadsheets quote a TSV as they do a CSV, but data sets leave their quotation marks as they are.
    quote = '"' if separator != "\t" or _is_well_quoted(path, len(header)) else None
    lines = islice(_lines(path), header_line, None)
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, strict=True, skipinitialspace=True)
    try:
        for cells in reader:
            if not "".join(cells).strip() or list(map(_fold, cells)) == list(map(_fold, header)):
                continue
            if "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"line {header_line + reader.line_num} of {path} has more cells than the header; "
                    f"put quotation marks around a text that holds {separator!r}."
                )
            filled = zip(names, header, [*cells, *[""] * len(header)], strict=False)
            yield header_line + reader.line_num, {name: text for name, given, text in filled if given or text}
    except csv.Error as error:
        line = header_line + reader.line_num
        raise InputError(f"line {line} of {path} is badly quoted ({error}); fix its quotes.") from None


def _find_header(path: Path, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator is the one under which a line names every wanted column. Only titles may stand above that line."""
    lines = [line.removesuffix("\n") for line in islice(_lines(path), _TITLE_ROWS)] or [""]
    usual = "," if path.suffix.lower() == ".csv" else "\t"
    separators = sorted(_SEPARATORS, key=lambda separator: separator != usual)
    nearest: tuple[int, list[str]] = 0, []
    for number, line in enumerate(lines, 1):
        for separator in separators:
            header = _split(line, separator)
            folded = list(map(_fold, header))
            found = sum(_fold(column) in folded for column in columns)
            nearest = max(nearest, (found, header), key=lambda guess: (guess[0], len(guess[1]) > 1))
            if found < len(columns):
                continue
            if earlier := _header_above([_split(above, separator) for above in lines[: number - 1]], header):
                raise InputError(
                    f"{path} has no header with {' and '.join(map(repr, columns))}; its columns seem to be "
                    f"{_listed(earlier)}. Name one of those or, if line {number} is the header, delete the lines above."
                )
            if twice := [column for column in columns if folded.count(_fold(column)) > 1]:
                raise InputError(f"{path} has two columns named {twice[0]!r}; rename one.")
            return separator, number, header
    shown = f"its columns seem to be {_listed(nearest[1])}" if nearest[1] else f"it starts with {lines[0][:100]!r}"
    raise InputError(
        f"{path} has no header with {' and '.join(map(repr, columns))}; {shown}. "
        "Add a header, or name its columns with the flags."
    )


def _header_above(above: list[list[str]], header: list[str]) -> list[str] | None:
    """The first line of a table that has begun above `header`, which is then a row that holds a column's name."""
    width = _filled(header)
    if len(header) == 1:  # A title looks like a row of one column, so only an empty line can set it apart.
        return next(filter(_filled, above)) if above and _filled(above[-1]) else None
    # A header may leave one column without a name, as pandas does its index.
    return next((cells for cells in above if len(cells) >= width and _filled(cells) >= max(2, width - 1)), None)


def _split(line: str, separator: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _distinct_names(header: list[str]) -> list[str]:
    """A column with no name, or with an earlier one's, is named after its place, so that it is not lost."""
    first = {name: at for at, name in reversed(list(enumerate(header)))}
    return [name if name and first[name] == at else f"{name or 'column'} {at + 1}" for at, name in enumerate(header)]


def _is_well_quoted(path: Path, width: int) -> bool:
    """Two stray quotation marks look like one cell of several lines, but there each line is a whole row."""
    tabs: list[int] = []

    def counted() -> Iterator[str]:
        for line in _lines(path):
            if line.strip():
                tabs.append(line.count("\t"))
            yield line

    reader = csv.reader(counted(), delimiter="\t", strict=True)
    try:
        for _ in reader:
            if len(tabs) > 1 and set(tabs) == {width - 1}:
                if width > 1:
                    return False
                raise InputError(
                    f"the quotation mark that ends line {reader.line_num} of {path} may close a text of several lines, "
                    "or be part of one row; save the file as .csv for the first, or as .jsonl."
                )
            tabs.clear()
    except csv.Error:
        return False
    return True


def _listed(names: Iterable[object]) -> str:
    return ", ".join(f"{name!r:.40}" for name in islice(names, 50)) or "nothing"


def _fold(name: object) -> str:
    return str(name).strip().casefold()
