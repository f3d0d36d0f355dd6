"""Corrects a wrong name where the schema shows what was meant: its own table, a join to that, or its full spelling."""

import difflib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import regex
from sqlglot.tokenizer_core import Token, TokenType

from blackbox_mcts.constraints.sql.mistakes import AFTER_THE_TABLES, COMPOUND, Mistake, tokens_so_far
from blackbox_mcts.constraints.sql.schema import Link, Schema
from blackbox_mcts.violation import Correct, Redraft

_MOST_NAMES = 100
_LONGEST_PATH = 3  # Joins.
_A_SLIP = 0.8  # The share of their letters that two spellings of one name have in common.


@dataclass(frozen=True)
class _Source:
    """A table in a `FROM`."""

    table: str  # As the schema spells it.
    alias: str  # What the query calls it.
    start: int
    end: int


@dataclass
class _Select:
    sources: list[_Source] = field(default_factory=list)
    words: set[str] = field(default_factory=set)
    last_of_the_tables: Token | None = None  # The last token of its `FROM`, with all of its joins.


def repair_of(mistake: Mistake, query: str, schema: Schema, request: str) -> Correct | Redraft:
    """Its offsets are those of `query`."""
    name, select = _name_in(mistake, query), _select_around(mistake.start, tokens_so_far(query), schema)
    corrections: Iterator[Correct]
    if mistake.kind == "no such table":
        corrections = (Correct(mistake.start, mistake.end, _quoted(table)) for table in _spellings(name, schema.tables))
        others = schema.tables
    elif "column" in mistake.kind:
        corrections = _for_a_column(mistake, query, select, schema)
        others = [column for source in select.sources for column in schema.columns(source.table)]
    else:
        return Redraft()
    if correction := next(corrections, None):
        return correction
    if f" {' '.join(_parts(name))} " in f" {' '.join(_parts(request))} ":  # The user asks for what is not there.
        return Redraft()
    following = regex.match(r"\s*(?:\w+|\S)?", query[mistake.end :])  # Or the model could lengthen our name again.
    return Redraft(
        suggestions=tuple(_quoted(other) + (following[0] if following else "") for other in others[:_MOST_NAMES])
    )


def _name_in(mistake: Mistake, query: str) -> str:
    return query[mistake.start : mistake.end].rpartition(".")[2].strip('"`[]')


def _qualifier_in(mistake: Mistake, query: str) -> str:
    return query[mistake.start : mistake.end].rpartition(".")[0].lower()


def advice_on(mistake: Mistake, query: str, schema: Schema) -> str:
    """For a model that is asked again."""
    name = _name_in(mistake, query)
    if mistake.kind == "no such table":
        return f"; the tables are {', '.join(schema.tables):.300}"
    if "column" in mistake.kind and (owners := schema.tables_with(name)):
        return f"; it is in {', '.join(owners):.300}"
    return "; a string needs single quotes" if query.startswith('"', mistake.start) else ""


def _for_a_column(mistake: Mistake, query: str, select: _Select, schema: Schema) -> Iterator[Correct]:
    """The likeliest first."""
    name, qualifier = _name_in(mistake, query), _qualifier_in(mistake, query)
    last = select.last_of_the_tables
    # In the condition of a join, another table's column would leave the joined table with no condition at all.
    is_in_a_join = last and select.sources[0].start < mistake.start <= last.start
    if not is_in_a_join and not ("ambiguous" in mistake.kind and qualifier):
        yield from _from_another_table(mistake, query, select, schema)
    present = (column for source in select.sources for column in schema.columns(source.table))
    anywhere = (column for table in schema.tables for column in schema.columns(table))
    for column in _spellings(name, present) or _spellings(name, anywhere):
        yield Correct(mistake.start + len(qualifier) + bool(qualifier), mistake.end, _quoted(column))


def _from_another_table(mistake: Mistake, query: str, select: _Select, schema: Schema) -> Iterator[Correct]:
    name, qualifier = _name_in(mistake, query), _qualifier_in(mistake, query)
    owners, present = schema.tables_with(name), [source.table for source in select.sources]
    for source in select.sources:
        if source.table in owners and source.alias.lower() != qualifier:
            yield Correct(mistake.start, mistake.end, f"{source.alias}.{_quoted(name)}")
    absent = [table for table in owners if table not in present]
    used = {column.lower() for table in present for column in schema.columns(table)} & select.words
    if len(present) == len(absent) == 1 and not used and qualifier in ("", absent[0].lower()):
        # Nothing is read from the table that the query names.
        yield Correct(select.sources[0].start, select.sources[0].end, _quoted(absent[0]))
    if last := select.last_of_the_tables:
        # Only an outer join keeps the rows that have no partner, which is what a test for null looks for.
        join = " LEFT JOIN" if regex.match(r"(?i)\s+IS\b(?!\s+NOT)", query[mistake.end :]) else " JOIN"
        paths = filter(None, (_path(present, table, schema) for table in absent))
        for path in sorted(paths, key=lambda path: (path[-1].other.lower() != qualifier, len(path))):
            yield Correct(
                last.start,
                last.end + 1,
                query[last.start : last.end + 1] + "".join(join + _joined(link, select) for link in path),
            )


def _spellings(name: str, names: Iterable[str]) -> list[str]:
    """The one of `names` that `name` can only be another spelling of, if there is one.

    It differs by a slip, or has all of the other's words, as `song_release_year` has those of `release_year`.
    """
    known, words = {other.lower(): other for other in names}, set(_parts(name))
    if name.lower() in known:
        return []
    slips = difflib.get_close_matches(name.lower(), known, cutoff=_A_SLIP)
    fuller = [key for key, other in known.items() if words <= set(_parts(other)) or set(_parts(other)) <= words]
    found = slips or fuller
    return [known[found[0]]] if len(found) == 1 else []


def _parts(name: str) -> list[str]:
    return [word.lower() for word in regex.findall(r"\p{Lu}+(?!\p{Ll})|\p{Lu}?[^\W\d_\p{Lu}]+|\d+", name)]


def _path(present: Sequence[str], target: str, schema: Schema) -> list[Link]:
    """The fewest joins along foreign keys from a table that is present. Empty if there is no short way."""
    waiting, seen = deque((table, list[Link]()) for table in present), set(present)
    while waiting:
        table, path = waiting.popleft()
        if table == target:
            return path
        for link in schema.links(table) if len(path) < _LONGEST_PATH else ():
            if link.other not in seen:
                seen.add(link.other)
                waiting.append((link.other, [*path, link]))
    return []


def _joined(link: Link, select: _Select) -> str:
    """With `USING`, a key that both tables have can still be named without its table."""
    other = _quoted(link.other)
    if all(ours.lower() == theirs.lower() for ours, theirs in link.columns):
        return f" {other} USING ({', '.join(_quoted(ours) for ours, _ in link.columns)})"
    own = next((source.alias for source in select.sources if source.table == link.table), _quoted(link.table))
    return f" {other} ON " + " AND ".join(
        f"{own}.{_quoted(ours)} = {other}.{_quoted(theirs)}" for ours, theirs in link.columns
    )


def _quoted(name: str) -> str:
    return name if regex.fullmatch(r"[^\W\d]\w*", name) else '"' + name.replace('"', '""') + '"'


def _select_around(offset: int, tokens: Sequence[Token], schema: Schema) -> _Select:
    """The innermost."""
    open_selects, found = [_Select()], _Select()
    for at, token in enumerate(tokens):
        kind, select = token.token_type, open_selects[-1]
        ends_the_tables = kind in AFTER_THE_TABLES or kind is TokenType.SEMICOLON
        if kind is TokenType.L_PAREN:
            is_a_subquery = at + 1 < len(tokens) and tokens[at + 1].token_type in (TokenType.SELECT, TokenType.WITH)
            open_selects.append(_Select() if is_a_subquery else select)
        elif kind is TokenType.R_PAREN and len(open_selects) > 1:
            ends_the_tables = open_selects.pop() is not open_selects[-1]
        elif kind in COMPOUND:
            open_selects[-1] = _Select()
        elif at and (table := schema.table(token.text)) and _names_a_table(tokens[at - 1], select):
            select.sources.append(
                _Source(table, _alias(tokens[at + 1 : at + 3]) or _quoted(table), token.start, token.end + 1)
            )
        if ends_the_tables and select.sources and select.last_of_the_tables is None:
            select.last_of_the_tables = tokens[at - 1]
        select.words.add(token.text.lower())
        found = select if token.start <= offset else found
    if found.sources and found.last_of_the_tables is None:
        found.last_of_the_tables = tokens[-1]
    return found


def _names_a_table(before: Token, select: _Select) -> bool:
    is_in_a_list = before.token_type is TokenType.COMMA and bool(select.sources) and select.last_of_the_tables is None
    return is_in_a_list or before.token_type in (TokenType.FROM, TokenType.JOIN)


def _alias(following: Sequence[Token]) -> str | None:
    rest = following[1:] if following and following[0].token_type is TokenType.ALIAS else following
    return _quoted(rest[0].text) if rest and rest[0].token_type in (TokenType.VAR, TokenType.IDENTIFIER) else None
