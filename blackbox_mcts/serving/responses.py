"""OpenAI's Responses API, for requests that want text. Nothing is stored."""

import itertools
import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict

import jsonschema_rs

from blackbox_mcts.result import Result
from blackbox_mcts.serving.fields import FieldError, Json, require_shape
from blackbox_mcts.serving.replies import our_fields, refusal_in, verdict_of

_PART = {
    "type": "object",
    "required": ["type"],
    "properties": {"type": {"enum": ["input_text", "output_text", "input_image"]}},
}
_ITEM = {
    "type": "object",
    "required": ["role", "content"],
    "properties": {"type": {"const": "message"}, "content": {"type": ["string", "array"], "items": _PART}},
}
_SHAPES: dict[str, Json] = {
    "input": {"type": ["string", "array"], "items": _ITEM},
    "instructions": {"type": "string"},
    "text": {"type": "object", "properties": {"format": {"type": "object"}}},
    "reasoning": {"type": "object"},
    "include": {"type": "array"},
}
_VALIDATORS = {name: jsonschema_rs.Draft202012Validator(shape, mask="it") for name, shape in _SHAPES.items()}
_IGNORED = ("truncation", "max_tool_calls", "stream_options")
_REMEDIES = {
    "tools": "use /v1/chat/completions for tools",
    "n": "use /v1/chat/completions for several texts",
    **dict.fromkeys(
        ("previous_response_id", "conversation", "prompt", "messages"), "send the whole conversation as input"
    ),
    "background": "leave it out",
}


def as_a_chat(body: Json) -> Json:
    """The body of the chat request that asks for the same."""
    for name in _REMEDIES.keys() & {name for name, value in body.items() if value}:
        raise FieldError(name, f"{name} is not supported on this route; {_REMEDIES[name]}.")
    if "input" not in body:
        raise FieldError("input", "this route takes its text from input; pass that.")
    for name in _VALIDATORS.keys() & body.keys():
        require_shape(name, body[name], _VALIDATORS[name])
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    wanted = body.get("text", {}).get("format")
    translated = {
        "messages": [*system, *map(_message, items)],
        "max_tokens": body.get("max_output_tokens"),
        "reasoning_effort": body.get("reasoning", {}).get("effort"),
        "verbosity": body.get("text", {}).get("verbosity"),
        "logprobs": "message.output_text.logprobs" in body.get("include", ()) or None,
        "response_format": wanted
        and {"type": wanted.get("type")} | ({"json_schema": wanted} if "schema" in wanted else {}),
    }
    same = {
        name: value
        for name, value in body.items()
        if name not in (*_SHAPES, *_IGNORED, *_REMEDIES, "max_output_tokens")
    }
    return same | {name: value for name, value in translated.items() if value is not None}


def _message(item: Json) -> Json:
    def part(given: Json) -> Json:
        is_image = given["type"] == "input_image"
        return (
            {"type": "image_url", "image_url": {"url": given.get("image_url")}}
            if is_image
            else {"type": "text", "text": given.get("text")}
        )

    content = item["content"]
    return {"role": item["role"], "content": content if isinstance(content, str) else list(map(part, content))}


class Responses:
    def __init__(self, model: str) -> None:
        self._head = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
        }
        self._head |= {"tools": [], "tool_choice": "none", "parallel_tool_calls": False, "store": False, "error": None}
        self._item = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
        self._place = {"item_id": self._item["id"], "output_index": 0, "content_index": 0}
        self._numbers = itertools.count()
        self._sent: str | None = None

    def whole(self, results: Sequence[Result]) -> Json:
        [result] = results
        cause = {"eos": None, "stop": None, "refusal": None, "content_filter": "content_filter"}.get(
            result.finish_reason, "max_output_tokens"
        )
        status, refusal, usage = "incomplete" if cause else "completed", refusal_in(result), result.usage
        content = [_text_part(result.text, result.logprobs)] if result.text or not refusal else []
        if refusal:
            content.append({"type": "refusal", "refusal": refusal})
        counts = {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.generated_tokens,
            "total_tokens": usage.prompt_tokens + usage.generated_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
        item = self._item | {"status": status, "content": content} | our_fields(result)
        ending = {"status": status, "incomplete_details": cause and {"reason": cause}, "usage": asdict(usage) | counts}
        return self._head | {"output": [item]} | ending | verdict_of(results)

    def more(self, committed: str) -> str:
        opening, delta = self._opening(), committed[len(self._sent or "") :]
        self._sent = committed
        return opening + (
            delta and self._event("response.output_text.delta", self._place | {"delta": delta, "logprobs": []})
        )

    def end(self, result: Result) -> str:
        whole, text, logprobs = self.whole([result]), result.text, result.logprobs or []
        events = [
            self.more(text),
            self._event("response.output_text.done", self._place | {"text": text, "logprobs": logprobs}),
            self._event("response.content_part.done", self._place | {"part": _text_part(text, logprobs)}),
        ]
        if refusal := refusal_in(result):
            place, part = self._place | {"content_index": 1}, {"type": "refusal", "refusal": refusal}
            events += [
                self._event("response.content_part.added", place | {"part": part | {"refusal": ""}}),
                self._event("response.refusal.done", place | {"refusal": refusal}),
                self._event("response.content_part.done", place | {"part": part}),
            ]
        events.append(self._event("response.output_item.done", {"output_index": 0, "item": whole["output"][0]}))
        return "".join(events) + self._event(f"response.{whole['status']}", {"response": whole})

    def failure(self, error: Json) -> str:
        return self._event("error", error | {name: error["error"][name] for name in ("message", "code", "param")})

    def _opening(self) -> str:
        if self._sent is not None:
            return ""
        begun = {"status": "in_progress"}
        return (
            self._event("response.created", {"response": self._head | begun | {"output": []}})
            + self._event("response.in_progress", {"response": self._head | begun | {"output": []}})
            + self._event(
                "response.output_item.added", {"output_index": 0, "item": self._item | begun | {"content": []}}
            )
            + self._event("response.content_part.added", self._place | {"part": _text_part("")})
        )

    def _event(self, kind: str, fields: Json) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': next(self._numbers)} | fields)}\n\n"


def _text_part(text: str, logprobs: list[Json] | None = None) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs or []}
