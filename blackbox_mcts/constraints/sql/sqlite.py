"""A SQLite database that can only be read, and only for so long."""

import contextlib
import hashlib
import itertools
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from blackbox_mcts.constraints.sql.schema import TABLES, Schema, columns_of
from blackbox_mcts.constraints.sql.trial import Trial
from blackbox_mcts.errors import InputError, ScorerError

MOST_ROWS = 100_000
WRITES = "it does more than read"

_SECONDS_FOR_A_LOCK = 2
_LONGEST_VALUE = 2**24  # Bytes.
_STEPS_BETWEEN_CLOCKS = 1000
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer", "writefile", "readfile", "edit")
_READING_PRAGMAS = ("data_version", "table_info", "table_xinfo", "table_list", "index_list", "foreign_key_list")
_OF_THE_QUERY = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_NOMEM)


def opener_of(path: Path) -> Callable[[], sqlite3.Connection]:
    if not path.is_file():
        raise InputError(f"the database {path} is no file; check the path.")
    address = f"{path.resolve().as_uri()}?mode=ro"
    return lambda: sqlite3.connect(address, uri=True, timeout=_SECONDS_FOR_A_LOCK)


class Sqlite:
    def __init__(self, connect: Callable[[], sqlite3.Connection], name: str) -> None:
        self._connect, self._name = connect, name
        self._of_this_thread = threading.local()
        try:
            with contextlib.closing(connect()) as connection:
                self.schema = Schema(connection)
        except sqlite3.Error as error:
            remedy = "end the other program's transaction" if "locked" in str(error) else "pass a SQLite database"
            raise InputError(f"{name} cannot be read ({error}); {remedy}.") from None
        if not self.schema.tables:
            raise InputError(f"{name} has no tables; pass a SQLite database that has some.")

    def error_in(self, query: str) -> str | None:
        """SQLite compiles it and runs nothing, which is quick enough for every word of a draft."""
        try:
            if not hasattr(self._of_this_thread, "reader"):
                self._of_this_thread.reader = _Reader(self._connect(), seconds_for_a_lock=0)
            self._of_this_thread.reader.connection.execute(f"EXPLAIN {query}").close()
        except (sqlite3.Error, ValueError) as error:
            return _fault_of_the_query(error)
        return None

    def trial(self, query: str, seconds: float) -> Trial:
        deadline = time.monotonic() + seconds
        try:
            reader = _Reader(self._connect(), seconds_for_a_lock=_SECONDS_FOR_A_LOCK)
            with contextlib.closing(reader.connection) as connection:
                connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CLOCKS)
                count, digest = _count_and_digest(itertools.islice(connection.execute(query), MOST_ROWS + 1))
        except (sqlite3.Error, ValueError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                return Trial.too_slow(seconds)
            if fault := _fault_of_the_query(error):
                return Trial(error=fault)
            raise ScorerError(f"{self._name} cannot be read ({error}); check it, and try again.") from None
        if count > MOST_ROWS and reader.has_recursed:
            return Trial(error=f"its recursion has not ended after {MOST_ROWS:,} rows")
        return Trial(rows=digest if 0 < count <= MOST_ROWS else None)


class _Reader:
    """A connection that refuses whatever is not reading."""

    def __init__(self, connection: sqlite3.Connection, *, seconds_for_a_lock: int) -> None:
        self.connection, self.has_recursed = connection, False
        connection.row_factory, connection.text_factory = None, bytes
        connection.execute("PRAGMA query_only = ON")
        connection.execute(f"PRAGMA busy_timeout = {1000 * seconds_for_a_lock}")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
        # A virtual table prepares its own writes when it is first opened, which the authorizer would refuse.
        for (table,) in connection.execute(f"{TABLES} AND sql LIKE 'CREATE VIRTUAL%'").fetchall():
            columns_of(connection, table.decode())
        connection.set_authorizer(self._authorize)

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        self.has_recursed |= action == sqlite3.SQLITE_RECURSIVE
        is_allowed = (
            action in _READING
            or (action == sqlite3.SQLITE_FUNCTION and second not in _UNSAFE_FUNCTIONS)
            or (action == sqlite3.SQLITE_PRAGMA and first in _READING_PRAGMAS)
            or (action == sqlite3.SQLITE_UPDATE and first == "sqlite_master")  # As `json_each` declares its columns.
        )
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY


def _fault_of_the_query(error: Exception) -> str | None:
    """None where the database is at fault, as when it is locked."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
        return WRITES
    return str(error) if code in _OF_THE_QUERY else None


def _count_and_digest(rows: Iterable[tuple[Any, ...]]) -> tuple[int, int]:
    """The digest is the same in whatever order the rows and their columns come, and no row is kept."""
    count = digest = 0
    for row in rows:
        values = sorted(f"{value:.12g}" if isinstance(value, float) else repr(value) for value in row)
        count, digest = count + 1, digest + int.from_bytes(hashlib.sha256(ascii(values).encode()).digest())
    return count, digest
