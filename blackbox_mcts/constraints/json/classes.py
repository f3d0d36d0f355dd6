"""A user's type, as a schema, a check and a way to build the value."""

import dataclasses
import importlib.util
import json
import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from blackbox_mcts.constraints.json.guide import place_of
from blackbox_mcts.constraints.json.outline import Schema
from blackbox_mcts.constraints.json.quoting import QUOTED
from blackbox_mcts.errors import InputError, describe
from blackbox_mcts.text.partial_json import Key, Value
from blackbox_mcts.violation import Redraft, Replace, Violation

_OF_A_VALIDATOR = ("value_error", "assertion_error")  # Pydantic's names for what the user's own code raised.


class PydanticType:
    """Pydantic alone decides what is valid. It takes more than its schema says, such as what a validator cleans."""

    decides_alone = True

    def __init__(self, annotation: Any, context: Any) -> None:
        import pydantic  # It is optional.

        self._adapter: Any = pydantic.TypeAdapter(annotation)
        self._error, self._context = pydantic.ValidationError, context
        self.schema: Schema = self._adapter.json_schema()

    def build(self, text: str) -> Any:
        return self._adapter.validate_json(text, context=self._context)

    def violation(self, document: Value) -> Violation | None:
        try:
            self.build(json.dumps(document.data))
        except self._error as failure:
            return _first(failure.errors(include_url=False), document)
        except Exception:
            if document.end is not None:  # A validator need not expect half a document.
                raise
        return None


class _Place(NamedTuple):
    value: Value
    outer: Value | None
    union: Value | None  # The outermost value for which the error names one branch of several.


def _first(errors: Sequence[Mapping[str, Any]], document: Value) -> Violation | None:
    """Of a union's branches, the one that held longest is the one that the model meant."""
    by_branch: dict[Any, Violation] = {}
    unions: dict[Any, Value | None] = {}
    lacks_a_field = False
    for error in errors:
        is_missing = error["type"] == "missing"
        place, branch = _place_of(document, error["loc"][:-1] if is_missing else error["loc"])
        lacks_a_field |= is_missing and place.value.end is None
        if lacks_a_field and error["type"] in _OF_A_VALIDATOR:
            continue  # It may read the field that is still to come.
        if (place.union is None or place.union.end is not None) and (found := _violation_for(error, place)):
            by_branch[branch] = min(by_branch.get(branch, found), found, key=lambda violation: violation.start)
            unions[branch] = place.union
    latest = {unions[branch]: by_branch[branch] for branch in sorted(by_branch, key=lambda key: by_branch[key].start)}
    return min(latest.values(), key=lambda violation: violation.start, default=None)


def _violation_for(error: Mapping[str, Any], place: _Place) -> Violation | None:
    value, kind, reason = place.value, error["type"], f"{place_of(error['loc'])}: {error['msg'][:200]}"
    is_a_container = isinstance(value.data, dict | list)
    if kind == "extra_forbidden" and place.outer and (member := place.outer.member(error["loc"][-1])):
        return Violation(member.start, reason=reason)
    if kind == "too_long" and value.members:
        return Violation(value.members[-1].start, reason=reason)
    if value.end is None:
        return Violation(value.start, reason=reason) if kind.endswith("_type") else None
    if is_a_container and kind in ("missing", "too_short", "union_tag_not_found"):
        return Violation(value.end - 1, reason=reason)
    if kind in _OF_A_VALIDATOR or (is_a_container and not kind.endswith("_type")):
        return _rejected(value, reason)
    return Violation(value.start, reason=reason)


def _place_of(document: Value, path: Sequence[Key]) -> tuple[_Place, tuple[Key, ...]]:
    """With the path up to the name of the branch, which is any step that is no member."""
    place, branch = _Place(document, None, None), tuple[Key, ...]()
    for depth, key in enumerate(path, 1):
        if member := place.value.member(key):
            place = place._replace(value=member.value, outer=place.value)
        elif place.union is None:
            place, branch = place._replace(union=place.value), tuple(path[:depth])
    return place, branch


class Dataclass:
    decides_alone = False

    def __init__(self, model: type) -> None:
        self._decoder: Any = msgspec.json.Decoder(model)
        schema = msgspec.json.schema(model)
        self.schema: Schema = schema["$defs"][schema["$ref"].rpartition("/")[2]]
        self.schema = self.schema | {"$defs": schema["$defs"]}

    def build(self, text: str) -> Any:
        return self._decoder.decode(text)

    def violation(self, document: Value) -> Violation | None:
        try:
            if document.end is not None:
                self.build(json.dumps(document.data))
        except msgspec.ValidationError as error:
            steps = re.findall(r"\.(\w+)|\[(\d+)\]", str(error).partition("`$")[2])
            place, _ = _place_of(document, [name or int(index) for name, index in steps])
            return _rejected(place.value, str(error)[:200])
        return None


def as_a_type(annotation: Any, context: Any) -> PydanticType | Dataclass:
    name = getattr(annotation, "__name__", repr(annotation))
    is_a_dataclass = isinstance(annotation, type) and dataclasses.is_dataclass(annotation)
    needs_pydantic = context is not None or hasattr(annotation, "__pydantic_validator__") or not is_a_dataclass
    if needs_pydantic and not importlib.util.find_spec("pydantic"):
        raise InputError(f"only Pydantic can read {name}; install pydantic, or pass a dictionary or a dataclass.")
    try:
        typed = PydanticType(annotation, context) if needs_pydantic else Dataclass(annotation)
    except Exception as error:  # Each library raises its own kinds.
        raise InputError(f"{name} has no JSON schema ({describe(error)}); change that type.") from None
    _mark_quoted_fields(typed.schema, annotation)
    return typed


def _rejected(value: Value, reason: str) -> Violation:
    """A validator of a whole object or list does not say which of its values is wrong."""
    repair = Redraft() if isinstance(value.data, dict | list) else Replace()
    return Violation(value.start, end=value.end, reason=reason, repair=repair)


def _mark_quoted_fields(schema: Schema, annotation: Any) -> None:
    definitions = {schema.get("title"): schema} | schema.get("$defs", {})
    for dataclass in _dataclasses_in(annotation, set()):
        properties = definitions.get(dataclass.__name__, {}).get("properties", {})
        for field in dataclasses.fields(dataclass):
            if field.metadata.get(QUOTED) and field.name in properties:
                properties[field.name][QUOTED] = True


def _dataclasses_in(annotation: Any, found: set[Any]) -> set[Any]:
    inner = typing.get_args(annotation)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation) and annotation not in found:
        found.add(annotation)
        inner = tuple(typing.get_type_hints(annotation).values())
    for argument in inner:
        _dataclasses_in(argument, found)
    return found
