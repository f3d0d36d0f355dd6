"""Turns a request to OpenAI's Responses API into the chat request that asks for the same."""

import jsonschema_rs

from blackbox_mcts.serving.fields import FieldError, Json, require_shape

_PART = {
    "type": "object",
    "required": ["type"],
    "properties": {"type": {"enum": ["input_text", "output_text", "input_image"]}},
}
_MESSAGE = {
    "required": ["role", "content"],
    "properties": {"type": {"const": "message"}, "content": {"type": ["string", "array"], "items": _PART}},
}
_OTHER_ITEMS = {
    "function_call": {"required": ["call_id", "name", "arguments"]},
    "function_call_output": {
        "required": ["call_id", "output"],
        "properties": {"output": {"type": ["string", "array"], "items": _PART}},
    },
    "reasoning": {},  # It is left out.
}
_ITEM: Json = _MESSAGE
for _kind, _shape in _OTHER_ITEMS.items():
    _ITEM = {"if": {"required": ["type"], "properties": {"type": {"const": _kind}}}, "then": _shape, "else": _ITEM}
_TOOL = {"type": "object", "required": ["type", "name"], "properties": {"type": {"const": "function"}}}
_SHAPES: dict[str, Json] = {
    "input": {"type": ["string", "array"], "items": _ITEM | {"type": "object"}},
    "tools": {"type": "array", "items": _TOOL},
    "instructions": {"type": "string"},
    "text": {"type": "object", "properties": {"format": {"type": "object"}}},
    "reasoning": {"type": "object"},
    "include": {"type": "array"},
}
_VALIDATORS = {name: jsonschema_rs.Draft202012Validator(shape, mask="it") for name, shape in _SHAPES.items()}
_IGNORED = ("truncation", "max_tool_calls", "stream_options")
_REMEDIES = {
    "n": "use /v1/chat/completions for several texts",
    **dict.fromkeys(
        ("previous_response_id", "conversation", "prompt", "messages"), "send the whole conversation as input"
    ),
    "background": "leave it out",
}


def as_a_chat(body: Json) -> Json:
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
        "messages": [*system, *_messages(items)],
        "tools": list(map(_as_a_chats, body.get("tools", ()))) or None,
        "tool_choice": _as_a_chats(choice) if isinstance(choice := body.get("tool_choice"), dict) else choice,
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


def _as_a_chats(tool: Json) -> Json:
    """A tool, or the choice of one."""
    function = {name: value for name, value in tool.items() if name != "type" and value is not None}
    return {"type": "function", "function": function}


def _messages(items: list[Json]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        match item.get("type"):
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                function = {"name": item["name"], "arguments": item["arguments"]}
                call = {"id": item["call_id"], "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                result = _message({"role": "tool", "content": item["output"]})
                messages.append(result | {"tool_call_id": item["call_id"]})
            case "message" | None:
                messages.append(_message(item))
    return messages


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
