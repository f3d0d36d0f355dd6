"""Reads JSON that is still being written, and goes on from where it was when more comes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import regex

MAX_DEPTH = 100

Key = str | int

_SPACE = regex.compile(r"[ \t\r]*(?:\n[ \t\r]*){0,4}")  # More blank lines than this are a model lost in them.
_STRING = regex.compile(r'"(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"')
_WORD = regex.compile(r"[-+.\w]+", regex.ASCII)
_SCALAR = regex.compile(r"-?(?:0|[1-9][0-9]{0,999})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false|null")
_WHOLE_CHARACTERS = regex.compile(r'"(?:[^\\]++|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+')


class Expect(Enum):
    VALUE = auto()
    KEY = auto()
    COLON = auto()
    COMMA = auto()  # Or the closing bracket.
    NOTHING = auto()


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    data: Any
    start: int
    end: int | None  # None while it is open.
    members: tuple[Member, ...] = ()

    def member(self, key: Key) -> Member | None:
        return next((each for each in self.members if each.key == key), None)

    def leaves(self, pointer: str = "") -> Iterator[tuple[str, Value]]:
        """Each value that holds no other, with its JSON pointer."""
        if not self.members:
            yield pointer, self
        for each in self.members:
            yield from each.value.leaves(f"{pointer}/{str(each.key).replace('~', '~0').replace('/', '~1')}")


@dataclass(frozen=True, slots=True)
class Member:
    key: Key
    start: int  # Of its key, if it has one.
    value: Value


@dataclass(frozen=True, eq=False, slots=True)
class Frame:
    """An open object or array. `key` is that of the member being written."""

    outer: Frame | None
    value: Value
    key: Key = 0
    key_start: int = 0

    @property
    def is_object(self) -> bool:
        return isinstance(self.value.data, dict)

    @property
    def path(self) -> tuple[Key, ...]:
        """To the member being written."""
        return (*(self.outer.path if self.outer else ()), self.key)

    def holding(self, value: Value) -> Value:
        own = self.value
        data = own.data | {self.key: value.data} if self.is_object else [*own.data, value.data]
        member = Member(self.key, self.key_start if self.is_object else value.start, value)
        return Value(data, own.start, None, (*own.members, member))

    def document(self) -> Value:
        """All that is written, as if every bracket closed now."""
        outer, value = self.outer, self.value
        while outer:
            value = outer.holding(value)
            outer = outer.outer
        return value


@dataclass(frozen=True, slots=True)
class Reading:
    at: int = 0  # What follows is an unfinished key or value, or white space, or else wrong.
    expect: Expect = Expect.VALUE
    frame: Frame | None = None
    whole: Value | None = None
    comma: int | None = None  # Where the last thing read stands, if that was a comma.
    error: tuple[int, str] | None = None

    def document(self) -> Value | None:
        """All that has been read, whole or not."""
        return self.whole or (self.frame.document() if self.frame else None)


def read(text: str, reading: Reading, *, finished: bool) -> Reading:
    """`reading` is that of a start of `text`."""
    while not reading.error:
        at = start_of_the_rest(text, reading)
        if at == len(text) or (further := _next(text, at, reading, finished)) is None:
            break
        reading = further
    return reading


def start_of_the_rest(text: str, reading: Reading) -> int:
    space = _SPACE.match(text, reading.at)
    return space.end() if space else reading.at


def string_so_far(rest: str) -> str:
    """The characters of an unfinished string, less an unfinished escape."""
    whole = _WHOLE_CHARACTERS.match(rest)
    return str(json.loads(whole[0] + '"')) if whole else ""


def _next(text: str, at: int, reading: Reading, finished: bool) -> Reading | None:
    mark, frame, expect = text[at], reading.frame, reading.expect
    if frame and mark == "]}"[frame.is_object]:
        is_empty = not frame.value.members and expect is (Expect.KEY if frame.is_object else Expect.VALUE)
        if is_empty or expect is Expect.COMMA:
            return _after(replace(frame.value, end=at + 1), frame.outer)
    if frame and expect is Expect.COMMA and mark == ",":
        following = replace(frame, key=len(frame.value.members))
        return Reading(at + 1, Expect.KEY if frame.is_object else Expect.VALUE, following, comma=at)
    if expect is Expect.COLON and mark == ":":
        return Reading(at + 1, Expect.VALUE, frame)
    if expect is Expect.VALUE and mark in "{[" and (not frame or len(frame.path) < MAX_DEPTH):
        inner = Frame(frame, Value({} if mark == "{" else [], at, None))
        return Reading(at + 1, Expect.KEY if mark == "{" else Expect.VALUE, inner)
    if expect is Expect.VALUE or (expect is Expect.KEY and mark == '"'):
        return _scalar(text, at, reading, finished)
    return replace(reading, error=(at, f"{text[at : at + 20]!r} cannot stand there in JSON"))


def _scalar(text: str, at: int, reading: Reading, finished: bool) -> Reading | None:
    if text[at] == '"':
        match = _STRING.match(text, at, partial=True)
        if match is None:
            wrong = next(end for end in range(len(text), at, -1) if _STRING.match(text, at, end, partial=True))
            return replace(reading, error=(wrong, f"{text[wrong]!r} cannot stand there in a JSON string"))
    else:
        end = word.end() if (word := _WORD.match(text, at)) else at
        match = _SCALAR.fullmatch(text, at, end, partial=end == len(text))
        if match and end == len(text) and not finished and match[0] not in ("true", "false", "null"):
            return None
    if match and match.partial:
        return None
    data: Any = json.loads(match[0]) if match else math.inf
    if data in (math.inf, -math.inf) or (isinstance(data, str) and regex.search(r"\p{Cs}", data)):
        return replace(reading, error=(at, f"{text[at : at + 20]!r} is no JSON value"))
    assert match
    if reading.frame and reading.expect is Expect.KEY:
        if data in reading.frame.value.data:
            return replace(reading, error=(at, f"the key {data!r} is there twice"))
        return Reading(match.end(), Expect.COLON, replace(reading.frame, key=data, key_start=at))
    return _after(Value(data, at, match.end()), reading.frame)


def _after(value: Value, frame: Frame | None) -> Reading:
    assert value.end is not None
    if frame is None:
        return Reading(value.end, Expect.NOTHING, whole=value)
    return Reading(value.end, Expect.COMMA, replace(frame, value=frame.holding(value)))
