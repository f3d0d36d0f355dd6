"""`blackbox-mcts serve`."""

import asyncio
import contextlib
import errno
import functools
import logging
import os
import signal
import socket
from collections.abc import Callable
from typing import Any

from aiohttp import web
from yarl import URL

from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import BlackboxError, InputError, Meter
from blackbox_mcts.cli import assembly
from blackbox_mcts.cli.flags import ServeFlags
from blackbox_mcts.cli.steering import Steering
from blackbox_mcts.cli.terminal import tell
from blackbox_mcts.cli.workers import run_workers
from blackbox_mcts.errors import describe, require_count
from blackbox_mcts.generation import Options
from blackbox_mcts.job import TOKENS_OF_A_CONTINUATION, TOKENS_OF_A_REPLY
from blackbox_mcts.serving.access import is_loopback
from blackbox_mcts.serving.allowance import MOST_SECONDS
from blackbox_mcts.serving.answers import Answerer
from blackbox_mcts.serving.calls import CallReader
from blackbox_mcts.serving.records import Recorder
from blackbox_mcts.serving.routes import Service
from blackbox_mcts.text.words import split_words

KEY_VARIABLE = "BLACKBOX_MCTS_SERVER_KEY"
TOKEN_LIMIT = 8192
_SECONDS_TO_CLOSE = 5  # For callers who read no more, once their searches have ended.
_SECONDS_FOR_A_HEADER = 20  # A caller who sends none is dropped, or callers could use up the descriptors.

log = logging.getLogger("blackbox_mcts")


def run(flags: ServeFlags) -> int:
    require_count("port", flags.port, least=0, most=65535)
    require_count("queue", flags.queue, least=0)
    require_count("workers", flags.workers, most=256)
    for name in ("jobs", "n_limit", *(["token_limit"] if flags.token_limit is not None else [])):
        require_count(name, getattr(flags, name))
    key = os.environ.get(flags.server_key_env or KEY_VARIABLE, "").strip()
    if not key and flags.server_key_env:
        raise InputError("the variable named by --server-key-env is not set; export the callers' key in it.")
    if not key and not is_loopback(flags.host):
        raise InputError(f"other machines could reach --host {flags.host}; export a key in {KEY_VARIABLE}.")
    _hosts(flags)
    if flags.requests_per_minute:  # It is the model's limit, which the workers share.
        flags.requests_per_minute /= flags.workers
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(bound) for bound in _bound(flags.host, flags.port)]
        url = URL.build(scheme="http", host=flags.host or "0.0.0.0", port=sockets[0].getsockname()[1], path="/v1")
        work, announce = functools.partial(_work, flags, key, sockets), functools.partial(tell, f"Serving on {url}")
        if flags.workers == 1:
            work(announce)
        else:
            run_workers(work, flags.workers, announce, sockets)
    return 0


def _bound(host: str, port: int) -> list[socket.socket]:
    """One for each address of the host. They take no caller until a worker is ready to listen."""
    sockets = []
    try:
        addresses = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, kind, _, _, address in dict.fromkeys(addresses):
            try:
                bound = socket.socket(family, kind)
                bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
                if family == socket.AF_INET6:
                    bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, True)
                bound.bind((address[0], port, *address[2:]))
            except OSError as error:
                if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL) or len(addresses) == 1:
                    raise
            else:  # A machine may name an IPv6 address that it cannot use.
                sockets.append(bound)
                port = bound.getsockname()[1]
    except OSError as error:
        raise _cannot_listen(error.strerror) from None
    if not sockets:
        raise _cannot_listen("no address of this machine has that name")
    return sockets


def _cannot_listen(cause: str | None) -> BlackboxError:
    return BlackboxError(f"cannot listen ({cause}); pass another --port or --host.")


def _work(flags: ServeFlags, key: str, sockets: list[socket.socket], on_ready: Callable[[], object]) -> None:
    logging.getLogger("aiohttp.server").addHandler(logging.NullHandler())  # It has a traceback for any garbled call.
    reader, steering = _reader(flags)
    with contextlib.closing(Recorder(logs_text=flags.log_text)) as recorder:
        model = flags.model or ("blackbox-mcts" if flags.url else DEFAULT_MODEL)
        answerer = Answerer(steering.provider, flags.refusal)
        service = Service(answerer, reader, recorder, model, jobs=flags.jobs, queue=flags.queue)

        async def serve() -> None:
            async with steering.provider as provider:
                await provider.capabilities(Meter())  # A wrong URL fails now, not at the first call.
                await _serve(service, service.application(key, _hosts(flags)), sockets, on_ready)

        asyncio.run(serve())


def _reader(flags: ServeFlags) -> tuple[CallReader, Steering]:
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
        system=flags.system,
        always_chats=bool(flags.chat) or flags.system is not None,
        servers_scorers=steering.of_the_server,
        callers_scorers=steering.of_a_caller,
    )
    return reader, steering


def _hosts(flags: ServeFlags) -> set[str]:
    """Any port will do, and a whole URL stands for its host."""
    try:
        urls = [URL(each if "//" in each else f"//{each}") for each in split_words(flags.allowed_hosts)]
    except ValueError:
        urls = [URL()]
    if not all(url.host and "*" not in url.host for url in urls):
        raise InputError("--allowed-hosts takes whole names; write them as host.docker.internal,chat.lan.")
    return {url.host or "" for url in urls}


async def _serve(
    service: Service, app: web.Application, sockets: list[socket.socket], on_ready: Callable[[], object]
) -> None:
    """SIGTERM lets the calls under way finish. A second one ends each of them with an error."""
    patience: Any = {"keepalive_timeout": _SECONDS_FOR_A_HEADER, "shutdown_timeout": _SECONDS_TO_CLOSE}
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, **patience)
    loop, signals = asyncio.get_running_loop(), asyncio.Semaphore(0)
    loop.set_exception_handler(_tell_once)
    with contextlib.suppress(NotImplementedError):  # Windows has no such signal.
        loop.add_signal_handler(signal.SIGTERM, signals.release)
    await runner.setup()
    try:
        sites = [web.SockSite(runner, bound, backlog=1024) for bound in sockets]
        try:
            for site in sites:
                await site.start()
        except OSError as error:
            raise _cannot_listen(error.strerror) from None
        on_ready()
        await signals.acquire()
        for site in sites:
            await site.stop()
        finished, again = asyncio.create_task(service.finish_calls()), asyncio.create_task(signals.acquire())
        await asyncio.wait((finished, again), timeout=MOST_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    finally:
        # A closing loop shuts the pipe that signals wake it through before it removes their handlers.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        service.give_up_calls()
        await runner.cleanup()


def _tell_once(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Out of descriptors, asyncio would print a traceback for each waiting caller, every second."""
    error = context.get("exception")
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        log.warning("Callers must wait, because too many files are open; raise the limit (ulimit -n).")
    else:
        log.warning("%s", describe(error) if error else context["message"])
