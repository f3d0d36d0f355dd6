"""The fields that a request may set, and their shapes. None of them names code, a file or a model to load."""

import json
from typing import Any

import jsonschema_rs

from blackbox_mcts import InputError

Json = dict[str, Any]

MOST_PROMPTS = 20  # In one call, as LangChain batches them.

_WORDS = {
    "type": ["string", "array"],
    "maxLength": 2000,
    "maxItems": 100,
    "items": {"type": "string", "maxLength": 200},
}
_PART = {
    "type": "object",
    "required": ["type"],
    "properties": {"type": {"type": "string"}, "text": {"type": "string"}},
    "if": {"properties": {"type": {"const": "text"}}},
    "then": {"required": ["text"]},
}
_MESSAGE = {
    "type": "object",
    "required": ["role"],
    "properties": {
        "role": {"enum": ["system", "developer", "user", "assistant", "tool"]},
        "content": {"type": ["string", "array", "null"], "items": _PART},
        "tool_calls": {"type": ["array", "null"], "items": {"type": "object"}},
    },
}
_FORMAT = {
    "type": "object",
    "required": ["type"],
    "properties": {
        "type": {"enum": ["text", "json_object", "json_schema"]},
        "json_schema": {"type": "object", "required": ["schema"], "properties": {"schema": {"type": "object"}}},
    },
    "if": {"properties": {"type": {"const": "json_schema"}}},
    "then": {"required": ["json_schema"]},
}
# A host's own tools, such as a search of the web, would run on the operator's account.
_TOOL = {"type": "object", "required": ["type", "function"], "properties": {"type": {"const": "function"}}}
_SWITCH = {"type": "boolean"}

PASSED_ON: dict[str, Json] = {
    "tools": {"type": "array", "maxItems": 512, "items": _TOOL},
    "tool_choice": {"type": ["string", "object"]},
    "parallel_tool_calls": _SWITCH,
    **{
        name: {"type": "string", "maxLength": 200}
        for name in ("reasoning_effort", "verbosity", "prompt_cache_key", "safety_identifier")
    },
    **{
        name: {"type": "number", "minimum": -2, "maximum": 2}
        for name in ("frequency_penalty", "presence_penalty", "repetition_penalty", "min_p")
    },
    "top_k": {"type": "integer"},
    "logit_bias": {"type": "object", "maxProperties": 1024, "additionalProperties": {"type": "number"}},
    "chat_template_kwargs": {
        "type": "object",
        "propertyNames": {"enum": ["enable_thinking", "thinking"]},
        "additionalProperties": _SWITCH,
    },
}
_OURS: dict[str, Json] = {
    "prompt": {"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1, "maxItems": MOST_PROMPTS},
    "messages": {"type": "array", "minItems": 1, "maxItems": 10_000, "items": _MESSAGE},
    **{name: {"type": "integer"} for name in ("max_tokens", "max_completion_tokens", "n", "seed", "top_logprobs")},
    **{name: {"type": "number"} for name in ("temperature", "top_p", "min_confidence")},
    **dict.fromkeys(("stop", "keywords", "ban", "choices"), _WORDS),
    **{
        name: {"type": "string", "maxLength": 2000}
        for name in ("regex", "forbid", "label", "effort", "method", "answer", "on_fail")
    },
    "private": {"anyOf": [_SWITCH, _WORDS]},
    "modalities": {"type": "array", "items": {"const": "text"}},
    "logprobs": {"type": ["boolean", "integer"]},
    "rules": {"type": ["array", "object"]},
    "source": {"type": "string"},
    "grounded_arguments": _SWITCH,
    "stream": _SWITCH,
    "stream_options": {"type": "object"},
    "response_format": _FORMAT,
}
_VALIDATORS = {name: jsonschema_rs.Draft202012Validator(each, mask="it") for name, each in (_OURS | PASSED_ON).items()}
# Clients send these by habit. The first kind changes nothing that matters; the second does, unless it is off.
_IGNORED = {"model", "user", "metadata", "store", "service_tier", "best_of", "prediction"}
_IGNORED |= {"prompt_cache_retention", "prompt_cache_options"}
_UNSUPPORTED = {"echo", "suffix", "functions", "function_call", "audio", "web_search_options"}


class FieldError(InputError):
    def __init__(self, field: str | None, message: str) -> None:
        super().__init__(message)
        self.field = field


def parsed(data: bytes) -> Json:
    """Without its null fields."""
    try:
        body = {name: value for name, value in json.loads(data).items() if value is not None}
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()  # Refuses half a surrogate pair.
    except (ValueError, AttributeError, RecursionError):
        raise FieldError(None, "the body is no JSON object in UTF-8; send one.") from None
    return body


def require_known(body: Json, text_field: str) -> None:
    for name, value in body.items():
        if name in _UNSUPPORTED and value:
            raise FieldError(name, f"{name} is not supported; leave it out.")
        if name in _VALIDATORS:
            require_shape(name, value, _VALIDATORS[name])
        elif name not in _IGNORED | _UNSUPPORTED:
            raise FieldError(name[:50], f"{name[:50]!r} is no field that a request may set; leave it out.")
    if {"prompt", "messages"} & body.keys() != {text_field}:
        raise FieldError(text_field, f"this route takes its text from {text_field} alone; pass that.")


def require_shape(name: str, value: Any, validator: jsonschema_rs.Draft202012Validator) -> None:
    try:
        error = next(validator.iter_errors(value), None)
    except ValueError:
        raise FieldError(name, f"{name} is nested too deeply; flatten it.") from None
    if error:
        place = name + "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in error.instance_path)
        raise FieldError(name, f"{place:.100} is not valid ({error.message:.200}); change it.")
