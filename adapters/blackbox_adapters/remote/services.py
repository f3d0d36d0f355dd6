"""How each service's chat route goes on from a final assistant message, and what else sets it apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from blackbox_adapters.remote.api import Server
from blackbox_adapters.remote.endpoint import Endpoint


@dataclass(frozen=True, kw_only=True)
class Service:
    continues: bool = True
    depends_on_the_model: bool = False  # Then two tiny requests check that it does, before the first rewind.
    fields: Mapping[str, Any] = field(default_factory=dict)  # That ask it to continue.
    message_fields: Mapping[str, Any] = field(default_factory=dict)
    route: str | None = None  # That continues, if the usual one does not.
    repeats_in_a_reply: bool = False  # Its text starts with what it continues.
    repeats_in_a_stream: bool = False
    cache_field: str | None = None  # Takes a key that keeps requests on the machine which has their prompt.
    bills_in_full: bool = False  # For a stream that is hung up, by OpenRouter's account of its upstreams.
    length_field: str = "max_tokens"


_FLAGS = {"continue_final_message": True, "add_generation_prompt": False}
_PREFIX = {"prefix": True}

SERVICES = {
    "vllm": Service(fields=_FLAGS),
    "sglang": Service(fields={"continue_final_message": True}),
    "llamacpp": Service(repeats_in_a_reply=True),
    "tgi": Service(depends_on_the_model=True),
    "ollama": Service(depends_on_the_model=True),
    "openrouter": Service(depends_on_the_model=True, cache_field="session_id", bills_in_full=True),
    "deepseek": Service(message_fields=_PREFIX, route="/beta/chat/completions"),
    "mistral": Service(message_fields=_PREFIX, repeats_in_a_reply=True, repeats_in_a_stream=True, bills_in_full=True),
    "openai": Service(continues=False, cache_field="prompt_cache_key", length_field="max_completion_tokens"),
    "gemini": Service(continues=False, bills_in_full=True),
    "groq": Service(continues=False, bills_in_full=True),
    "unknown": Service(continues=False),
}
_BY_OWNER = {"mistralai": "mistral", "system": "openai", "openai-internal": "openai", "google": "gemini"}
_BY_HOST = {
    "api.openai.com": "openai",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral",
    "api.groq.com": "groq",
    "generativelanguage.googleapis.com": "gemini",
}


def service_by_host(endpoint: Endpoint) -> str | None:
    hosts = (name for host, name in _BY_HOST.items() if f".{endpoint.host}".endswith(f".{host}"))
    return "openai" if endpoint.is_azure else next(hosts, None)


def service_by_listing(server: Server) -> str | None:
    """How a server signs its list of models holds behind a proxy too."""
    if "supported_parameters" in (server.details or {}):
        return "openrouter"
    name = _BY_OWNER.get(str(server.owner), str(server.owner))
    return name if name in SERVICES else None
