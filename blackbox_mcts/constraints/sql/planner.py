"""A database behind any other DB-API driver. It is only asked for a plan, in a transaction that is rolled back."""

import contextlib
from collections.abc import Callable
from typing import Any

import regex
import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import TokenType

from blackbox_mcts.constraints.sql.sqlite import WRITES
from blackbox_mcts.constraints.sql.trial import Trial
from blackbox_mcts.errors import ScorerError

_DIALECTS = {"psycopg": "postgres", "pg8000": "postgres", "mysql": "mysql", "mariadb": "mysql", "duckdb": "duckdb"}
_EXPLAIN = "EXPLAIN "
_MAY_WRITE = {TokenType.INSERT, TokenType.UPDATE, TokenType.DELETE, TokenType.MERGE, TokenType.INTO}
_PLAIN_STRING = regex.compile(r"'[^']*'")
_READ_IN_SEVERAL_WAYS = regex.compile(r"""[\\$#`"\[]|--|/\*|[qQ]'""")  # Databases differ on where these end a string.


class Planner:
    def __init__(self, connect: Callable[[], Any], driver: str) -> None:
        self._connect = connect
        self._dialect = next((dialect for name, dialect in _DIALECTS.items() if name in driver.lower()), None)

    def trial(self, query: str, seconds: float) -> Trial:
        query = query.removesuffix(";")
        if _may_be_several(query):
            return Trial(error="a semicolon in it may start a second statement")
        if self._writes(query):
            return Trial(error=WRITES)
        with contextlib.ExitStack() as stack:
            try:
                cursor = stack.enter_context(contextlib.closing(self._connect())).cursor()
                self._begin(cursor, seconds)
            except Exception as error:  # Its words may hold a password.
                raise ScorerError(f"the database cannot be reached ({type(error).__name__}); check it.") from None
            try:
                cursor.execute(_EXPLAIN + query)
            except Exception as error:  # Each driver has classes of its own.
                position = getattr(getattr(error, "diag", None), "statement_position", None)
                offset = max(0, int(position) - 1 - len(_EXPLAIN)) if position else None
                return Trial(error=str(error).strip().partition("\n")[0], offset=offset)
            finally:
                with contextlib.suppress(Exception):  # Closing a connection rolls back too.
                    cursor.execute("ROLLBACK")
        return Trial()

    def _begin(self, cursor: Any, seconds: float) -> None:
        """In so many words, since the connection may commit each statement by itself."""
        if self._dialect:
            cursor.execute("START TRANSACTION READ ONLY")
        if self._dialect == "postgres":
            cursor.execute(f"SET LOCAL statement_timeout = {max(1, round(1000 * seconds))}")

    def _writes(self, query: str) -> bool:
        """A write has a plan too. It may stand inside `WITH`, or be a `SELECT INTO` or a lock."""
        try:
            if _MAY_WRITE.isdisjoint(token.token_type for token in sqlglot.tokenize(query, self._dialect)):
                return False
            tree = sqlglot.parse_one(query, dialect=self._dialect)
        except (SqlglotError, RecursionError):
            return bool(regex.search(r"(?i)\b(?:insert|update|delete|merge|into)\b", query))
        return tree.find(exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into, exp.Lock) is not None


def _may_be_several(query: str) -> bool:
    """Many drivers run every statement of a text, and a `COMMIT` among them would end our transaction."""
    return ";" in query and bool(_READ_IN_SEVERAL_WAYS.search(query) or ";" in _PLAIN_STRING.sub("", query))
