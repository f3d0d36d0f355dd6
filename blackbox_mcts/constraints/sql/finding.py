"""Finds the query in a reply: in a code fence, on lines of its own, or inside a sentence."""

from dataclasses import dataclass

import regex

_READS = "SELECT|WITH|VALUES"
_OTHERS = (
    "INSERT|UPDATE|DELETE|DROP|CREATE|ALTER|REPLACE|PRAGMA|ATTACH|DETACH|VACUUM|REINDEX|ANALYZE|EXPLAIN|TRUNCATE|MERGE"
    "|GRANT|REVOKE|BEGIN|COMMIT|ROLLBACK|CALL|COPY|SET|DO"
)
_CLAUSES = (
    "SELECT|FROM|WHERE|GROUP|HAVING|ORDER|LIMIT|OFFSET|UNION|INTERSECT|EXCEPT|JOIN|INNER|LEFT|RIGHT|FULL|CROSS|ON|AND"
    "|OR|CASE|WHEN|THEN|ELSE|END|WINDOW"
)
_COMMENT = r"--[^\n]*+|/\*.*?(?:\*/|\Z)"
_BLANK = rf"(?:\s|{_COMMENT})*+"
_VERB = rf"(?:{_READS}|{_OTHERS})\b"
# "With that in mind" and "Drop me a line" are prose.
_IN_ANY_CASE = (
    r"(?i:select\s|with\s+(?:recursive\s+)?\w+\s*(?:\([^()]*\)\s*)?as\s*\(|insert\s+into\s|delete\s+from\s"
    r"|update\s+\w+\s+set\s|(?:drop|create|alter)\s+(?:table|view|index|trigger)\s|attach\s+(?:database\s|')|pragma\s)"
)
_FENCED = rf"(?P<fence>```)(?:[\w+-]*+[ \t]*\r?\n|(?i:sql\w*) )?{_BLANK}(?P<query>)(?=(?i:{_VERB}))"
_ON_ITS_OWN = rf"(?:^|: )[ \t]*(?P<query>)(?={_VERB}[\s(])"

_FLAGS = regex.DOTALL | regex.MULTILINE
_START = regex.compile(f"{_FENCED}|{_ON_ITS_OWN}", _FLAGS)
_LESS_LIKELY_STARTS = [
    regex.compile(start, _FLAGS)
    for start in (
        rf"(?P<inline>`)(?P<query>)(?={_IN_ANY_CASE})",
        rf"(?:^|: )[ \t]*(?P<query>)(?={_IN_ANY_CASE})",
        r"\b(?P<query>)(?=SELECT\s)",
    )
]
_SKIPPED = rf"""'[^']*+'?|"[^"]*+"?|{_COMMENT}"""
_PROSE = rf"\n[ \t\r]*\n\s*+(?!(?i:{_CLAUSES})\b|[(),]|--)\S|\n(?!(?i:{_CLAUSES})\b)[A-Z][a-z]+(?:,?(?: [a-z]+){{2}}|:)"
_END_IN_A_FENCE = regex.compile(rf"(?:{_SKIPPED})(*SKIP)(*FAIL)|;|```", _FLAGS)
_END_INLINE = regex.compile(rf"(?:{_SKIPPED})(*SKIP)(*FAIL)|[;`]", _FLAGS)
_END = regex.compile(rf"(?:{_SKIPPED})(*SKIP)(*FAIL)|;|```|{_PROSE}", _FLAGS)
_MORE_IN_A_FENCE = regex.compile(rf";(?:;|{_BLANK})*+(?P<query>)(?=[^\s`/-])", _FLAGS)
_MORE = regex.compile(rf";(?:;|{_BLANK})*+(?P<query>)(?={_VERB}[\s;(]|{_IN_ANY_CASE})", _FLAGS)
_READING = regex.compile(rf"(?i:{_READS})\b")


@dataclass(frozen=True, kw_only=True)
class Found:
    start: int
    query: str  # With its semicolon, if it has one.
    is_whole: bool
    second: int | None  # Where a statement starts that may not stand beside it.

    @property
    def end(self) -> int:
        return self.start + len(self.query)

    @property
    def reads(self) -> bool:
        """Whether it begins as a query does."""
        return bool(_READING.match(self.query))


def find_query(text: str, *, finished: bool) -> Found | None:
    """The first. A later block that only reads is taken for an alternative, and passed over."""
    patterns = [_START, *_LESS_LIKELY_STARTS] if finished else [_START]
    if (opening := next(filter(None, (pattern.search(text) for pattern in patterns)), None)) is None:
        return None
    start, kinds = opening.start("query"), opening.groupdict()
    is_fenced = bool(kinds.get("fence"))
    closing = (_END_IN_A_FENCE if is_fenced else _END_INLINE if kinds.get("inline") else _END).search(text, start)
    if closing is None:
        return Found(
            start=start, query=text[start:].rstrip() if finished else text[start:], is_whole=finished, second=None
        )
    more = (_MORE_IN_A_FENCE if is_fenced else _MORE).match(text, closing.start())
    later = (other.start("query") for other in _START.finditer(text, closing.end()))
    second = more.start("query") if more else next((at for at in later if not _READING.match(text, at)), None)
    query = text[start : closing.end() if closing[0] == ";" else closing.start()].rstrip()
    return Found(start=start, query=query, is_whole=True, second=second)
