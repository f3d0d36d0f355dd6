"""`serve` with `Private` and 3,000 bans, beside the LiteLLM proxy with no guard, on one mock upstream.

python benchmarks/speed/proxies.py DATA LITELLM     LITELLM is the path of its `litellm` program

Streams a second for each core are streams for each second of the proxy's own CPU time.
"""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp
import psutil
from aiohttp import web
from common import record
from serving import stream

STREAMS, AT_ONCE, ROUNDS = 100, 20, 3
PACE = 0.02  # Seconds a token.
KEY = "sk-benchmark-0123456789abcdef0123456789"
SENTENCES = (
    "Your parcel left our depot on Monday, and should reach you by the end of the week.",
    "If nobody is at home, the driver will leave a card with the address of the nearest pickup point.",
    "You can change the date in your account until 6 pm on the day before.",
    "For anything else, write back to us here and we will answer within 2 working days.",
    "We have added the invoice to your account, where you can print it or save it for your records at any time.",
)
TOKENS = [f" {word}" for word in " ".join(SENTENCES).split()]


async def upstream(request):
    await request.read()
    response, started = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), time.monotonic()
    await response.prepare(request)
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [{"delta": {"content": token}} for token in TOKENS] + [{"delta": {}, "finish_reason": "stop"}]
    for number, choice in enumerate(choices, 1):
        await asyncio.sleep(started + number * PACE - time.monotonic())
        await response.write(f"data: {json.dumps(head | {'choices': [{'index': 0} | choice]})}\n\n".encode())
    await response.write(b"data: [DONE]\n\n")
    return response


@contextlib.asynccontextmanager
async def running(session, command, **variables):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec(*command, f"--port={port}", env=os.environ | variables, **quiet)
    try:
        while process.returncode is None:
            with contextlib.suppress(aiohttp.ClientError):
                await session.get(f"http://127.0.0.1:{port}/v1/models")
                break
            await asyncio.sleep(0.5)
        yield psutil.Process(process.pid), f"http://127.0.0.1:{port}/v1"
    finally:
        process.terminate()
        await process.wait()


def litellm(session, program, url, folder):
    model = {"model_name": "m", "litellm_params": {"model": "openai/m", "api_base": url, "api_key": "none"}}
    (config := Path(folder) / "litellm.yaml").write_text(json.dumps({"model_list": [model]}))
    # It would fetch these lists as it starts.
    lists = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in lists} | {"LITELLM_MASTER_KEY": KEY}
    return running(session, [program, f"--config={config}", "--telemetry=False", "--host=127.0.0.1"], **variables)


def ours(session, data, url):
    bans = [f"--ban-file={data / 'slop' / name}" for name in ("phrases.txt", "more_phrases.txt")]
    command = [sys.executable, "-m", "blackbox_mcts", "serve", f"--url={url}/chat/completions", "--private", *bans]
    return running(session, command, BLACKBOX_MCTS_SERVER_KEY=KEY)


async def first_text(session, url):
    return median([(await stream(session, url, "Where is my parcel?", model="m"))[1] for _ in range(5)])


async def cpu_seconds(session, process, url):
    async def caller():
        for _ in range(STREAMS // AT_ONCE):
            text, _, _ = await stream(session, url, "Where is my parcel?", model="m")
            assert text.strip() == " ".join(SENTENCES), text

    before = sum(process.cpu_times()[:2])
    await asyncio.gather(*(caller() for _ in range(AT_ONCE)))
    return sum(process.cpu_times()[:2]) - before


async def main():
    app, listing = web.Application(), {"data": [{"id": "m", "owned_by": "vllm"}]}
    app.router.add_post("/v1/chat/completions", upstream)
    app.router.add_get("/v1/models", lambda _: asyncio.sleep(0, web.json_response(listing)))
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    async with contextlib.AsyncExitStack() as stack:
        session = await stack.enter_async_context(aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        proxies = {
            "serve": ours(session, Path(sys.argv[1]), url),
            "litellm": litellm(session, sys.argv[2], url, folder),
        }
        proxies = {name: await stack.enter_async_context(proxy) for name, proxy in proxies.items()}
        direct, figures, spent = await first_text(session, url), {}, dict.fromkeys(proxies, 0)
        for name, (_, address) in proxies.items():
            figures[f"{name}_added_wait_ms"] = 1000 * (await first_text(session, address) - direct)
        for _ in range(ROUNDS):
            for name, proxy in proxies.items():
                spent[name] += await cpu_seconds(session, *proxy)
    figures |= {f"{name}_streams_a_core_second": ROUNDS * STREAMS / seconds for name, seconds in spent.items()}
    record("serve beside LiteLLM", ratio=spent["litellm"] / spent["serve"], **figures)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
