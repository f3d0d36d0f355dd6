"""Finds where a query goes wrong, from what SQLite says about it. Its messages name the fault, but give no place."""

import bisect
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex
from sqlglot.dialects.sqlite import SQLite
from sqlglot.errors import TokenError
from sqlglot.tokenizer_core import Token, TokenType

from blackbox_mcts.constraints.sql.sqlite import Sqlite

_ABOUT_A_NAME = regex.compile(r"(no such table|no such column|ambiguous column name|no such function): (.+)")
_NAMES_A_FUNCTION = regex.compile(r"(\w+)\(\)")
_UNFINISHED_WORD = regex.compile(r"(?r)(?:\w+|\W)\Z")
_LOOP = regex.compile(r"(?rs)\1\1(.{24,200})\Z")
_LOOKS_LIKE_A_NAME = regex.compile(r"[^\W\d]\w*[_.]\w+")

COMPOUND = {TokenType.UNION, TokenType.INTERSECT, TokenType.EXCEPT}
AFTER_THE_TABLES = COMPOUND | {
    TokenType.WHERE,
    TokenType.GROUP_BY,
    TokenType.HAVING,
    TokenType.ORDER_BY,
    TokenType.LIMIT,
}
_BEFORE_A_VALUE = {"=", "==", "!=", "<>", "<", ">", "<=", ">=", "||", "like", "glob", "is", "between", "then", "else"}


@dataclass(frozen=True, kw_only=True)
class Mistake:
    start: int
    end: int
    message: str
    kind: str = ""  # SQLite's words for a wrong name, such as "no such column".


def first_mistake(query: str, database: Sqlite, *, is_whole: bool) -> Mistake | None:
    """In an unfinished query, only a name that no further text can put right."""
    if not is_whole and (loop := _LOOP.match(query)):
        return Mistake(start=loop.start() + len(loop[1]), end=loop.start(1), message="it repeats itself")
    if not is_whole:
        query = query[: last.start()] if (last := _UNFINISHED_WORD.search(query)) else query
    tokens = tokens_so_far(query)
    query, kinds = _with_strict_names(query, tokens, database), None
    if not is_whole:
        # The next token shows that the last one is no table of a column, and no function.
        if not tokens or tokens[-1].token_type in (TokenType.DOT, TokenType.L_PAREN):
            return None
        kinds = None if _knows_its_tables(tokens) else ("no such table", "no such function")
        *tokens, following = tokens
        depth = sum((token.text == "(") - (token.text == ")") for token in tokens if not _is_quoted(token))
        query = query[: following.start] + ")" * depth
    if (error := database.error_in(query)) is None:
        return None
    if about := _ABOUT_A_NAME.fullmatch(error):
        return _wrong_name(query, tokens, database, about) if kinds is None or about[1] in kinds else None
    return _other_mistake(query, tokens, database, error) if is_whole else None


def tokens_so_far(query: str) -> list[Token]:
    """Without a string or a comment that is still open."""
    tokenizer = SQLite().tokenizer()
    with contextlib.suppress(TokenError):
        tokenizer.tokenize(query)
    return list(tokenizer.tokens)


def _is_quoted(token: Token) -> bool:
    return token.token_type in (TokenType.STRING, TokenType.IDENTIFIER)


def _with_strict_names(query: str, tokens: Sequence[Token], database: Sqlite) -> str:
    """SQLite reads an unknown `"name"` as a string. In backticks it does not, so only a value keeps its quotes."""
    characters, lists = list(query), [False]  # For each open bracket, whether it holds values.
    for at, token in enumerate(tokens):
        before = tokens[at - 1].text.lower() if at else ""
        if token.token_type is TokenType.L_PAREN:
            lists.append(before in ("in", "values", "strftime", "date", "datetime"))
        elif token.token_type is TokenType.R_PAREN:
            lists = lists[:-1] or [False]
        elif token.token_type is TokenType.SELECT:
            lists[-1] = False
        elif query[token.start] == '"' and "`" not in token.text:
            ends_a_range = before == "and" and at >= 3 and tokens[at - 3].token_type is TokenType.BETWEEN
            is_a_value = (
                before in _BEFORE_A_VALUE or lists[-1] or ends_a_range or not regex.search(r"\p{L}", token.text)
            )
            if not is_a_value or _LOOKS_LIKE_A_NAME.fullmatch(token.text):
                characters[token.start] = characters[token.end] = "`"
    return "".join(characters)


def _knows_its_tables(tokens: Sequence[Token]) -> bool:
    """Whether each `SELECT` that is still open is past its `FROM`, so that no later table can have a column."""
    is_past = [True]  # For each open bracket.
    for token in tokens:
        if token.token_type is TokenType.L_PAREN:
            is_past.append(True)
        elif token.token_type is TokenType.R_PAREN:
            is_past = is_past[:-1] or [True]
        elif token.token_type is TokenType.SELECT or token.token_type in AFTER_THE_TABLES:
            is_past[-1] = token.token_type is not TokenType.SELECT
    return all(is_past)


def _wrong_name(query: str, tokens: Sequence[Token], database: Sqlite, about: regex.Match[str]) -> Mistake:
    """The same name may be right in one place and wrong in another. With `NULL` in its place, it is never wrong."""
    error, kind = about[0], about[1]
    places = list(_places_of(about[2].removeprefix("main."), tokens, kind))
    first = places[0] if places else (0, len(query))
    for start, end in reversed(places) if "column" in kind else ():
        if database.error_in(query := query[:start] + "NULL" + query[end:]) != error:
            first = start, end
            break
    return Mistake(start=first[0], end=first[1], message=error, kind=kind)


def _places_of(name: str, tokens: Sequence[Token], kind: str) -> Iterator[tuple[int, int]]:
    size = 2 * name.count(".") + 1
    for at in range(len(tokens) - size + 1):
        part, before = tokens[at : at + size], tokens[at - 1].token_type if at else None
        after = tokens[at + size].token_type if at + size < len(tokens) else None
        is_the_name = "".join(token.text for token in part).lower() == name.lower()
        is_part_of_another = before in (TokenType.DOT, TokenType.ALIAS) or after is TokenType.DOT
        names_a_table = before in (TokenType.FROM, TokenType.JOIN)
        has_the_role = names_a_table or before is TokenType.COMMA if "table" in kind else not names_a_table
        if is_the_name and has_the_role and not is_part_of_another and part[0].token_type is not TokenType.STRING:
            yield part[0].start, part[-1].end + 1


def _other_mistake(query: str, tokens: Sequence[Token], database: Sqlite, error: str) -> Mistake:
    if "syntax error" in error:
        at = bisect.bisect(tokens, False, key=lambda token: database.error_in(query[: token.end + 1]) == error)
        found = tokens[at : at + 1]
    elif error == "incomplete input":
        found = tokens[-1:]
    elif "bindings" in error:
        found, error = (
            [token for token in tokens if token.text in "?:@" and not _is_quoted(token)],
            "it has a placeholder",
        )
    else:
        function = _NAMES_A_FUNCTION.search(error)
        found = [token for token in tokens if function and token.text.lower() == function[1].lower()][-1:]
    start, end = (found[0].start, found[0].end + 1) if found else (0, len(query))
    return Mistake(start=start, end=end, message=error)
