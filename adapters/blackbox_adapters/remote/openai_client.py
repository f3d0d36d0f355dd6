"""Reads where a client of the `openai` package sends its requests. That package is never imported."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, runtime_checkable

from yarl import URL

from blackbox_adapters.remote.endpoint import Endpoint
from blackbox_mcts import InputError, ProviderError

_SDK_HEADERS = ("accept", "content-type", "user-agent", "x-stainless-")  # They describe the package, not the account.


@runtime_checkable
class OpenAIClient(Protocol):
    """`OpenAI`, `AzureOpenAI`, or the async form of either."""

    @property
    def base_url(self) -> Any: ...

    @property
    def api_key(self) -> Any: ...


def endpoint_of(
    client: OpenAIClient, *, model: str | None, key: str | None, headers: Mapping[str, str], proxy: str | None
) -> Endpoint:
    """`key` and `headers`, where given, win over the client's."""
    is_azure = hasattr(client, "_azure_deployment")
    url = URL(str(client.base_url))
    if is_azure and url.path.rstrip("/").endswith("/openai"):
        if model is None:
            raise InputError("this Azure client names no deployment; pass the deployment's name as the model.")
        url = url.joinpath("deployments", model).with_query(url.query)
    query = getattr(client, "default_query", {}).items()
    url = url.update_query({name: _query_value(value) for name, value in query if isinstance(value, str | int | float)})

    inherited = {name.title(): value for name, value in _headers_of(client).items()}
    if key is not None:
        inherited = {name: value for name, value in inherited.items() if name not in ("Authorization", "Api-Key")}
    elif getattr(client, "workload_identity", None) or getattr(client, "_provider", None):
        raise InputError("this client signs its own requests, which cannot be copied; pass a URL and an api_key.")
    inherited |= {name.title(): value for name, value in headers.items()}
    renew = _renewal(client, is_azure) if key is None else None
    return Endpoint(str(url), key=key or "", headers=inherited, proxy=proxy, is_base=True, renew=renew)


def _query_value(value: str | float) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _headers_of(client: OpenAIClient) -> dict[str, str]:
    bearer = {"Authorization": f"Bearer {client.api_key}"} if client.api_key else {}
    merged = {**getattr(client, "auth_headers", bearer), **getattr(client, "default_headers", {})}
    # The package marks a header that is to be left out with an object.
    given = {name: value for name, value in merged.items() if isinstance(value, str)}
    return {name: value for name, value in given.items() if not name.lower().startswith(_SDK_HEADERS)}


def _renewal(client: OpenAIClient, is_azure: bool) -> Callable[[], Awaitable[dict[str, str]]] | None:
    """For a client with a function in place of a key. Such keys expire, so it is called for every request."""
    token_source = getattr(client, "_azure_ad_token_provider", None)
    source = token_source or getattr(client, "_api_key_provider", None)
    if source is None:
        return None

    async def renew() -> dict[str, str]:
        try:
            key = await asyncio.to_thread(source)
            key = await key if inspect.isawaitable(key) else key
        except Exception as error:  # Its message is left out, since it may hold a secret.
            raise ProviderError(f"the client's function for a key raised {type(error).__name__}; check it.") from None
        if not isinstance(key, str) or not key:
            raise ProviderError("the client's function for a key returned none; make it return a string.")
        return {"Api-Key": key} if is_azure and not token_source else {"Authorization": f"Bearer {key}"}

    return renew
