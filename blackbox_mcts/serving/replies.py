"""OpenAI's shapes for a reply, a stream's chunks and an error, with our own fields beside theirs."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict
from itertools import cycle, islice
from typing import Any

from blackbox_mcts.result import Completion, Result

Json = dict[str, Any]

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(status: int, message: str, field: str | None = None) -> Json:
    kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
    return {
        "error": {
            "message": message,
            "type": kind,
            "param": field,
            "code": "invalid_api_key" if status == 401 else None,
        }
    }


class Replies:
    """For one request."""

    def __init__(self, model: str, *, chat: bool, n: int) -> None:
        self._chat, self._n = chat, n
        self._head = {"id": f"{'chat' * chat}cmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._sent = ""  # Of the first text.

    def whole(self, result: Result) -> Json:
        choices = [
            self._choice(at, each.text, "message") | _ending(each) for at, each in enumerate(self._texts(result))
        ]
        return self._wrap("chat.completion", choices) | _verdict(result) | _usage(result)

    def chunks_so_far(self, committed: str) -> Iterator[Json]:
        if len(committed) > len(self._sent):
            yield self._chunk([self._choice(0, committed[len(self._sent) :], "delta")])
            self._sent = committed

    def last_chunks(self, result: Result, *, with_usage: bool) -> Iterator[Json]:
        for at, each in enumerate(self._texts(result)):
            rest = each.text if at else each.text[len(self._sent) :]
            yield self._chunk([self._choice(at, rest, "delta") | _ending(each)]) | _verdict(result)
        if with_usage:
            yield self._chunk([]) | _usage(result)

    def _texts(self, result: Result) -> list[Completion]:
        """Clients count on `n` choices, so where there are fewer different texts, they repeat."""
        return list(islice(cycle([result, *result.alternatives]), self._n))

    def _choice(self, index: int, text: str, chat_key: str) -> Json:
        role = {} if self._sent and chat_key == "delta" else {"role": "assistant"}
        content = {chat_key: role | {"content": text}} if self._chat else {"text": text}
        return {"index": index, **content, "logprobs": None, "finish_reason": None}

    def _chunk(self, choices: list[Json]) -> Json:
        return self._wrap("chat.completion.chunk", choices)

    def _wrap(self, chat_object: str, choices: list[Json]) -> Json:
        return self._head | {"object": chat_object if self._chat else "text_completion", "choices": choices}


def _ending(text: Completion) -> Json:
    reason = "stop" if text.finish_reason in ("eos", "stop") else "length"
    scores = list(map(asdict, text.scores))
    own = {
        name: getattr(text, name)
        for name in ("satisfied", "score", "reason", "forced", "reasoning", "value", "confidence")
    }
    return {"finish_reason": reason, "scores": scores} | own


def _verdict(result: Result) -> Json:
    return {
        "satisfied": result.satisfied,
        "seed": result.seed,
        "probabilities": result.probabilities,
        "bounded": result.bounded,
    }


def _usage(result: Result) -> Json:
    """What the search spent, as OpenAI counts the texts that `best_of` throws away."""
    usage = result.usage
    tokens = {"completion_tokens": usage.generated_tokens, "total_tokens": usage.prompt_tokens + usage.generated_tokens}
    return {"usage": asdict(usage) | tokens}
