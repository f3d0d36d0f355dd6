"""`"x-quoted": true`: a string or a number must occur in a source text, as a reader would find it there."""

import contextvars
import functools
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import regex

from blackbox_mcts.constraints.json.outline import Outline, Schema, has_type
from blackbox_mcts.errors import InputError
from blackbox_mcts.text import english
from blackbox_mcts.text.partial_json import Key, Value
from blackbox_mcts.text.words import fold, is_inside_a_word
from blackbox_mcts.violation import Violation

QUOTED = "x-quoted"

source_now = contextvars.ContextVar[str]("source")  # The validator cannot pass it to a keyword.

_DASH = regex.compile(r"(?<=\d) ?[\p{Pd}−] ?(?=\d)|[\p{Pd}−]")
_EMPHASIS = regex.compile(r"[*`]+|(?<![^\W_])_+|_+(?![^\W_])")
_INSIDE_A_NUMBER = regex.compile(r"(?<=\d)[.,](?=\d)|(?<=\d[.,])\d")
_NUMBER = regex.compile(r"(?<![\d.])(?<sign>(?<!\w)-)?(?<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+)|\p{L}+")


class QuotedKeyword:
    def __init__(self, parent: Any, value: Any, path: Any) -> None:
        self._is_on = value is True

    def validate(self, instance: Any) -> None:
        if self._is_on and not is_quoted(instance, source_now.get()):
            raise ValueError(_not_there(instance))


def require_quotable(schemas: Iterable[Schema]) -> None:
    for schema in schemas:
        if not isinstance(schema.get(QUOTED, False), bool):
            raise InputError(f"{QUOTED} is {schema[QUOTED]!r:.60}; write true or false, without quotes.")
        if schema.get(QUOTED) and not _may_be_quoted(schema):
            raise InputError(f"{QUOTED} cannot work on a boolean or an object; put it on strings and numbers.")


def _may_be_quoted(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_may_be_quoted, branches))
    is_a_list = has_type(schema, "array") and _may_be_quoted(schema.get("items"))
    return has_type(schema, "string") or has_type(schema, "number") or is_a_list


def is_quoted(value: Any, source: str) -> bool:
    """As whole words and whole numbers. A list counts by its items, and null needs no source."""
    if isinstance(value, list):
        return all(is_quoted(item, source) for item in value)
    if type(value) in (int, float):
        return Decimal(str(value)) in numbers_in(source)
    if not isinstance(value, str):
        return True
    wanted, text = _as_read(value), _source_as_read(source)
    return bool(wanted) and any(_is_an_edge(text, start + len(wanted)) for start in _starts(wanted, text))


def may_become_quoted(start_of_a_value: str, source: str) -> bool:
    """Its last words are enough to tell where it strays, and keep a long quote quick."""
    last = _as_read(start_of_a_value[-200:]).rstrip("- ")
    return last[1:] in _source_as_read(source) and (len(last) > 1 or last in _source_as_read(source))


def first_unquoted(value: Value, outline: Outline, source: str, path: tuple[Key, ...] = ()) -> Violation | None:
    """For a document that is not validated against the schema."""
    if isinstance(value.data, dict | list):
        found = (first_unquoted(member.value, outline, source, (*path, member.key)) for member in value.members)
        return next(filter(None, found), None)
    places = [path, path[:-1]] if path and isinstance(path[-1], int) else [path]  # Its own, and its list's.
    is_free = all(outline.allows(place, lambda schema: not schema.get(QUOTED)) for place in places)
    is_bound = not is_free and any(schema.get(QUOTED) for place in places for schema in outline.schemas_at(place))
    return (
        Violation(value.start, reason=_not_there(value.data))
        if is_bound and not is_quoted(value.data, source)
        else None
    )


def _not_there(value: Any) -> str:
    return f"{value!r:.60} is not in the source"


def _as_read(text: str) -> str:
    return _DASH.sub("-", " ".join(_EMPHASIS.sub("", fold(text)).split()))


_source_as_read = functools.lru_cache(maxsize=64)(_as_read)


def _starts(wanted: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(wanted, start + 1)) >= 0:
        if _is_an_edge(text, start):
            yield start


def _is_an_edge(text: str, at: int) -> bool:
    """A unit may follow its number without a space."""
    is_after_a_number = text[at - 1 : at].isdigit() and text[at : at + 1].isalpha()
    return (is_after_a_number or not is_inside_a_word(text, at)) and not _INSIDE_A_NUMBER.match(text, at)


@functools.lru_cache(maxsize=64)
def numbers_in(source: str) -> frozenset[Decimal]:
    numbers = set()
    for found in _NUMBER.finditer(_source_as_read(source)):
        if found["digits"]:
            number = Decimal(found["digits"].replace(",", ""))
            numbers |= {number, -number if found["sign"] else number}  # A dash may be a bullet.
        elif found[0] in english.NUMBERS:
            numbers.add(Decimal(english.NUMBERS[found[0]]))
    return frozenset(numbers)
