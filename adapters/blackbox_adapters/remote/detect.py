"""Finds out which server is behind a URL, from routes that are not billed."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from blackbox_adapters.remote.api import Api, Server
from blackbox_adapters.remote.chat import Chat
from blackbox_adapters.remote.faults import GarbledError, PassingError
from blackbox_adapters.remote.llamacpp import LlamaCpp
from blackbox_adapters.remote.logits import Logits
from blackbox_adapters.remote.ollama import Ollama
from blackbox_adapters.remote.openai import LLAMA_CPP_PYTHON, Completions
from blackbox_adapters.remote.services import service_by_host, service_by_listing
from blackbox_adapters.remote.sglang import SGLang
from blackbox_adapters.remote.tgi import Tgi
from blackbox_adapters.remote.transport import Transport
from blackbox_adapters.remote.vllm import Vllm
from blackbox_mcts import InputError, ProviderError

APIS: dict[str, type[Api]] = {api.name: api for api in (Completions, Chat, Vllm, LlamaCpp, SGLang, Ollama, Tgi, Logits)}

log = logging.getLogger("blackbox_mcts")


async def connect(transport: Transport, name: str, model: str | None, extra_body: Mapping[str, Any]) -> Api:
    listed = [] if name == "logits" else await listed_models(transport)
    server = _choose_model(listed, model)
    service = name if name not in ("auto", "openai", "openai-chat", "logits") else await _service(transport, server)
    kind = _usual_api(transport, server, service) if name == "auto" else APIS[name]
    path = await _path_of_the_weights(transport, server, service)
    api = kind(transport, replace(server, service=service, path=path, extra_body=extra_body))
    await api.meet()
    return api


async def listed_models(transport: Transport) -> list[Server]:
    return await optional_route(transport, "models", _read_models) or []


def _read_models(body: Any) -> list[Server]:
    models = body if isinstance(body, list) else body["data"] or ()
    return [Server(model=str(model["id"]), owner=model.get("owned_by"), details=model) for model in models]


def _choose_model(listed: list[Server], model: str | None) -> Server:
    if model is None and len(listed) > 1:
        names = ", ".join(str(server.model) for server in listed[:8]) + (", ..." if len(listed) > 8 else "")
        raise InputError(f"the server has several models; pass one as the model: {names}.")
    if not listed:
        return Server(model=model)
    found = next((server for server in listed if model in (None, server.model)), None)
    if found is None and len(listed) == 1 and listed[0].owner in ("llamacpp", LLAMA_CPP_PYTHON):
        log.warning("This server ignores the model's name, and runs %s.", listed[0].model)
        return listed[0]
    return found or Server(model=model, owner=listed[0].owner, details=_general(listed[0].details))


async def _service(transport: Transport, server: Server) -> str:
    """Where a listing only suggests a server, a route that is peculiar to it confirms that."""
    if by_host := service_by_host(transport.endpoint):
        return by_host
    listing, owner = server.details or {}, server.owner
    listed_name, by_listing = str(listing.get("id")), service_by_listing(listing, owner)
    # Its owner is the model's publisher, which may be the name of a service.
    may_be_transformers = isinstance(listing.get("status"), dict) and owner != "llamacpp"
    if may_be_transformers and await optional_route(
        transport, "/openapi.json", lambda body: body["paths"]["/load_model"]
    ):
        return "transformers"
    if owner == "openai" and await optional_route(transport, "/health/liveliness", lambda body: "alive" in body):
        return "litellm"
    if by_listing:
        return by_listing
    if owner == listed_name and await optional_route(transport, "/info", lambda body: "model_id" in body):
        return "tgi"
    may_be_ollama = owner == "library" or ":" in listed_name
    if may_be_ollama and await optional_route(transport, "/api/version", lambda body: "version" in body):
        return "ollama"
    return "unknown"


async def _path_of_the_weights(transport: Transport, server: Server, service: str) -> str | None:
    path = None
    if service == "vllm":
        path = (server.details or {}).get("root")
    elif service == "sglang":
        path = await optional_route(transport, "/model_info", lambda body: body["model_path"])
    return str(path) if path and path != server.model else None


def _usual_api(transport: Transport, server: Server, service: str) -> type[Api]:
    if transport.endpoint.names_chat_route or service_by_host(transport.endpoint) in ("openai", "openrouter"):
        return Chat
    return Logits if server.owner == "logits" else APIS.get(service, Completions)


async def optional_route(transport: Transport, route: str, read: Any) -> Any:
    """None if the server lacks the route or hides it. A passing fault proves nothing, so it is raised."""
    try:
        return await transport.look_up(route, read=read)
    except ProviderError as error:
        if isinstance(error, PassingError) and not isinstance(error, GarbledError):
            raise
        return None


def _general(details: Mapping[str, Any]) -> dict[str, Any]:
    """What another model's entry says of the server."""
    return {name: details[name] for name in ("id", "supported_parameters", "status") if name in details}
