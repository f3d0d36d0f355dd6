"""`Sql`: two constraints, of which one reads the query as it comes and the other tries it once it is whole."""

import contextlib
import functools
import math
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from blackbox_mcts.constraint import Constraint, Format, TokenSpan
from blackbox_mcts.constraints.sql.corrections import advice_on, repair_of
from blackbox_mcts.constraints.sql.finding import Found, find_query
from blackbox_mcts.constraints.sql.mistakes import first_mistake
from blackbox_mcts.constraints.sql.planner import Planner
from blackbox_mcts.constraints.sql.sqlite import WRITES, Sqlite, opener_of
from blackbox_mcts.constraints.sql.trial import in_time
from blackbox_mcts.errors import InputError, require_between
from blackbox_mcts.scorer import Candidate, Product
from blackbox_mcts.violation import Ask, Correct, Redraft, Violation

_FORMAT = Format(has_a_value=True, unwraps=False, temperature=0.0)
_READ_AS_IT_COMES = 2000  # Characters. Each reading takes the whole query, so the rest waits for its end.
_REMEMBERED = 4096
_OF_OUR_OWN_TEXT = -1.0  # The log-probability that each token of ours counts as.


class Sql(Product, Constraint):
    """The reply must hold one query that only reads, and that the database takes. `Result.value` is that query.

    Args:
        database: The path of a SQLite file, or a function that opens a new DB-API connection. SQLite runs the query,
            read-only. Any other database is only asked for its plan.
        max_seconds: A query that takes longer is a violation.
    """

    def __init__(self, database: str | PathLike[str] | Callable[[], Any], *, max_seconds: float = 5) -> None:
        require_between("max_seconds", max_seconds, 0.001, 86_400)
        opened, named = _opened(database), "" if callable(database) else f" {Path(database).name}"
        self._runs = _Runs(opened, max_seconds, named)
        super().__init__([(_WellFormed(opened if isinstance(opened, Sqlite) else None), 1.0), (self._runs, 1.0)])

    def violation(self, candidate: Candidate, /) -> Violation | None:
        return next(filter(None, (rule.violation(candidate) for rule, _ in self.terms)), None)

    def value(self, candidate: Candidate, /) -> Any:
        return self._runs.value(candidate)


def _opened(database: str | PathLike[str] | Callable[[], Any]) -> Sqlite | Planner:
    if isinstance(database, str) and "://" in database:  # It may hold a password, and so is not repeated.
        raise InputError("the database is an address; pass a SQLite file, or a function that opens a connection.")
    if isinstance(database, str | PathLike):
        return Sqlite(opener_of(Path(database).expanduser()), f"the database {database}")
    if not callable(database) or hasattr(database, "cursor"):
        raise InputError(
            f"the database is a {type(database).__name__}; pass a SQLite file, or a function that opens a connection."
        )
    try:
        first, second = database(), database()
    except Exception as error:
        raise InputError(f"opening the database raised {type(error).__name__}; check that function.") from error
    if first is second or not hasattr(first, "cursor"):
        raise InputError("the database's function must open a new DB-API connection each time; it is closed after use.")
    with contextlib.closing(first), contextlib.closing(second):
        is_sqlite = isinstance(first, sqlite3.Connection)
    return Sqlite(database, "the database") if is_sqlite else Planner(database, type(first).__module__)


def _query_in(candidate: Candidate) -> Found | None:
    return find_query(candidate.text, finished=candidate.finished)


class _WellFormed(Constraint):
    """One statement that begins as a query does, and has no name that SQLite lacks."""

    format = _FORMAT

    def __init__(self, database: Sqlite | None) -> None:
        self._database = database

    @property
    def name(self) -> str:
        return "sql"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        if (found := _query_in(candidate)) is None:
            reason = "it holds no SQL query; reply with one"
            return Violation(0, reason=reason, repair=Ask()) if candidate.finished else None
        if found.second is not None:
            return Violation(found.second, reason="it has a second statement; write one query", repair=Ask())
        if not found.reads:
            return Violation(found.start, reason=f"{WRITES}; write a SELECT", repair=Ask())
        if not self._database or not (found.is_whole or len(found.query) <= _READ_AS_IT_COMES):
            return None
        if (mistake := first_mistake(found.query, self._database, is_whole=found.is_whole)) is None:
            return None
        schema = self._database.schema
        repair = repair_of(mistake, found.query, schema, candidate.prompt)
        if isinstance(repair, Correct):
            repair = Correct(found.start + repair.start, found.start + repair.end, repair.text)
        return Violation(
            found.start + mistake.start,
            end=found.start + mistake.end,
            reason=mistake.message + advice_on(mistake, found.query, schema),
            repair=repair,
        )

    def is_complete(self, candidate: Candidate, /) -> bool:
        """Words may follow the query in a chat, and nothing is lost if the limit cuts those."""
        may_end = not candidate.chat or candidate.tokens_left == 0
        return may_end and (found := _query_in(candidate)) is not None and found.is_whole


class _Runs(Constraint):
    asked_after = "reply"
    format = _FORMAT

    def __init__(self, database: Sqlite | Planner, seconds: float, named: str) -> None:
        self._database, self._seconds, self._named = database, seconds, named
        self._rows = OrderedDict[str, int | None]()  # By query, from its latest trial.

    @property
    def name(self) -> str:
        return "database"

    @property
    def identity(self) -> str:
        return f"database{self._named} {self._seconds:g}"

    def violation(self, candidate: Candidate, /) -> Violation | None:
        if not candidate.finished:
            return None
        found = _query_in(candidate)
        if found is None or not found.reads or found.second is not None:
            return Violation(0, reason="it holds no single query to try", repair=Ask())
        trial = in_time(functools.partial(self._database.trial, found.query, self._seconds), self._seconds)
        self._rows[found.query] = trial.rows
        if len(self._rows) > _REMEMBERED:
            self._rows.popitem(last=False)
        if trial.error is None:
            return None
        if trial.offset is None or trial.offset >= len(found.query):
            return Violation(found.start, end=found.end, reason=trial.error, repair=Ask())
        return Violation(found.start + trial.offset, reason=trial.error, repair=Redraft())

    def value(self, candidate: Candidate, /) -> Any:
        found = _query_in(candidate)
        return found and found.query

    def answer(self, candidate: Candidate, /) -> Hashable | None:
        """Its rows. Queries that give none do not agree by that, since most mistakes give none."""
        rows = self._rows.get(self.value(candidate))
        return None if rows is None else ("rows", rows)

    def confidence(self, candidate: Candidate, tokens: Sequence[TokenSpan], /) -> dict[str, float] | None:
        """The probability of the whole query."""
        found = _query_in(candidate)
        logprobs = [token.logprob for token in tokens if found and token.start < found.end and found.start < token.end]
        if not logprobs or None in logprobs:
            return None
        return {"": math.exp(sum(_OF_OUR_OWN_TEXT if logprob == -math.inf else logprob or 0.0 for logprob in logprobs))}
