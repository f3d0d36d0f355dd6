"""Tells a value that is not allowed from a fault of form, and finds other ways to write the same value."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import regex

from blackbox_mcts.constraints.json.outline import Outline, Schema, has_type
from blackbox_mcts.constraints.json.quoting import QUOTED
from blackbox_mcts.text.facts import has_a_digit
from blackbox_mcts.text.partial_json import Expect, Key, Reading, Value, start_of_the_rest
from blackbox_mcts.text.words import fold
from blackbox_mcts.violation import Replace, Violation

_KINDS = {str: "string", int: "number", float: "number", bool: "boolean"}
_SYNONYMS: dict[str, Any] = {"yes": True, "true": True, "no": False, "false": False}
_SYNONYMS |= dict.fromkeys(("", "null", "none", "n/a", "unknown", "notstated", "notspecified"))
_JOINT = regex.compile(r"(?<=\p{L})[ _-]+(?=\w)|(?<=\w)[ _-]+(?=\p{L})")  # Between digits it would change the value.


def as_a_wrong_value(found: Violation, text: str, reading: Reading, outline: Outline) -> Violation:
    """`found` with a `Replace` as its repair, if it is about a string, a number or a boolean where one belongs."""
    document = reading.document()
    path, value = _value_at(document, found.start) if document else ((), None)
    if value is None:
        is_open = reading.expect is Expect.VALUE and found.start == start_of_the_rest(text, reading) < len(text)
        if reading.error or not is_open:
            return found
        path = reading.frame.path if reading.frame else ()
    elif isinstance(value.data, dict | list):
        return found
    if not outline.allows(path, lambda schema: any(has_type(schema, kind) for kind in _KINDS.values())):
        return found
    repair = Replace(
        empty="null" if any(map(_names_null, outline.schemas_at(path))) else None,
        is_mistaken=any(schema.get(QUOTED) is True for schema in outline.schemas_at(path)),
        is_of_another_type=text[found.start] == '"' and not outline.allows_a_string(path),
    )
    if value is None:
        return replace(found, repair=repair)
    # A user's validator rejects the value itself, and another spelling would only slip past it.
    forms = () if found.repair else _other_forms(value.data, outline, path)
    same = dict.fromkeys(json.dumps(form, ensure_ascii=False) for form in forms)
    return replace(found, end=value.end, repair=replace(repair, same=tuple(same)))


def _names_null(schema: Schema) -> bool:
    """A schema that names no type takes null too, but whoever wrote it does not expect one."""
    return ("type" in schema and has_type(schema, "null")) or None in schema.get("enum", ())


def _value_at(value: Value, start: int, path: tuple[Key, ...] = ()) -> tuple[tuple[Key, ...], Value | None]:
    if value.start == start:
        return path, value
    inner = next((member for member in reversed(value.members) if member.value.start <= start), None)
    return _value_at(inner.value, start, (*path, inner.key)) if inner else (path, None)


def _other_forms(data: Any, outline: Outline, path: tuple[Key, ...]) -> Iterator[Any]:
    """Not all are allowed."""
    meaning = _meaning(data)
    for schema in outline.schemas_at(path):
        listed = [schema["const"]] if "const" in schema else schema.get("enum", ())
        yield from (option for option in listed if _is_the_same(_meaning(option), meaning))
    if meaning is None:
        yield None
    elif not outline.allows(path, lambda schema: has_type(schema, _KINDS[type(data)])):
        yield meaning if isinstance(data, str) else json.dumps(data)
    elif isinstance(data, str):
        yield data.strip()
        if has_a_digit(data):  # An id.
            yield from (data.upper(), data.lower())


def _meaning(data: Any) -> Any:
    if not isinstance(data, str):
        return data
    with contextlib.suppress(ValueError, RecursionError):
        if type(number := json.loads(data, parse_constant=str)) in (int, float):
            return number
    plain = _JOINT.sub("", fold(data).strip())
    return _SYNONYMS.get(plain, plain)


def _is_the_same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)
