"""From a chat reply's fields to the text as the model wrote it, and why it ended."""

import json
import operator
import secrets
from dataclasses import replace
from itertools import takewhile
from typing import Any

from blackbox_adapters.remote.faults import NotContinuedError
from blackbox_adapters.remote.stream import Delta
from blackbox_mcts import Ending
from blackbox_mcts.text.opening import END_OF_THINKING, THINK

_TELLING = 8  # Characters. A continuation may start with fewer of the reply's first ones by chance.
_CONCLUSIVE = 24


class ChatReader:
    """For one choice, whole or in a stream's deltas."""

    def __init__(self, begun: str, *, repeats: bool, must_continue: bool, keeps_thoughts: bool) -> None:
        """`begun` is the text that the model was asked to go on from. `repeats` is whether the server does."""
        self._begun = begun if repeats or len(begun) >= _TELLING else ""
        self._must_continue, self._keeps_thoughts = must_continue, keeps_thoughts
        self._held = Delta()
        self._is_thinking = self._has_text = False
        self._refusal = ""
        self._calls = _ToolCalls()
        self._details: list[dict[str, Any]] = []
        self.has_thought = False

    def read(self, message: Any, delta: Delta) -> Delta:
        """`delta` has what is known from the rest of the choice."""
        thoughts, answer = _thoughts_and_answer(message)
        self._refusal += message.get("refusal") or ""
        for call in message.get("tool_calls") or ():
            self._calls.add(call)
        for detail in message.get("reasoning_details") or ():
            self._add_detail(dict(detail))
        self.has_thought |= bool(thoughts)
        is_no_text = self._refusal or self._calls.all or (thoughts and not self._keeps_thoughts)
        delta = self._without_a_repeat(replace(delta, text=answer, entries=() if is_no_text else delta.entries))
        text = self._with_thoughts(thoughts if self._keeps_thoughts else "", delta)
        self._has_text |= bool(text or delta.entries)
        if not delta.is_last:
            return replace(delta, text=text)
        if ending := self._ending(delta):
            return replace(delta, text=text, ended=True, ending=ending)
        if not (self._has_text or delta.ended) and self._keeps_thoughts:  # Hidden thoughts took all the tokens.
            text, self.has_thought = THINK, True
        return replace(delta, text=text)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """A stream sends a block's text in pieces, and its signature last."""
        last = self._details[-1] if self._details else {}
        field = next((name for name in ("text", "summary") if name in last), None)
        if field is None or any(detail.get(name) != last.get(name) for name in ("type", "index")):
            self._details.append(detail)
            return
        joined = (last[field] or "") + (detail.get(field) or "")
        last |= {name: value for name, value in detail.items() if value} | {field: joined}

    def _with_thoughts(self, thoughts: str, delta: Delta) -> str:
        text = thoughts
        if thoughts and not self._is_thinking:
            text, self._is_thinking = THINK + thoughts, True
        if self._is_thinking and delta.text:
            text, self._is_thinking = text + END_OF_THINKING, False
        return text + delta.text

    def _without_a_repeat(self, delta: Delta) -> Delta:
        """Text is held back for as long as it may be the start of the reply again."""
        if not self._begun:
            return delta
        delta = replace(delta, text=self._held.text + delta.text, entries=[*self._held.entries, *delta.entries])
        begun = self._begun
        shared = sum(1 for _ in takewhile(bool, map(operator.eq, begun, delta.text)))
        if shared == len(delta.text) < len(begun) and not delta.is_last:
            self._held = delta
            return replace(delta, text="", entries=())
        self._begun = ""
        if shared == len(begun):
            rest, entries = delta.text[shared:], list(delta.entries)
            while entries and sum(len(entry.data or b"") for entry in entries if not entry.eos) > len(rest.encode()):
                del entries[0]
            return replace(delta, text=rest, entries=entries)
        has_restarted = shared >= min(_CONCLUSIVE, max(_TELLING, len(begun) // 2)) and not begun[-1].isspace()
        if has_restarted and self._must_continue:
            raise NotContinuedError("the endpoint began its reply again, where it was asked to continue it.")
        return delta

    def _ending(self, last: Delta) -> Ending | None:
        if self._refusal:
            return Ending("refusal", message=self._refusal)
        # A call that ran out of tokens is cut, and must not be run.
        is_calling = self._calls.all and last.ended and not last.ending
        calls = Ending("tool_calls", tool_calls=self._calls.all, reasoning_details=self._details)
        return calls if is_calling else last.ending


class _ToolCalls:
    """A stream sends a call's arguments in pieces. Fields of a service's own, such as a signature, are kept."""

    def __init__(self) -> None:
        self.all: list[dict[str, Any]] = []
        self._latest: dict[Any, dict[str, Any]] = {}  # By index.

    def add(self, part: Any) -> None:
        call, piece = self._call_for(part), part.get("function") or {}
        call |= {name: value for name, value in part.items() if value and name not in ("index", "function")}
        function, arguments = call["function"], piece.get("arguments") or ""
        function["name"] = piece.get("name") or function["name"]
        function["arguments"] += arguments if isinstance(arguments, str) else json.dumps(arguments)

    def _call_for(self, part: Any) -> dict[str, Any]:
        """Gemini gives parallel calls one index, so a part that names a function may begin another call there."""
        index, id = part.get("index"), part.get("id")
        call = self._latest.get(index)
        if call and call["function"]["name"] and (part.get("function") or {}).get("name"):
            is_another = id != call["id"] if id else index is None or _is_json(call["function"]["arguments"])
            call = None if is_another else call
        if call is None:
            call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": {"name": "", "arguments": ""}}
            self._latest[index] = call
            self.all.append(call)
        return call


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _thoughts_and_answer(message: Any) -> tuple[str, str]:
    thoughts, content = message.get("reasoning_content") or message.get("reasoning") or "", message.get("content") or ""
    if isinstance(content, list):  # Mistral's chunks.
        thoughts += "".join(part["text"] for chunk in content for part in chunk.get("thinking") or ())
        content = "".join(chunk["text"] for chunk in content if chunk["type"] == "text")
    return thoughts, content
