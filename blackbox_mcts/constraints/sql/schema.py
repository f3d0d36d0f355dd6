"""The tables of a SQLite database, their columns, and the foreign keys between them."""

import sqlite3
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"


class Link(NamedTuple):
    """A foreign key, from either end."""

    table: str
    other: str
    columns: tuple[tuple[str, str], ...]  # Pairs of one of `table` and one of `other`.


class Schema:
    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.row_factory, connection.text_factory = None, str
        self.tables: list[str] = [table for (table,) in connection.execute(TABLES).fetchall()]
        self._by_name = {table.lower(): table for table in self.tables}
        self._columns = {table: columns_of(connection, table) for table in self.tables}
        self._links = defaultdict[str, list[Link]](list)
        for table in filter(self._columns.get, self.tables):
            self._read_links(connection, table)

    def table(self, name: str) -> str | None:
        """As the schema spells it."""
        return self._by_name.get(name.lower())

    def columns(self, table: str) -> list[str]:
        return self._columns[table]

    def tables_with(self, column: str) -> list[str]:
        return [table for table in self.tables if column.lower() in map(str.lower, self._columns[table])]

    def links(self, table: str) -> list[Link]:
        return self._links.get(table, [])

    def _read_links(self, connection: sqlite3.Connection, table: str) -> None:
        keys = connection.execute('SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?)', (table,))
        for (_, named), rows in groupby(keys.fetchall(), key=lambda row: row[:2]):
            if (other := self.table(named)) is None:
                continue
            ours, theirs = zip(*(row[2:] for row in rows), strict=True)
            if None in theirs:  # It refers to the primary key.
                primary = connection.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", (other,))
                theirs = tuple(name for (name,) in primary)
            if len(ours) == len(theirs):
                self._links[table].append(Link(table, other, tuple(zip(ours, theirs, strict=True))))
                self._links[other].append(Link(other, table, tuple(zip(theirs, ours, strict=True))))


def columns_of(connection: sqlite3.Connection, table: str) -> list[str]:
    """None for a view that is broken, or a table whose extension is not loaded."""
    try:
        return [name for (name,) in connection.execute("SELECT name FROM pragma_table_xinfo(?)", (table,))]
    except sqlite3.OperationalError:
        return []
