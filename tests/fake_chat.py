"""A chat route on loopback, which treats a final assistant message as one service or another does."""

import asyncio
import json
import random

from aiohttp import web

from blackbox_mcts import Token
from blackbox_mcts.provider import by_likelihood, draw
from fake_server import FakeServer, failure
from fakes import Says, pieces

LISTINGS = {
    "openai": {"owned_by": "system"},
    "vllm": {"owned_by": "vllm"},
    "sglang": {"owned_by": "sglang"},
    "deepseek": {"owned_by": "deepseek"},
    "mistral": {"owned_by": "mistralai"},
    "ollama": {"owned_by": "library"},
    "tgi": {"owned_by": "m"},
    "openrouter": {"supported_parameters": ["tools"]},
}


class FakeChat(FakeServer):
    """`replies` is what `Says` takes, or a function from the body to that.

    `service` is a key of `LISTINGS`, or else the owner in its list of models.
    `before(body)` may return a refusal, or a message and its finish reason to send in place of a reply.
    """

    def __init__(self, replies, service="openai", *, honours=True, logprobs=True, before=None, pace=0.0, breaks=None):
        routes = {
            "/v1/models": {"data": [{"id": "m"} | LISTINGS.get(service, {"owned_by": service})]},
            "/info": {"model_id": "m"},
        }
        super().__init__(intercept=FakeChat._answer, routes=routes | {"/api/version": {"version": "1"}})
        self.replies, self.service, self.honours, self.has_logprobs = replies, service, honours, logprobs
        self.before, self.pace, self.breaks = before or (lambda body: None), pace, breaks or (lambda body: False)

    def _begun(self, request, body):
        last = body["messages"][-1]
        is_asked = {
            "openai": False,
            "vllm": body.get("continue_final_message") and body.get("add_generation_prompt") is False,
            "sglang": body.get("continue_final_message"),
            "deepseek": last.get("prefix") and request.path.startswith("/beta/"),
            "mistral": last.get("prefix"),
        }.get(self.service, True)
        return last["content"] if last["role"] == "assistant" and is_asked and self.honours else ""

    async def _answer(self, request, body):
        if "messages" not in body:
            is_deepseek = self.service == "deepseek"
            return (
                failure(400, "completions api is only available when using beta api")
                if is_deepseek
                else failure(404, "no")
            )
        if isinstance(given := self.before(body), web.Response):
            return given
        begun = self._begun(request, body)
        deltas, finish = ([(given[0], [])], given[1]) if given else self._sample(body, begun)
        # Each closed turn has three marks of the template's around it.
        size = sum(len(pieces(str(message["content"]))) + 3 for message in body["messages"]) - (3 if begun else 0)
        cached = {"cached_tokens": size // 2 if self.requests > 1 else 0}
        usage = {"prompt_tokens": size, "completion_tokens": len(deltas), "prompt_tokens_details": cached}
        usage |= given[2] if given and given[2:] else {}
        if begun and self.service == "mistral":
            deltas = [({"content": begun}, []), *deltas]
        if body.get("stream"):
            return await self._stream(request, body, deltas, finish, usage)
        self.generated_tokens += len(deltas)
        message = {name: value for delta, _ in deltas for name, value in delta.items()}
        message = given[0] if given else message | {"content": "".join(delta.get("content", "") for delta, _ in deltas)}
        logprobs = {"content": [entry for _, entries in deltas for entry in entries]}
        return {
            "choices": [{"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish}],
            "usage": usage,
        }

    def _sample(self, body, text):
        model = Says(self.replies(body) if callable(self.replies) else self.replies)
        rng, deltas = random.Random(body.get("seed", self.requests)), []
        while len(deltas) < body.get("max_tokens", body.get("max_completion_tokens")):
            ranked = by_likelihood(model._top([Token(text.encode())]).logprobs)
            token, logprob = ranked[draw([value for _, value in ranked], rng, body.get("temperature", 1), 1)]
            if token.eos:
                return deltas, "stop"
            top = [{"token": other.text or "<|im_end|>", "logprob": value} for other, value in ranked]
            entries = [{"token": token.text, "logprob": logprob, "top_logprobs": top}]
            deltas.append(({"content": token.text}, entries if self.has_logprobs and body.get("logprobs") else []))
            text += token.text
        return deltas, "length"

    async def _stream(self, request, body, deltas, finish, usage):
        response, breaks = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), self.breaks(body)
        await response.prepare(request)
        events = [{"choices": [{"delta": delta, "logprobs": {"content": entries}}]} for delta, entries in deltas]
        events += [{"choices": [{"delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
        for at, event in enumerate(events):
            if request.transport is None or (breaks and at == len(deltas) // 2):
                break
            await response.write(f"data: {json.dumps(event)}\n\n".encode())
            self.generated_tokens += at < len(deltas)
            await asyncio.sleep(self.pace)
        return response
