"""Turns a request to OpenAI's Responses API into the chat request that asks for the same."""

from typing import Any, Literal

from msgspec import Struct, field

from blackbox_mcts.serving.fields import FieldError, Json, shaped

_IGNORED = ("truncation", "max_tool_calls", "stream_options")
_REMEDIES = {
    "n": "use /v1/chat/completions for several texts",
    **dict.fromkeys(
        ("previous_response_id", "conversation", "prompt", "messages"), "send the whole conversation as input"
    ),
    "background": "leave it out",
}


class _Part(Struct):
    type: Literal["input_text", "output_text", "input_image"]
    text: str | None = None
    image_url: Any = None


class _Message(Struct, tag="message"):
    role: str
    content: str | list[_Part]


class _Call(Struct, tag="function_call"):
    call_id: str
    name: str
    arguments: Any


class _CallResult(Struct, tag="function_call_output"):
    call_id: str
    output: str | list[_Part]


class _Thoughts(Struct, tag="reasoning"):
    """They are left out."""


class _Tool(Struct):
    type: Literal["function"]
    name: Any


class _Insides(Struct):
    input: list[_Message | _Call | _CallResult | _Thoughts]
    tools: list[_Tool]


class _TextOptions(Struct):
    format: Json = {}
    verbosity: Any = None


class _Request(Struct):
    """The fields that a chat request spells in another way."""

    input: str | list[Json]
    instructions: str = ""
    tools: list[Json] = []
    tool_choice: str | Json | None = None
    text: _TextOptions = field(default_factory=_TextOptions)
    reasoning: Json = {}
    include: list[Any] = []
    max_output_tokens: int | None = None


def as_a_chat(fields: Json) -> Json:
    for name in _REMEDIES.keys() & {name for name, value in fields.items() if value}:
        raise FieldError(name, f"{name} is not supported on this route; {_REMEDIES[name]}.")
    if "input" not in fields:
        raise FieldError("input", "this route takes its text from input; pass that.")
    request = shaped(fields, _Request)
    items = [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input
    insides = shaped({"input": [{"type": "message"} | item for item in items], "tools": request.tools}, _Insides)
    system = [{"role": "system", "content": request.instructions}] if request.instructions else []
    wanted, choice = request.text.format, request.tool_choice
    schema = {"json_schema": wanted} if "schema" in wanted else {}
    translated = {
        "messages": [*system, *_messages(insides)],
        "tools": list(map(_as_a_chats, request.tools)) or None,
        "tool_choice": _as_a_chats(choice) if isinstance(choice, dict) else choice,
        "max_tokens": request.max_output_tokens,
        "reasoning_effort": request.reasoning.get("effort"),
        "verbosity": request.text.verbosity,
        "logprobs": "message.output_text.logprobs" in request.include or None,
        "response_format": {"type": wanted.get("type"), **schema} if wanted else None,
    }
    others = {*_Request.__struct_fields__, *_IGNORED, *_REMEDIES}
    same = {name: value for name, value in fields.items() if name not in others}
    return same | {name: value for name, value in translated.items() if value is not None}


def _as_a_chats(tool: Json) -> Json:
    """A tool, or the choice of one."""
    function = {name: value for name, value in tool.items() if name != "type" and value is not None}
    return {"type": "function", "function": function}


def _messages(insides: _Insides) -> list[Json]:
    messages: list[Json] = []
    for item in insides.input:
        match item:
            case _Call():
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                function = {"name": item.name, "arguments": item.arguments}
                call = {"id": item.call_id, "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
            case _CallResult():
                messages.append({"role": "tool", "content": _content(item.output), "tool_call_id": item.call_id})
            case _Message():
                messages.append({"role": item.role, "content": _content(item.content)})
    return messages


def _content(given: str | list[_Part]) -> str | list[Json]:
    def translated(part: _Part) -> Json:
        if part.type == "input_image":
            return {"type": "image_url", "image_url": {"url": part.image_url}}
        return {"type": "text", "text": part.text}

    return given if isinstance(given, str) else list(map(translated, given))
