"""Reads a request's JSON into structs. An error names the field at fault."""

import json
import re
from typing import Any, TypeVar

import msgspec

from blackbox_mcts import InputError

T = TypeVar("T")
Json = dict[str, Any]

_MOST_LEVELS = 250  # Of nesting. Code that reads a value recurses.


class FieldError(InputError):
    def __init__(self, field: str | None, message: str) -> None:
        super().__init__(message)
        self.field = field


def parsed(data: bytes) -> Json:
    """Without its null fields."""
    try:
        fields = {name: value for name, value in json.loads(data).items() if value is not None}
        json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()  # Refuses half a surrogate pair.
    except (ValueError, AttributeError, RecursionError):
        raise FieldError(None, "the body is no JSON object in UTF-8; send one.") from None
    for name in (name[:50] for name, value in fields.items() if _is_too_deep(value)):
        raise FieldError(name, f"{name} is nested too deeply; flatten it.")
    return fields


def shaped(fields: Json, kind: type[T]) -> T:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).removesuffix("`").rpartition("`$.")
        cause = re.sub(r" - at (`key` in )?$", "", cause)
        raise FieldError(re.split(r"\W", place)[0], f"{place:.100} is not valid ({cause:.200}); change it.") from None


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(_MOST_LEVELS):
        parents = (each for each in level if isinstance(each, dict | list))
        if not (level := [child for each in parents for child in (each.values() if isinstance(each, dict) else each)]):
            return False
    return True
