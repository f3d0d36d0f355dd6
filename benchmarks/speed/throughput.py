"""16 generations at once against one at a time, through a server on loopback that takes 100 ms a request.

python benchmarks/speed/throughput.py
"""

import asyncio
import multiprocessing
import random
import socket
import time

from aiohttp import web
from common import TOKENS, record
from free_parts import NEXT, WORDS, FreeScorer, walk

from blackbox_adapters import RemoteProvider
from blackbox_mcts import agenerate

DELAY, AT_ONCE, PROMPTS = 0.1, 16, 8


async def complete(request):
    due, body = time.monotonic() + DELAY, await request.json()
    rng, choices = random.Random(body["seed"]), []
    for prompt in [body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]:
        for _ in range(body.get("n", 1)):
            steps = list(walk(" " + prompt.split()[-1], body["max_tokens"], rng))
            logprobs = {
                "tokens": [word for word, _ in steps],
                "token_logprobs": [NEXT[before][word] for word, before in steps],
                "top_logprobs": [NEXT[before] for _, before in steps],
            }
            text = "".join(logprobs["tokens"])
            choices.append({"index": len(choices), "text": text, "logprobs": logprobs, "finish_reason": "length"})
    reply = web.json_response({"choices": choices})
    await asyncio.sleep(due - time.monotonic())
    return reply


def serve(listening):
    app = web.Application()
    app.add_routes([web.post("/v1/completions", complete)])
    web.run_app(app, sock=listening, print=None)


async def texts_a_second(model, at_once):
    """Both sides write the same texts. Workers share a queue, long enough that its last texts hardly count."""
    waiting = list(range(PROMPTS)) * at_once

    async def worker():
        while waiting:
            number = waiting.pop()
            await agenerate(WORDS[number], model, FreeScorer(), max_tokens=TOKENS, seed=number)

    started = time.perf_counter()
    await asyncio.gather(*(worker() for _ in range(at_once)))
    return at_once * PROMPTS / (time.perf_counter() - started)


async def compare(url):
    async with RemoteProvider(url, api="openai", model="words") as model:
        await agenerate(WORDS[0], model, max_tokens=4)  # A warm-up.
        one, started = await texts_a_second(model, 1), time.process_time()
        many = await texts_a_second(model, AT_ONCE)
    python = (time.process_time() - started) / AT_ONCE / PROMPTS
    record(f"{AT_ONCE} at once", texts_a_second_alone=one, times=many / one, python_seconds=python)


def main():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        multiprocessing.Process(target=serve, args=[listening], daemon=True).start()
        asyncio.run(compare(f"http://127.0.0.1:{listening.getsockname()[1]}"))


if __name__ == "__main__":
    main()
