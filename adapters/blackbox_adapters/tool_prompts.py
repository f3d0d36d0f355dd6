"""Shows a model its tools in the form that it was trained on, for providers that apply the chat template themselves."""

import json
import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from itertools import groupby
from typing import Any

from blackbox_mcts.text.calls import TAG, written_as_a_list
from blackbox_mcts.text.messages import Message, begun_reply, text_of

TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")

# What a chat template makes of these shows its format.
PROBE_MESSAGES: list[Message] = [{"role": "user", "content": "Hi"}]
PROBE_TOOLS = [
    {
        "type": "function",
        "function": {"name": "probe", "description": "A tool.", "parameters": {"type": "object", "properties": {}}},
    }
]

_ASKS_FOR_HERMES = re.compile(rf'{TAG}\s*\{{\s*"(?:name|arguments)"')
_IS_SMOLLM2 = "named SmolLM, trained by Hugging Face"

# From the model card of HuggingFaceTB/SmolLM2-1.7B-Instruct (Apache-2.0). The model was trained on these very words.
_BEFORE_THE_TOOLS = (
    "You are an expert in composing functions. You are given a question and a set of possible functions. \n"
    "Based on the question, you will need to make one or more function/tool calls to achieve the purpose. \n"
    "If none of the functions can be used, point it out and refuse to answer. \n"
    "If the given question lacks the parameters required by the function, also point it out.\n\n"
    "You have access to the following tools:\n"
)
_AFTER_THE_TOOLS = (
    "\n\nThe output MUST strictly adhere to the following format, and NO other text MUST be included.\n"
    "The example format is as follows. Please make sure the parameter type is correct. "
    "If no function call is needed, please make the tool calls an empty list '[]'.\n"
    "<tool_call>[\n"
    '{"name": "func_name1", "arguments": {"argument1": "value1", "argument2": "value2"}},\n'
    "... (more tool calls as required)\n"
    "]</tool_call>"
)


class CallFormat(Enum):
    HERMES = auto()  # Qwen's and SmolLM3's too. The chat template shows the tools.
    SMOLLM2 = auto()  # Its template ignores tools, so a system message shows them.
    EXPLAINED = auto()  # The same message, for a model of any other format, where no server can read that.

    @classmethod
    def of(cls, probed: str) -> "CallFormat | None":
        """From the prompt that a template makes of the probe. None if the model has another format."""
        if _ASKS_FOR_HERMES.search(probed):
            return cls.HERMES
        return cls.SMOLLM2 if _IS_SMOLLM2 in probed else None

    def opening(self, fields: Mapping[str, Any]) -> str:
        """What the reply is begun with, where `tool_choice` demands a call."""
        choice = fields.get("tool_choice")
        start = f'{TAG}\n{{"name":' if self is CallFormat.HERMES else f'{TAG}[{{"name":'
        if isinstance(choice, Mapping) and (name := choice.get("function", choice).get("name")):
            return f'{start} {json.dumps(name)}, "arguments":'
        return start if choice in ("required", "any") else ""

    def prompt(self, messages: Sequence[Message], fields: Mapping[str, Any]) -> tuple[list[Message], dict[str, Any]]:
        """The messages for the chat template, and its further arguments."""
        tools = [] if fields.get("tool_choice") == "none" else fields["tools"]
        if self is CallFormat.SMOLLM2 and _has_a_result(messages[-1]) and not self.opening(fields):
            return _with_results_as_notes(messages), {}
        turns = list(messages) if self is CallFormat.HERMES else _in_words(messages, tools)
        if opening := self.opening(fields):
            begun = "" if begun_reply(turns) is None else text_of(turns.pop())
            turns.append({"role": "assistant", "content": begun + opening})
        return turns, {"tools": tools} if tools and self is CallFormat.HERMES else {}


def plain_call(call: Mapping[str, Any]) -> dict[str, Any]:
    """Its name, and its arguments as an object if they are JSON."""
    function = call.get("function") or {}
    try:
        arguments = json.loads(function.get("arguments") or "{}")
    except (ValueError, TypeError, RecursionError):
        arguments = function.get("arguments")
    return {"name": function.get("name"), "arguments": arguments}


def _has_a_result(message: Message) -> bool:
    """An error is none, since it asks for a better call."""
    return message["role"] == "tool" and not text_of(message).startswith("Error")


def _in_words(messages: Sequence[Message], tools: Sequence[Any]) -> list[Message]:
    shown = f"{_BEFORE_THE_TOOLS}<tools>{json.dumps(tools, ensure_ascii=False)}</tools>{_AFTER_THE_TOOLS}"
    turns = [("system", shown)] if tools else []
    for message in messages:
        role, text = message["role"], text_of(message)
        if calls := message.get("tool_calls"):
            text += written_as_a_list(list(map(plain_call, calls)))
        turns.append(("user", f"The tool returned: {text}") if role == "tool" else (role, text))
    return _alternating(turns)


def _with_results_as_notes(messages: Sequence[Message]) -> list[Message]:
    """SmolLM2 was not trained on results. As long as it sees its tools or a call, it only makes that call again."""
    calls = {call.get("id"): plain_call(call) for message in messages for call in message.get("tool_calls") or ()}
    turns = []
    for message in messages:
        if message["role"] == "tool":
            call = calls.get(message.get("tool_call_id"))
            made = f" {call['name']}({json.dumps(call['arguments'], ensure_ascii=False)})" if call else ""
            turns.append(("user", f"The tool{made} returned: {text_of(message)}"))
        elif not message.get("tool_calls"):
            turns.append((message["role"], text_of(message)))
    return _alternating(turns)


def _alternating(turns: Sequence[tuple[str, str]]) -> list[Message]:
    """Many templates refuse two turns of one role in a row."""
    runs = groupby(turns, key=lambda turn: turn[0])
    return [{"role": role, "content": "\n\n".join(text for _, text in run)} for role, run in runs]
