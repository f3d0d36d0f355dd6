"""Reads users' files of rows: one text a line, CSV, TSV or JSONL."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from blackbox_mcts.errors import InputError

MAX_BYTES = 256 * 2**20
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 20  # How far down a header is looked for.

Row = dict[str, str]


def read_rows(path: Path, columns: Sequence[str]) -> list[Row]:
    """The named columns of each row that is not empty. A plain text file has the first column alone."""
    text = read_text(path)
    kind = path.suffix.lower()
    if kind in (".jsonl", ".ndjson"):
        rows = list(_json_rows(path, text, columns))
    elif kind in (".csv", ".tsv"):
        rows = list(_separated_rows(path, text, columns))
    elif len(columns) > 1 or kind in (".json", ".xlsx", ".xls"):
        raise InputError(f"the columns of {path} cannot be read; save it as .csv, .tsv or .jsonl.")
    else:
        rows = [{columns[0]: line.rstrip()} for line in text.split("\n") if line.strip()]
    if not rows:
        raise InputError(f"{path} has no rows; add some.")
    return rows


def label_of(cell: str) -> str:
    """Labels that differ only in case, spacing, Unicode form or a final full stop are one label."""
    return " ".join(unicodedata.normalize("NFKC", cell).lower().split()).removesuffix(".") or "."


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"the file {path} does not exist; check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 20} MiB; split it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None


def _json_rows(path: Path, text: str, columns: Sequence[str]) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            fields = {_fold(name): value for name, value in json.loads(line).items()}
        except (ValueError, AttributeError, RecursionError):
            raise InputError(f"line {number} of {path} is no JSON object; write one object a line.") from None
        yield _row(path, number, {column: fields.get(_fold(column)) for column in columns})


def _separated_rows(path: Path, text: str, columns: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    separator, header_row, header = _find_header(path, text, columns)
    # Spreadsheets quote a TSV as they do a CSV, but data sets leave their quotation marks as they are.
    quote = '"' if separator != "\t" or _is_well_quoted(text) else None
    reader = csv.reader(io.StringIO(text), delimiter=separator, quotechar=quote, strict=True, skipinitialspace=True)
    try:
        for index, cells in enumerate(reader):
            if index <= header_row or not "".join(cells).strip() or list(map(_fold, cells)) == header:
                continue
            if "".join(cells[len(header) :]).strip():
                raise InputError(
                    f"line {reader.line_num} of {path} has more cells than the header; "
                    f"put quotation marks around a text that holds {separator!r}."
                )
            fields = dict(zip(header, cells, strict=False))
            yield _row(path, reader.line_num, {column: fields.get(_fold(column)) for column in columns})
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} of {path} is badly quoted ({error}); fix its quotes.") from None


def _find_header(path: Path, text: str, columns: Sequence[str]) -> tuple[str, int, list[str]]:
    """The separator is the one under which a row names every wanted column."""
    lines = text.split("\n", _TITLE_ROWS)[:_TITLE_ROWS]
    separators = sorted(_SEPARATORS, key=lambda each: each != ("\t" if path.suffix.lower() == ".tsv" else ","))
    for index, line in enumerate(lines):
        for separator in separators:
            header = list(map(_fold, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))
            if all(_fold(column) in header for column in columns):
                if twice := [column for column in columns if header.count(_fold(column)) > 1]:
                    raise InputError(f"{path} has two columns named {twice[0]!r}; rename one.")
                return separator, index, header
    raise InputError(
        f"{path} has no header with {' and '.join(map(repr, columns))}; it starts with {lines[0][:100]!r}. "
        "Add a header, or name its columns with the flags."
    )


def _is_well_quoted(text: str) -> bool:
    try:
        return all(True for _ in csv.reader(io.StringIO(text), delimiter="\t", strict=True))
    except csv.Error:
        return False


def _row(path: Path, line: int, values: dict[str, object]) -> Row:
    for column, value in values.items():
        if not isinstance(value, str | int | float) or not str(value).strip():
            raise InputError(f"line {line} of {path} has no text for {column!r}; fill it in, or remove the row.")
    return {column: str(value) for column, value in values.items()}


def _fold(name: str) -> str:
    return name.strip().casefold()
