"""Where requests go, what goes with them, and which parts of that are secret."""

import base64
import json
import os
import re
import urllib.request
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import quote

from yarl import URL

from blackbox_mcts import InputError

KEY_VARIABLE = "BLACKBOX_MCTS_API_KEY"

_ROUTE = re.compile(r"((/chat)?/completions|/predict|/classify|/rerank)$")
_VERSIONED = re.compile(r"/(v\d\w*|beta)(/openai)?$|/openai/deployments/")
_AZURE_OPENAI_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_SECRET_NAME = re.compile(r"auth|key|token|secret|sig|cookie|pass|code", re.IGNORECASE)
_REMEMBERED_KEYS = 1000


def read_key(api_key: str | None, variable: str | None) -> str:
    if api_key is None and variable is not None and not os.environ.get(variable):
        # The name is not repeated, in case the key itself was passed by mistake.
        raise InputError("the environment variable named for the API key is not set; export the key in it.")
    return (os.environ.get(variable or KEY_VARIABLE, "") if api_key is None else api_key).strip()


class Endpoint:
    def __init__(
        self,
        url: str,
        *,
        key: str,
        headers: Mapping[str, str],
        proxy: str | None,
        is_base: bool = False,
        renew: Callable[[], Awaitable[Mapping[str, str]]] | None = None,
    ) -> None:
        """With `is_base`, no `/v1` is added to the URL. `renew` gives the headers that hold a key which expires."""
        given = _parse(url, "url")
        self._url = given.with_user(None).with_fragment(None)
        self.host = self._url.host or ""
        self.shown = str(self._url.with_query(None)).rstrip("/")
        self.is_azure = self.host.endswith(_AZURE_OPENAI_HOSTS) or "/openai/deployments/" in given.path

        path = given.raw_path.rstrip("/")
        self.names_chat_route = path.endswith("/chat/completions")
        base = "/openai" if self.is_azure and not path else _ROUTE.sub("", path)
        is_whole = is_base or bool(_ROUTE.search(path) or _VERSIONED.search(base))
        self._openai_base = base if is_whole else base + "/v1"
        self._root = base.removesuffix("/v1").removesuffix("/beta")

        self.headers = self._credentials(given, key) | {name.title(): value for name, value in headers.items()}
        _require_sendable(self.headers)
        self.proxy = self._choose_proxy(proxy)

        named = [*self.headers.items(), *given.query.items()]
        secrets = [value.split()[-1] for name, value in named if _SECRET_NAME.search(name) and value.strip()]
        self._secrets = {key, given.password, self.proxy.password if self.proxy else None, *secrets}
        self._renew = renew
        self._renewed_keys = deque[str](maxlen=_REMEMBERED_KEYS)

    async def current_headers(self) -> Mapping[str, str]:
        if self._renew is None:
            return self.headers
        renewed = await self._renew()
        _require_sendable(renewed)
        keys = [value.removeprefix("Bearer ") for value in renewed.values()]
        self._renewed_keys.extend([key for key in keys if key not in self._renewed_keys])
        return {**self.headers, **renewed}

    def url(self, route: str) -> URL:
        """A route with a leading slash is the server's own; one without lies under the OpenAI-style base."""
        route, _, query = route.partition("?")
        path = self._root + route if route.startswith("/") else f"{self._openai_base}/{route}"
        return self._url.with_path(path, encoded=True).with_query(self._url.query).update_query(URL(f"?{query}").query)

    def redact(self, text: str) -> str:
        for secret in sorted(filter(None, [*self._secrets, *self._renewed_keys]), key=len, reverse=True):
            for form in (secret, json.dumps(secret)[1:-1], quote(secret, safe="")):
                # A placeholder key such as "x" must not eat the letters of a message.
                text = re.sub(re.escape(form) if len(form) > 5 else rf"\b{re.escape(form)}\b", "***", text)
        return text

    def _credentials(self, given: URL, key: str) -> dict[str, str]:
        if key:
            return {"Api-Key": key} if self.is_azure else {"Authorization": f"Bearer {key}"}
        if given.user:
            pair = f"{given.user}:{given.password or ''}"
            return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        return {}

    def _choose_proxy(self, proxy: str | None) -> URL | None:
        """aiohttp's `trust_env` would also read .netrc, and then refuse our own Authorization header."""
        if proxy is None and not urllib.request.proxy_bypass(self._url.raw_authority):
            proxy = urllib.request.getproxies().get(self._url.scheme)
        return _parse(proxy if "://" in proxy else f"http://{proxy}", "proxy") if proxy else None


def _require_sendable(headers: Mapping[str, str]) -> None:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
            raise InputError("the API key or a header has a line break or an odd character; copy it again.")


def _parse(text: str, name: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError(f"the {name} is not an HTTP address; pass one like http://127.0.0.1:8080.")
    return url
