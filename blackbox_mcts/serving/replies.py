"""OpenAI's shapes for a completion, a chat completion and an error, with our own fields beside theirs."""

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate, cycle, islice
from typing import Protocol

from blackbox_mcts.result import Completion, Result
from blackbox_mcts.serving.fields import Json

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_FINISHES = {
    "eos": "stop",
    "stop": "stop",
    "refusal": "stop",
    "tool_calls": "tool_calls",
    "content_filter": "content_filter",
}


class Replies(Protocol):
    """Writes the answer to one request. The parts of a stream are server-sent events."""

    def whole(self, results: Sequence[Result]) -> Json: ...

    def more(self, committed: str) -> str: ...

    def end(self, result: Result) -> str: ...

    def failure(self, error: Json) -> str: ...


def error_body(status: int, message: str, field: str | None = None, code: str | None = None) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status, code)
    return {"error": {"message": message, "type": kind, "param": field, "code": code}}


def our_fields(text: Completion) -> Json:
    own = ("satisfied", "score", "reason", "forced", "reasoning", "value", "confidence")
    return {"scores": list(map(asdict, text.scores))} | {name: getattr(text, name) for name in own}


def verdict_of(results: Sequence[Result]) -> Json:
    own = {name: getattr(results[0], name) for name in ("seed", "probabilities", "bounded")}
    return {"satisfied": all(each.satisfied for each in results)} | own


class Completions:
    def __init__(self, model: str, *, chat: bool, n: int, streams_usage: bool) -> None:
        self._chat, self._n, self._streams_usage = chat, n, streams_usage
        kind = "chatcmpl" if chat else "cmpl"
        self._head = {"id": f"{kind}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._sent = ""  # Of the first text.

    def whole(self, results: Sequence[Result]) -> Json:
        texts = [each for result in results for each in self._texts(result)]
        choices = [self._last_choice(at, each, each.text, "message") for at, each in enumerate(texts)]
        return self._wrap("chat.completion", choices) | verdict_of(results) | _usage(results)

    def more(self, committed: str) -> str:
        event = self._event([self._choice(0, committed[len(self._sent) :], "delta")])
        self._sent = committed
        return event

    def end(self, result: Result) -> str:
        rests = ((at, each, each.text[0 if at else len(self._sent) :]) for at, each in enumerate(self._texts(result)))
        events = [self._event([self._last_choice(*each, "delta")], verdict_of([result])) for each in rests]
        if self._streams_usage:
            events.append(self._event([], _usage([result])))
        return "".join(events) + "data: [DONE]\n\n"

    def failure(self, error: Json) -> str:
        return f"data: {json.dumps(error)}\n\n"

    def _texts(self, result: Result) -> list[Completion]:
        """Clients count on `n` choices, so where there are fewer different texts, they repeat."""
        return list(islice(cycle([result, *result.alternatives]), self._n))

    def _choice(self, index: int, text: str, chat_key: str) -> Json:
        role = {} if self._sent and chat_key == "delta" and not index else {"role": "assistant"}
        content = {chat_key: role | {"content": text}} if self._chat else {"text": text}
        return {"index": index, **content, "logprobs": None, "finish_reason": None}

    def _last_choice(self, index: int, whole: Completion, text: str, chat_key: str) -> Json:
        choice = self._choice(index, text, chat_key) | our_fields(whole)
        choice["finish_reason"] = _FINISHES.get(whole.finish_reason, "length")
        if whole.logprobs is not None:
            choice["logprobs"] = {"content": whole.logprobs} if self._chat else _in_the_older_shape(whole.logprobs)
        if self._chat:
            choice[chat_key] |= _besides_the_text(whole, is_streamed=chat_key == "delta")
        return choice

    def _event(self, choices: list[Json], more: Json | None = None) -> str:
        return f"data: {json.dumps(self._wrap('chat.completion.chunk', choices) | (more or {}))}\n\n"

    def _wrap(self, chat_object: str, choices: list[Json]) -> Json:
        return self._head | {"object": chat_object if self._chat else "text_completion", "choices": choices}


def refusal_in(text: Completion) -> str | None:
    """A filtered reply has one too. Without it, some clients take the text that had passed for the answer."""
    is_refused = text.finish_reason in ("refusal", "content_filter")
    return (text.reason or "").removeprefix("the model refused: ") if is_refused else None


def _besides_the_text(text: Completion, *, is_streamed: bool) -> Json:
    calls = [call | ({"index": at} if is_streamed else {}) for at, call in enumerate(text.tool_calls or ())]
    fields: Json = {"tool_calls": calls, "refusal": refusal_in(text), "reasoning_content": text.reasoning}
    fields["reasoning_details"] = text.reasoning_details
    has_no_content = not text.text and (calls or text.finish_reason == "refusal")
    return {name: value for name, value in fields.items() if value} | ({"content": None} if has_no_content else {})


def _in_the_older_shape(tokens: list[Json]) -> Json:
    return {
        "tokens": [each["token"] for each in tokens],
        "token_logprobs": [each["logprob"] for each in tokens],
        "top_logprobs": [{other["token"]: other["logprob"] for other in each["top_logprobs"]} for each in tokens],
        "text_offset": list(accumulate((len(each["token"]) for each in tokens), initial=0))[:-1],
    }


def _usage(results: Sequence[Result]) -> Json:
    """What the search spent, as OpenAI counts the texts that `best_of` throws away."""
    each = [asdict(result.usage) for result in results]
    usage: Json = {name: None if first is None else sum(own[name] for own in each) for name, first in each[0].items()}
    theirs = {
        "completion_tokens": usage["generated_tokens"],
        "total_tokens": usage["prompt_tokens"] + usage["generated_tokens"],
        "prompt_tokens_details": {"cached_tokens": usage["cached_tokens"]},
        "completion_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
    }
    return {"usage": usage | theirs}
