"""Who may call, and how every failure becomes an error in OpenAI's shape."""

import hmac
import ipaddress
import logging
from collections.abc import Collection

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from blackbox_mcts import BlackboxError, InputError, ProviderError
from blackbox_mcts.constraints.expressions import SlowCheckError
from blackbox_mcts.errors import describe
from blackbox_mcts.serving.fields import Json
from blackbox_mcts.serving.replies import error_body

log = logging.getLogger("blackbox_mcts")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def guard(key: str, hosts: Collection[str]) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != "/health":
                _admit(request, key, hosts)
            return await handler(request)
        except Exception as error:
            status, body = explain(error)
            # The search has already retried, and a client that did so too would treble its cost.
            headers = {"Retry-After": "1"} if status == 429 else {"x-should-retry": "false"} if status >= 500 else None
            return web.json_response(body, status=status, headers=headers)

    return guarded


def explain(error: Exception) -> tuple[int, Json]:
    if isinstance(error, Refusal):
        status, message = error.status, str(error)
    elif isinstance(error, web.HTTPException):
        status, message = (
            error.status,
            f"{error.reason}; POST to /v1/chat/completions, /v1/completions or /v1/responses.",
        )
    elif isinstance(error, InputError | SlowCheckError):
        status, message = 400, getattr(error, "public", str(error))
    else:  # The cause may name the operator's endpoint or code, so it goes to the operator alone.
        log.warning("A request failed: %s", error if isinstance(error, BlackboxError) else describe(error))
        status, part = (502, "the model") if isinstance(error, ProviderError) else (500, "the search")
        message = f"{part} failed; try again, or see the server's output."
    return status, error_body(status, message, getattr(error, "field", None))


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _admit(request: web.Request, key: str, hosts: Collection[str]) -> None:
    if key:
        given = request.headers.get("Authorization", "").partition(" ")[2].strip()
        if not hmac.compare_digest(given.encode(errors="replace"), key.encode(errors="replace")):
            raise Refusal(401, "the key is missing or wrong; send it as a bearer token.")
        return
    # Any web page can make a browser call loopback, and would spend the operator's money.
    own = f"http://{request.host}"
    named = map(_host_of, (own, request.headers.get("Origin", own)))
    if not all(is_loopback(host) or host in hosts for host in named):
        raise Refusal(
            403, "with no key, this server answers only calls from and to localhost; give it a key, or --allowed-hosts."
        )


def _host_of(url: str) -> str | None:
    try:
        return URL(url).host
    except ValueError:
        return None
