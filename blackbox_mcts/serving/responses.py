"""The shapes in which OpenAI's Responses API answers. Nothing is stored."""

import itertools
import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict

from blackbox_mcts.result import Result
from blackbox_mcts.serving.fields import Json
from blackbox_mcts.serving.replies import our_fields, refusal_in, verdict_of

_INCOMPLETE = dict.fromkeys(("eos", "stop", "refusal", "tool_calls")) | {"content_filter": "content_filter"}


class Responses:
    def __init__(self, model: str) -> None:
        self._head = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
        }
        self._head |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "store": False, "error": None}
        self._item = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
        self._place = {"item_id": self._item["id"], "output_index": 0, "content_index": 0}
        self._numbers = itertools.count()
        self._sent: str | None = None
        self._is_created = False

    def whole(self, results: Sequence[Result]) -> Json:
        [result] = results
        cause = _INCOMPLETE.get(result.finish_reason, "max_output_tokens")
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
        calls = list(map(_call_item, result.tool_calls or ()))
        is_all_calls = calls and not result.text and self._sent is None
        return self._head | {"output": calls if is_all_calls else [item, *calls]} | ending | verdict_of(results)

    def more(self, committed: str) -> str:
        opening, delta = self._opening(), committed[len(self._sent or "") :]
        self._sent = committed
        return opening + (
            delta and self._event("response.output_text.delta", self._place | {"delta": delta, "logprobs": []})
        )

    def end(self, result: Result) -> str:
        whole, events = self.whole([result]), [self._created()]
        for index, item in enumerate(whole["output"]):
            events += self._rest_of_the_text(result) if item["type"] == "message" else self._call_events(index, item)
            events.append(self._event("response.output_item.done", {"output_index": index, "item": item}))
        return "".join(events) + self._event(f"response.{whole['status']}", {"response": whole})

    def _rest_of_the_text(self, result: Result) -> list[str]:
        text, logprobs = result.text, result.logprobs or []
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
        return events

    def _call_events(self, index: int, item: Json) -> list[str]:
        place, begun = {"item_id": item["id"], "output_index": index}, {"arguments": "", "status": "in_progress"}
        whole = {"name": item["name"], "arguments": item["arguments"]}
        return [
            self._event("response.output_item.added", {"output_index": index, "item": item | begun}),
            self._event("response.function_call_arguments.delta", place | {"delta": item["arguments"]}),
            self._event("response.function_call_arguments.done", place | whole),
        ]

    def failure(self, error: Json) -> str:
        return self._event("error", error | {name: error["error"][name] for name in ("message", "code", "param")})

    def _created(self) -> str:
        if self._is_created:
            return ""
        self._is_created, begun = True, {"response": self._head | {"status": "in_progress", "output": []}}
        return self._event("response.created", begun) + self._event("response.in_progress", begun)

    def _opening(self) -> str:
        if self._sent is not None:
            return ""
        item = self._item | {"status": "in_progress", "content": []}
        return (
            self._created()
            + self._event("response.output_item.added", {"output_index": 0, "item": item})
            + self._event("response.content_part.added", self._place | {"part": _text_part("")})
        )

    def _event(self, kind: str, fields: Json) -> str:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': next(self._numbers)} | fields)}\n\n"


def _call_item(call: Json) -> Json:
    function = {name: call["function"].get(name) or "" for name in ("name", "arguments")}
    item = {"id": f"fc_{uuid.uuid4().hex}", "type": "function_call", "status": "completed"}
    return item | {"call_id": call.get("id")} | function


def _text_part(text: str, logprobs: list[Json] | None = None) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs or []}
