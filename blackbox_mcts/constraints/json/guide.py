"""Judges the key or value that is being written, and says what could come next."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import regex

from blackbox_mcts.constraints.json.outline import Outline, Schema, has_type
from blackbox_mcts.constraints.json.quoting import QUOTED, is_quoted, may_become_quoted
from blackbox_mcts.constraints.pattern import Regex
from blackbox_mcts.constraints.syntax import Syntax
from blackbox_mcts.errors import InputError
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.text.partial_json import Expect, Frame, Reading, start_of_the_rest, string_so_far
from blackbox_mcts.violation import Violation

_DATE = r"\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-6]\d(?:Z|z|(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d))"
# Each takes every valid value, so that a wrong one is caught where it goes wrong, and not at its closing quote.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[Tt]{_TIME}",
    "uuid": "-".join(f"[0-9a-fA-F]{{{digits}}}" for digits in (8, 4, 4, 4, 12)),
    "ipv4": r"\d{1,3}(?:\.\d{1,3}){3}",
    "uri": r"[a-zA-Z][a-zA-Z0-9+.-]*:[!-~]*",
}
_ANOTHER_DIALECT = regex.compile(r"\(\?[=!<]|\\[bBc]|\[\^?\]|\[[^\]]*\[|&&|--")
_KINDS = {'"': "string", "t": "boolean", "f": "boolean", "n": "null"}
_LITERALS = {"t": True, "f": False, "n": None}


class Guide:
    def __init__(self, outline: Outline, text: str, reading: Reading, source: str) -> None:
        self._outline, self._reading, self._source = outline, reading, source
        self._start = start_of_the_rest(text, reading)
        self._rest = text[self._start :]
        self._so_far = string_so_far(self._rest) if self._rest.startswith('"') and not reading.error else ""
        self._path = reading.frame.path if reading.frame else ()

    def violation(self) -> Violation | None:
        reading, frame, allows = self._reading, self._reading.frame, self._outline.allows
        if frame and reading.expect is Expect.KEY and (self._rest or reading.comma is not None):
            if not allows(self._path[:-1], functools.partial(self._takes_key, frame)):
                if reading.comma is not None and not allows(
                    self._path[:-1], lambda each: self._takes_key(frame, each, "")
                ):
                    return Violation(reading.comma, reason="the schema allows no further key")
                return Violation(self._start, reason=f"the schema has no key that starts with {self._so_far!r}")
        elif frame and reading.expect is Expect.COLON and not allows(self._path):
            return Violation(frame.key_start, reason=f"the schema does not allow the key {frame.key!r}")
        elif reading.expect is Expect.VALUE and reading.comma is not None and not allows(self._path):
            return Violation(reading.comma, reason="the schema allows no further item")
        elif reading.expect is Expect.VALUE and self._rest and not allows(self._path, self._takes_value):
            return Violation(self._start, reason=f"{place_of(self._path)} cannot start with {self._rest[:40]}")
        return None

    def stray_string(self) -> Violation | None:
        """An open one, where the schema has none."""
        is_open = self._reading.expect is Expect.VALUE and self._rest.startswith('"')
        if not is_open or self._outline.allows_a_string(self._path):
            return None
        return Violation(self._start, reason=f"{place_of(self._path)} is no string")

    def misquote(self) -> Violation | None:
        """The one early fault that holds whatever a user's validator cleans."""
        if self._reading.expect is not Expect.VALUE or may_become_quoted(self._so_far, self._source):
            return None
        schemas = self._outline.schemas_at(self._path)
        is_bound = any(schema.get(QUOTED) for schema in schemas)
        is_bound = is_bound and not self._outline.allows(self._path, lambda schema: not schema.get(QUOTED))
        return Violation(self._start, reason=f"{self._so_far[:60]!r} is not in the source") if is_bound else None

    def suggestions(self) -> Iterator[str]:
        """Not all are legal. A null goes first, since it claims nothing."""
        frame, expect = self._reading.frame, self._reading.expect
        if expect is Expect.COLON:
            yield ":"
        elif frame and expect is Expect.COMMA:
            yield from ("]}"[frame.is_object], ",")
        elif frame and expect is Expect.KEY:
            around = self._outline.schemas_at(self._path[:-1])
            names = [name for part in ("required", "properties") for each in around for name in each.get(part, ())]
            unused = (_written(name) + ":" for name in names if name not in frame.value.data)
            yield from self._completions(["}", *unused, '"'])
            yield '":'
        elif expect is Expect.VALUE:
            schemas = self._outline.schemas_at(self._path)
            listed = [value for each in schemas for value in self._listed(each) or ()]
            bounds = [each[name] for each in schemas for name in ("minimum", "maximum", "multipleOf") if name in each]
            # With several strings to choose from, the model should choose.
            opening = '"' if sum(isinstance(value, str) for value in listed) > 1 else ""
            yield from self._completions(
                ["null", opening, *map(_written, listed), "]", "{", "[", '"', *map(_written, bounds)]
            )
            yield from self._completions(["1", "0", "-1", "false", "true"])
            if self._rest.startswith('"'):
                steps = (step for each in schemas for shape in _shapes(each) for step in self._steps(shape))
                yield from (*(_written(step)[1:-1] for step in steps), '"', "x")
            elif self._rest and frame:
                yield from ("]}"[frame.is_object], ",", "0")

    def _completions(self, wholes: list[str]) -> Iterator[str]:
        return (whole[len(self._rest) :] for whole in wholes if whole.startswith(self._rest))

    def _steps(self, shape: Regex) -> list[str]:
        return list(shape.suggest(Candidate(self._so_far, chat=True, finished=False)))

    def _takes_key(self, frame: Frame, schema: Schema, start: str | None = None) -> bool:
        if schema.get("additionalProperties") is not False or "patternProperties" in schema:
            return has_type(schema, "object")
        unused = (name for name in schema.get("properties", ()) if name not in frame.value.data)
        return any(name.startswith(self._so_far if start is None else start) for name in unused)

    def _takes_value(self, schema: Schema) -> bool:
        mark, so_far, listed = self._rest[0], self._so_far, self._listed(schema)
        if not has_type(schema, _KINDS.get(mark, "number")):
            return False
        if mark in _LITERALS:
            return listed is None or any(value is _LITERALS[mark] for value in listed)
        if mark != '"':
            return listed is None or any(type(value) in (int, float) for value in listed)
        if listed is not None:
            return any(isinstance(value, str) and value.startswith(so_far) for value in listed)
        if len(so_far) > schema.get("maxLength", len(so_far)):
            return False
        if schema.get(QUOTED) is True and not may_become_quoted(so_far, self._source):
            return False
        is_plain = so_far.isascii() and so_far.isprintable()  # Dialects differ on the rest.
        return not is_plain or all(shape.may_start_with(so_far) for shape in _shapes(schema))

    def _listed(self, schema: Schema) -> list[Any] | None:
        listed = [schema["const"]] if "const" in schema and self._outline.draft > 4 else schema.get("enum")
        if listed is not None and schema.get(QUOTED) is True:
            return [value for value in listed if is_quoted(value, self._source)]
        return listed


def place_of(path: Any) -> str:
    return "".join(f"/{key}" for key in path) or "the value"


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shapes(schema: Schema) -> list[Regex]:
    patterns = _FORMATS.get(schema.get("format", "")), _anywhere(schema.get("pattern"))
    return [shape for pattern in patterns if pattern and (shape := _compiled(pattern))]


@functools.lru_cache(maxsize=256)
def _anywhere(pattern: str | None) -> str | None:
    """A schema's pattern may match any part of a string."""
    if pattern is None or _ANOTHER_DIALECT.search(pattern):
        return None
    try:
        is_anchored = Syntax(pattern).is_anchored
    except (regex.error, RecursionError):
        return None
    return f"{'.*' * (not is_anchored)}(?:{pattern}).*"


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> Regex | None:
    try:
        return Regex(pattern)
    except InputError:
        return None
