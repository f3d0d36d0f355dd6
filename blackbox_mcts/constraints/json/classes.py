"""A Pydantic model or a dataclass, as a schema, a further check and a way to build the value."""

import dataclasses
import json
import re
import typing
from typing import Any

import msgspec

from blackbox_mcts.constraints.json.guide import place_of
from blackbox_mcts.constraints.json.outline import Schema
from blackbox_mcts.constraints.json.quoting import QUOTED
from blackbox_mcts.errors import InputError, describe
from blackbox_mcts.text.partial_json import Value
from blackbox_mcts.violation import Redraft, Replace, Violation


class PydanticClass:
    def __init__(self, model: type) -> None:
        import pydantic  # It is optional, and whoever has such a class has it.

        self._adapter: Any = pydantic.TypeAdapter(model)
        self._error = pydantic.ValidationError
        self.schema: Schema = self._adapter.json_schema()

    def build(self, text: str) -> Any:
        return self._adapter.validate_json(text)

    def violation(self, document: Value) -> Violation | None:
        try:
            self.build(json.dumps(document.data))
        except self._error as failure:
            for error in failure.errors(include_url=False):
                if error["type"] == "missing" and document.end is None:
                    break  # A later field's validator may read the missing one.
                if value := _closed_value_at(document, error["loc"]):
                    return _rejected(value, f"{place_of(error['loc'])}: {error['msg'][:200]}")
        except Exception:
            if document.end is not None:  # A validator need not expect half a document.
                raise
        return None


class Dataclass:
    def __init__(self, model: type) -> None:
        self._decoder: Any = msgspec.json.Decoder(model)
        self._error = msgspec.ValidationError
        self.schema: Schema = msgspec.json.schema(model)
        definitions = self.schema["$defs"]
        for each in _dataclasses_in(model, set()):
            for field in dataclasses.fields(each):
                if field.metadata.get(QUOTED) and each.__name__ in definitions:
                    definitions[each.__name__]["properties"][field.name][QUOTED] = True
        self.schema = definitions[self.schema["$ref"].rpartition("/")[2]] | {"$defs": definitions}

    def build(self, text: str) -> Any:
        return self._decoder.decode(text)

    def violation(self, document: Value) -> Violation | None:
        try:
            if document.end is not None:
                self.build(json.dumps(document.data))
        except self._error as error:
            path = [
                name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", str(error).partition("`$")[2])
            ]
            return _rejected(_closed_value_at(document, path) or document, str(error)[:200])
        return None


def as_class(model: type) -> PydanticClass | Dataclass:
    is_pydantic = hasattr(model, "__pydantic_validator__")
    if not is_pydantic and not dataclasses.is_dataclass(model):
        raise InputError(f"{model.__name__} gives no schema; pass a dictionary, a Pydantic model or a dataclass.")
    try:
        return PydanticClass(model) if is_pydantic else Dataclass(model)
    except Exception as error:  # Each library raises its own kinds.
        raise InputError(
            f"{model.__name__} has no JSON schema ({describe(error)}); change that field's type."
        ) from None


def _rejected(value: Value, reason: str) -> Violation:
    """A validator of a whole object or list does not say which of its values is wrong."""
    repair = Redraft() if isinstance(value.data, dict | list) else Replace()
    return Violation(value.start, end=value.end, reason=reason, repair=repair)


def _closed_value_at(document: Value, path: Any) -> Value | None:
    """A step that is no member names a branch of a union, and another branch may yet fit an open value."""
    value = document
    for key in path:
        if member := value.member(key):
            value = member.value
        elif value.end is None:
            return None
    return value if value.end is not None else None


def _dataclasses_in(annotation: Any, found: set[Any]) -> set[Any]:
    inner = typing.get_args(annotation)
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation) and annotation not in found:
        found.add(annotation)
        inner = tuple(typing.get_type_hints(annotation).values())
    for each in inner:
        _dataclasses_in(each, found)
    return found
