"""The forms in which a JSON schema can reach a model, and which of them suit a given schema."""

import json
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Any

from blackbox_mcts.provider import Prompt
from blackbox_mcts.text.messages import with_a_note

# With one of these, OpenAI refuses strict mode, or closing the objects would change what the schema means.
_NOT_STRICT = {
    *("allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas", "dependencies"),
    *("patternProperties", "propertyNames", "unevaluatedProperties", "minProperties", "maxProperties"),
    *("prefixItems", "contains", "uniqueItems", "unevaluatedItems"),
}
_TYPING_KEYWORDS = {"type", "anyOf", "$ref", "enum", "const"}


class SchemaForm(IntEnum):
    """Best first."""

    STRICT = auto()  # OpenAI's strict mode, which enforces a subset of JSON Schema.
    AS_GIVEN = auto()  # A server's grammar enforces it. A hosted model is only shown it.
    JSON_MODE = auto()  # The server enforces some JSON object, and the prompt says which.
    WORDS = auto()  # Only the prompt has it.

    @property
    def needs_words(self) -> bool:
        return self in (SchemaForm.JSON_MODE, SchemaForm.WORDS)


def forms_that_suit(schema: str, forms: Iterable[SchemaForm]) -> list[SchemaForm]:
    parsed = json.loads(schema)
    unsuited = set()
    if not isinstance(parsed, dict) or parsed.get("type") != "object":
        unsuited = {SchemaForm.STRICT, SchemaForm.JSON_MODE}
    elif not _can_be_strict(parsed):
        unsuited = {SchemaForm.STRICT}
    return [form for form in forms if form not in unsuited]


def response_format(schema: str, form: SchemaForm) -> dict[str, Any]:
    if form is SchemaForm.JSON_MODE:
        return {"type": "json_object"}
    parsed = json.loads(schema)
    if form is SchemaForm.STRICT:
        _close(parsed)
        return {"type": "json_schema", "json_schema": {"name": "answer", "schema": parsed, "strict": True}}
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": parsed}}


def with_the_schema_in_words(prompt: Prompt, schema: str) -> Prompt:
    """JSON mode is refused unless the prompt has the word JSON."""
    readable = json.dumps(json.loads(schema), ensure_ascii=False)
    note = f"Reply with JSON and nothing else. It must fit this JSON Schema:\n{readable}"
    return f"{prompt}\n\n{note}" if isinstance(prompt, str) else with_a_note(prompt, note)


def _can_be_strict(schema: Any) -> bool:
    """Every key must be required already: to require an optional one would make the model invent a value."""
    if not isinstance(schema, dict) or schema.keys() & _NOT_STRICT or not schema.keys() & _TYPING_KEYWORDS:
        return False
    if _has_type(schema, "array") and "items" not in schema:
        return False
    if _has_type(schema, "object"):
        keys = set(schema.get("properties", ()))
        takes_other_keys = schema.get("additionalProperties", not keys) is not False
        has_keys_elsewhere = "anyOf" in schema or "$ref" in schema
        if takes_other_keys or has_keys_elsewhere or keys != set(schema.get("required", ())):
            return False
    return all(map(_can_be_strict, _parts(schema)))


def _close(schema: dict[str, Any]) -> None:
    """Forbid other keys, as strict mode demands. What fits the closed schema fits the open one."""
    if _has_type(schema, "object"):
        schema["additionalProperties"] = False
    for part in _parts(schema):
        _close(part)


def _has_type(schema: dict[str, Any], name: str) -> bool:
    types = schema.get("type")
    return name in types if isinstance(types, list) else types == name


def _parts(schema: dict[str, Any]) -> list[Any]:
    parts = [part for keyword in ("properties", "$defs", "definitions") for part in schema.get(keyword, {}).values()]
    parts += schema.get("anyOf", ())
    if "items" in schema:
        parts.append(schema["items"])
    return parts
