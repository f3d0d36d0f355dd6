"""What `serve` adds to the time of a stream.

python benchmarks/speed/serving.py              200 streams at once against one, on a mock with 20 ms a token
python benchmarks/speed/serving.py DATA URL     stories under a ban, against calling llama-server itself
"""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import aiohttp
from aiohttp import web
from common import record

STREAMS = 200
TOKENS = 100
PACE = 0.02
STORIES = 8


@contextlib.contextmanager
def serving(*flags):
    command = [sys.executable, "-m", "blackbox_mcts", "serve", "--port=0", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"Serving on (\S+)", process.stderr.readline())[1]
        finally:
            process.terminate()


async def stream(session, url, request, **fields):
    """The text, and the seconds to its start and to its end."""
    body, text, first = {"messages": [{"role": "user", "content": request}], "stream": True} | fields, "", None
    started = time.monotonic()
    async with session.post(f"{url}/chat/completions", json=body) as reply:
        async for line in reply.content:
            for choice in json.loads(line[6:])["choices"] if line.startswith(b"data: {") else ():
                text += choice["delta"].get("content") or ""
                first = first or (text and time.monotonic() - started)
    return text, first, time.monotonic() - started


async def mock(request):
    name = (await request.json())["messages"][0]["content"]
    response, started = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), time.monotonic()
    await response.prepare(request)
    for number in range(TOKENS):
        await asyncio.sleep(started + (number + 1) * PACE - time.monotonic())
        await response.write(b'data: {"choices": [{"delta": {"content": " %s"}}]}\n\n' % name.encode())
    await response.write(b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n')
    return response


async def many_at_once(session):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", mock)
    app.router.add_get(
        "/v1/models", lambda _: asyncio.sleep(0, web.json_response({"data": [{"id": "m", "owned_by": "vllm"}]}))
    )
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    upstream = f"http://127.0.0.1:{runner.addresses[0][1]}/v1/chat/completions"
    for flags in ([], ["--ban=zeppelin"]):
        with contextlib.ExitStack() as stack:
            url = await asyncio.to_thread(stack.enter_context, serving("--url", upstream, *flags))
            alone = min([(await stream(session, url, "a"))[2] for _ in range(2)])
            results = await asyncio.gather(*(stream(session, url, f"w{number}") for number in range(STREAMS)))
        whole = sum(text == f" w{number}" * TOKENS for number, (text, _, _) in enumerate(results))
        slowest = max(seconds for _, _, seconds in results)
        record(" ".join([f"{STREAMS} streams through serve", *flags]), whole=whole, slowest=slowest / alone)
    await runner.cleanup()


async def beside_the_server(session, data, upstream):
    ideas = [json.loads(line)["prompt"] for line in (data / "slop/prompts.jsonl").read_text().splitlines()[:STORIES]]
    requests = [f"Write a short story from this idea: {idea}" for idea in ideas]
    slop = [f"--ban-file={data / 'slop' / name}" for name in ("phrases.txt", "more_phrases.txt")]
    # Where nothing is broken, a temperature of 0 gives both sides the same text.
    for name, bans, temperature in (("a ban that is never broken", ["--ban=zeppelin"], 0), ("stories", slop, 1)):
        with serving("--url", upstream, *bans) as url:
            direct, ours = [], []
            for seed, request in enumerate(requests):
                fields = {"seed": seed, "temperature": temperature, "top_p": 0.9, "max_tokens": 200}
                await stream(session, f"{upstream}/v1", request, max_tokens=1)  # Both then find the prompt cached.
                direct.append(await stream(session, f"{upstream}/v1", request, **fields))
                ours.append(await stream(session, url, request, **fields))
        first_text = sum(first for _, first, _ in ours) / sum(whole for _, _, whole in ours)
        record(f"{name} through serve", first_text=first_text, time_a_character=pace(ours) / pace(direct))


def pace(streams):
    return sum(whole for _, _, whole in streams) / sum(len(text) for text, _, _ in streams)


async def main():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True)) as session:
        await (beside_the_server(session, Path(sys.argv[1]), sys.argv[2]) if sys.argv[1:] else many_at_once(session))


if __name__ == "__main__":
    asyncio.run(main())
