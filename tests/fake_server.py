"""A completions server on loopback that counts for itself and can be told to misbehave."""

import asyncio
import math
import random
import threading

from aiohttp import web

from fakes import toy_logprobs


class FakeServer:
    """Speaks OpenAI's legacy shape over a table of words; a token is a word.

    `intercept(server, request, body)` may return a reply of its own. `routes` holds fixed replies, or functions of the
    body, by path.
    """

    def __init__(self, logprobs=toy_logprobs, *, intercept=None, routes=None, delay=0.0, jitter=0.0, honours_n=True):
        self.logprobs, self.intercept, self.routes = logprobs, intercept, routes or {}
        self.delay, self.jitter, self.honours_n = delay, jitter, honours_n
        self.bodies, self.seen = [], []  # Bodies of the billed requests; every request's (path and query, headers).
        self.prompt_tokens = self.generated_tokens = self.in_flight = self.most_in_flight = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._runner = web.ServerRunner(web.Server(self._handle, loop=self._loop), shutdown_timeout=0.05)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._call(self._runner.setup())
        self._call(web.TCPSite(self._runner, "127.0.0.1", 0).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *exception):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def requests(self):
        return len(self.bodies)

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _handle(self, request):
        body = await request.json() if request.method == "POST" else None
        self.seen.append((request.path_qs, dict(request.headers)))
        billed = request.path.endswith(("/completions", "/completion", "/generate", "/logits"))
        if billed:
            self.bodies.append(body)
            self.prompt_tokens += sum(len(prompt.split()) for prompt in prompts_in(body) if isinstance(prompt, str))
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = self.intercept(self, request, body) if billed and self.intercept else None
            await asyncio.sleep(self.delay + random.random() * self.jitter if billed else 0)
            reply = await reply if asyncio.iscoroutine(reply) else reply
            if reply is None and request.path in self.routes:
                fixed = self.routes[request.path]
                reply = fixed(body) if callable(fixed) else fixed
            elif reply is None:
                serves = request.path.endswith("/completions") and "prompt" in body
                reply = self.complete(body) if serves else failure(404, "no such route")
            return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)
        finally:
            self.in_flight -= billed

    def complete(self, body):
        n = body.get("n", 1) if self.honours_n else 1
        prompts = prompts_in(body)
        choices = [self._choice(prompt, body, body["seed"] + row) for prompt in prompts for row in range(n)]
        generated = sum(len(choice["logprobs"]["tokens"]) for choice in choices)
        self.generated_tokens += generated
        usage = {"prompt_tokens": sum(len(prompt.split()) for prompt in prompts), "completion_tokens": generated}
        return {"choices": [choice | {"index": at} for at, choice in enumerate(choices)][::-1], "usage": usage}

    def _choice(self, prompt, body, seed):
        rng, tokens, values, tops = random.Random(seed), [], [], []
        while len(tokens) < body["max_tokens"] and "<|endoftext|>" not in tokens:
            table = self.logprobs(prompt + "".join(tokens))
            [token] = rng.choices(list(table), [math.exp(value) for value in table.values()])
            tokens.append(token)
            values.append(table[token])
            tops.append(dict(sorted(table.items(), key=lambda item: -item[1])[: body["logprobs"]]))
        return {
            "text": "".join(tokens).removesuffix("<|endoftext|>"),
            "logprobs": {"tokens": tokens, "token_logprobs": values, "top_logprobs": tops},
            "finish_reason": "stop" if "<|endoftext|>" in tokens else "length",
        }


def prompts_in(body):
    prompt = body.get("prompt", [])
    return [prompt] if isinstance(prompt, str) else prompt


def failure(status, message="it failed", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


def completion(text, logprobs, finish_reason="length"):
    return {"choices": [{"index": 0, "text": text, "logprobs": logprobs, "finish_reason": finish_reason}]}
