"""From a request's body to a search. A body chooses among what the flags allow, and can name nothing to load."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from blackbox_mcts import Ban, Choice, Forbid, InputError, Keywords, Regex, Scorer
from blackbox_mcts.constraints.data import parse_rules
from blackbox_mcts.constraints.json.schema import JsonSchema
from blackbox_mcts.generation import Options
from blackbox_mcts.job import Job, checked_prompt
from blackbox_mcts.method import Method
from blackbox_mcts.provider import Prompt
from blackbox_mcts.text.words import split_words

_LONGEST_SCHEMA = 20_000  # Characters.

_WORDS = {
    "type": ["string", "array"],
    "maxLength": 2000,
    "maxItems": 100,
    "items": {"type": "string", "maxLength": 200},
}
_PART = {"type": "object", "required": ["type", "text"], "properties": {"text": {"type": "string"}}}
_MESSAGE = {
    "type": "object",
    "required": ["role", "content"],
    "properties": {
        "role": {"enum": ["system", "developer", "user", "assistant"]},
        "content": {"type": ["string", "array"], "items": _PART},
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
_FIELDS: dict[str, dict[str, Any]] = {
    "prompt": {"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1, "maxItems": 1},
    "messages": {"type": "array", "minItems": 1, "maxItems": 1000, "items": _MESSAGE},
    **{name: {"type": "integer"} for name in ("max_tokens", "max_completion_tokens", "n", "seed")},
    **{name: {"type": "number"} for name in ("temperature", "top_p")},
    **dict.fromkeys(("stop", "keywords", "ban", "choices"), _WORDS),
    **{name: {"type": "string", "maxLength": 2000} for name in ("regex", "forbid", "label", "effort")},
    "rules": {"type": ["array", "object"]},
    "source": {"type": "string"},
    "stream": {"type": "boolean"},
    "stream_options": {"type": "object"},
    "response_format": _FORMAT,
}
_VALIDATORS = {name: jsonschema_rs.Draft202012Validator(schema, mask="it") for name, schema in _FIELDS.items()}
# Clients send these by habit. The first kind changes nothing that matters; the second does, unless it is off.
_IGNORED = {"model", "user", "metadata", "store", "service_tier", "frequency_penalty", "presence_penalty", "best_of"}
_UNSUPPORTED = {"logprobs", "top_logprobs", "logit_bias", "echo", "suffix", "tools", "functions"}


class FieldError(InputError):
    def __init__(self, field: str | None, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True, kw_only=True)
class Call:
    prompt: Prompt
    scorer: Scorer | None
    options: Options
    streams: bool
    streams_usage: bool


@dataclass(frozen=True, kw_only=True)
class CallReader:
    defaults: Options
    token_limit: int
    n_limit: int
    prompt_of: Callable[[Prompt], Prompt]
    scorer_of: Callable[[str | None, Sequence[Scorer], str | None], Scorer | None]  # A label, rules and a source.

    def read(self, data: bytes, *, chat: bool) -> Call:
        body = _checked_fields(data, "messages" if chat else "prompt")
        if "max_completion_tokens" in body:
            body["max_tokens"] = body["max_completion_tokens"]
        for name, limit in (("max_tokens", self.token_limit), ("n", self.n_limit)):
            if body.get(name, 0) > limit:
                raise FieldError(name, f"{name} is above this server's limit; pass {limit} or less.")
        own: Any = {name: body[name] for name in ("max_tokens", "n", "temperature", "top_p") if name in body}
        own |= {"seed": body["seed"] % 2**64} if "seed" in body else {}
        stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop", [])
        options = (
            self.defaults | own | Options(stop=[*self.defaults["stop"], *filter(None, stops)], method=self._tuned(body))
        )
        Job(**options)
        return Call(
            prompt=checked_prompt(self.prompt_of(_prompt(body))),
            scorer=self.scorer_of(body.get("label"), _constraints(body), body.get("source")),
            options=options,
            streams=body.get("stream", False),
            streams_usage=bool(body.get("stream_options", {}).get("include_usage")),
        )

    def _tuned(self, body: dict[str, Any]) -> Method:
        method: Any = self.defaults["method"]
        if "effort" in body and not hasattr(method, "effort"):
            raise FieldError("effort", f"this server's method, {method.name}, has no effort; leave it out.")
        tuned: Method = dataclasses.replace(method, effort=body["effort"]) if "effort" in body else method
        return tuned


def _checked_fields(data: bytes, required: str) -> dict[str, Any]:
    try:
        body = {name: value for name, value in json.loads(data).items() if value is not None}
        json.dumps(body, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
    except (ValueError, AttributeError, RecursionError):
        raise FieldError(None, "the body is no JSON object in UTF-8; send one.") from None
    for name, value in body.items():
        if name in _UNSUPPORTED and value:
            raise FieldError(name, f"{name} is not supported; leave it out.")
        if name in _VALIDATORS:
            if error := next(_VALIDATORS[name].iter_errors(value), None):
                place = name + "".join(f".{key}" if isinstance(key, str) else f"[{key}]" for key in error.instance_path)
                raise FieldError(name, f"{place} is not valid ({error.message}); change it.")
        elif name not in _IGNORED | _UNSUPPORTED:
            raise FieldError(name[:50], f"{name[:50]!r} is no field that a request may set; leave it out.")
    if {"prompt", "messages"} & body.keys() != {required}:
        raise FieldError(required, f"this route takes its text from {required} alone; pass that.")
    return body


def _prompt(body: dict[str, Any]) -> Prompt:
    def text(content: Any) -> str:
        return content if isinstance(content, str) else "".join(part["text"] for part in content)

    if "prompt" in body:
        return "".join(body["prompt"])
    return [
        {"role": each["role"].replace("developer", "system"), "content": text(each["content"])}
        for each in body["messages"]
    ]


def _constraints(body: dict[str, Any]) -> list[Scorer]:
    constraints: list[Scorer] = [
        kind(body[name]) for name, kind in (("regex", Regex), ("forbid", Forbid)) if body.get(name)
    ]
    for name, kind in (("keywords", Keywords), ("ban", Ban), ("choices", Choice)):
        if words := body.get(name):
            constraints.append(kind(split_words([words]) if isinstance(words, str) else words))
    if rules := body.get("rules"):
        if len(json.dumps(rules)) > _LONGEST_SCHEMA:
            raise FieldError("rules", f"the rules are too long; keep them to {_LONGEST_SCHEMA:,} characters.")
        constraints.append(parse_rules(rules))
    wanted = body.get("response_format", {"type": "text"})
    if wanted["type"] != "text":
        schema = wanted["json_schema"]["schema"] if wanted["type"] == "json_schema" else {"type": "object"}
        if len(json.dumps(schema)) > _LONGEST_SCHEMA:
            raise FieldError("response_format", f"the schema is too long; keep it to {_LONGEST_SCHEMA:,} characters.")
        constraints.append(JsonSchema(schema, source=body.get("source")))
    return constraints
