"""Who may call."""

import hmac
import ipaddress
from collections.abc import Collection

from aiohttp import web
from yarl import URL

from blackbox_mcts.serving.failures import Refusal


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def admit(request: web.Request, key: str, hosts: Collection[str]) -> None:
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
