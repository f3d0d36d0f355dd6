"""`blackbox-mcts serve`."""

import asyncio
import contextlib
import errno
import logging
import os
import signal
from argparse import Namespace
from typing import Any

from aiohttp import web
from yarl import URL

from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import BlackboxError, InputError, LogitProvider, Meter
from blackbox_mcts.cli import assembly
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.cli.terminal import tell
from blackbox_mcts.errors import describe, require_count
from blackbox_mcts.generation import Options
from blackbox_mcts.job import TOKENS_OF_A_CONTINUATION, TOKENS_OF_A_REPLY
from blackbox_mcts.serving.calls import CallReader
from blackbox_mcts.serving.guard import is_loopback
from blackbox_mcts.serving.routes import Service
from blackbox_mcts.text.words import split_words

KEY_VARIABLE = "BLACKBOX_MCTS_SERVER_KEY"
TOKEN_LIMIT = 8192
_SECONDS_TO_FINISH = 5  # For the searches under way, when it is told to stop.
_SECONDS_FOR_A_HEADER = 20  # A caller who sends none is dropped, or callers could use up the descriptors.

log = logging.getLogger("blackbox_mcts")


def run(flags: Namespace) -> int:
    require_count("port", flags.port, least=0, most=65535)
    require_count("queue", flags.queue, least=0)
    for name in ("jobs", "n_limit", *(["token_limit"] if flags.token_limit is not None else [])):
        require_count(name, getattr(flags, name))
    key = os.environ.get(flags.server_key_env or KEY_VARIABLE, "").strip()
    if not key and flags.server_key_env:
        raise InputError("the variable named by --server-key-env is not set; export the callers' key in it.")
    if not key and not is_loopback(flags.host):
        raise InputError(f"other machines could reach --host {flags.host}; export a key in {KEY_VARIABLE}.")
    _hosts(flags)
    logging.getLogger("aiohttp.server").addHandler(logging.NullHandler())  # It has a traceback for any garbled call.
    reader, steering = _reader(flags)
    asyncio.run(_serve(flags, steering.provider, reader, key))
    return 0


def _reader(flags: Namespace) -> tuple[CallReader, Steering]:
    limit = flags.token_limit or max(TOKEN_LIMIT, flags.max_tokens or 0)
    if (flags.max_tokens or 0) > limit:
        raise InputError("--max-tokens is above --token-limit; lower it, or raise the limit.")
    defaults = assembly.build_options(flags) | Options(method=assembly.build_method(flags))
    if flags.max_tokens is None and limit < TOKENS_OF_A_REPLY:
        defaults["max_tokens"] = min(limit, TOKENS_OF_A_CONTINUATION)
    steering = Steering(flags)
    reader = CallReader(
        defaults=defaults,
        token_limit=limit,
        n_limit=flags.n_limit,
        prompt_of=lambda prompt: assembly.build_prompt(prompt, flags),
        scorer_of=steering.scorer,
    )
    return reader, steering


def _hosts(flags: Namespace) -> set[str]:
    """Any port will do, and a whole URL stands for its host."""
    try:
        urls = [URL(each if "//" in each else f"//{each}") for each in split_words(flags.allowed_hosts)]
    except ValueError:
        urls = [URL()]
    if not all(url.host and "*" not in url.host for url in urls):
        raise InputError("--allowed-hosts takes whole names; write them as host.docker.internal,chat.lan.")
    return {url.host or "" for url in urls}


async def _serve(flags: Namespace, provider: LogitProvider, reader: CallReader, key: str) -> None:
    model = flags.model or ("blackbox-mcts" if flags.url else DEFAULT_MODEL)
    app = Service(provider, reader, model, jobs=flags.jobs, queue=flags.queue).application(key, _hosts(flags))
    patience: Any = {"keepalive_timeout": _SECONDS_FOR_A_HEADER, "shutdown_timeout": _SECONDS_TO_FINISH}
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, **patience)
    asyncio.get_running_loop().set_exception_handler(_tell_once)
    stop = asyncio.Event()
    with contextlib.suppress(NotImplementedError):  # Windows has no such signal.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with provider:
        await provider.capabilities(Meter())  # A wrong URL fails now, not at the first call.
        await runner.setup()
        try:
            await _listen(runner, flags.host, flags.port)
            await stop.wait()
        finally:
            await runner.cleanup()


def _tell_once(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Out of descriptors, asyncio would print a traceback for each waiting caller, every second."""
    error = context.get("exception")
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        log.warning("Callers must wait, because too many files are open; raise the limit (ulimit -n).")
    else:
        log.warning("%s", describe(error) if error else context["message"])


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        raise BlackboxError(f"cannot listen ({error.strerror}); pass another --port or --host.") from None
    tell(f"Serving on {URL.build(scheme='http', host=host or '0.0.0.0', port=runner.addresses[0][1], path='/v1')}")
