"""What sets each service apart: how it continues a reply, how it takes a schema, and how it words its errors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from blackbox_adapters.remote.endpoint import Endpoint
from blackbox_adapters.remote.schemas import SchemaForm


class Meaning(Enum):
    """What an error says, beyond its status."""

    NO_CREDIT = auto()
    FILTERED_PROMPT = auto()
    TEXT_ONLY = auto()  # The model reads no images.
    TOO_LONG = auto()
    INVALID_UTF8 = auto()
    INVALID_JSON = auto()  # The model's reply failed the server's own check, and is in the error.
    SPENT_ON_THOUGHTS = auto()
    CHAT_ONLY = auto()
    NO_TOOLS = auto()
    BUSY = auto()


@dataclass(frozen=True)
class Sign:
    """How to know an error. It must have all that is given: the status, one of the codes, and one of the phrases."""

    meaning: Meaning
    status: int | None = None
    codes: Collection[str] = ()
    phrases: Collection[str] = ()  # In lower case.

    def fits(self, status: int, codes: Collection[object], said: str) -> bool:
        # A limit on tokens a minute may be worded like a limit on the context, so a phrase alone names no 429 or 5xx.
        has_status = status == self.status if self.status else bool(self.codes) or status < 429
        has_code = not self.codes or any(code in codes for code in self.codes)
        has_phrase = not self.phrases or any(phrase in said.lower() for phrase in self.phrases)
        return has_status and has_code and has_phrase


@dataclass(frozen=True, kw_only=True)
class Service:
    # How its chat route goes on from a final assistant message.
    continues: bool = True
    depends_on_the_model: bool = False  # Then two tiny requests check that it does, before the first rewind.
    fields: Mapping[str, Any] = field(default_factory=dict)  # That ask it to continue.
    message_fields: Mapping[str, Any] = field(default_factory=dict)
    route: str | None = None  # That continues, if the usual one does not.
    repeats_in_a_reply: bool = False  # Its text starts with what it continues.
    repeats_in_a_stream: bool = False
    completions_may_be_chat: bool = False  # Its completions route may wrap a prompt in a chat template.

    # How its chat route takes a schema, best first. Words are the last resort everywhere.
    schema_forms: tuple[SchemaForm, ...] = (SchemaForm.STRICT, SchemaForm.AS_GIVEN, SchemaForm.JSON_MODE)

    length_field: str = "max_tokens"
    takes_one_sampler: bool = False  # `temperature` or `top_p`, and not both.
    takes_greedy_n: bool = True  # Several samples at temperature 0.
    sampling_fields: Mapping[str, Any] = field(default_factory=dict)  # Without which it ignores a temperature.
    callers_names: Mapping[str, str] = field(default_factory=dict)  # Its own names for a caller's fields.
    cache_field: str | None = None  # Takes a key that keeps requests on the machine which has their prompt.
    bills_in_full: bool = False  # For a stream that is hung up, by OpenRouter's account of its upstreams.
    signs: tuple[Sign, ...] = ()

    @property
    def has_a_grammar(self) -> bool:
        """Whether it enforces any schema that it accepts. Others may accept one and ignore it."""
        return self.schema_forms == _GRAMMAR


_GRAMMAR = (SchemaForm.AS_GIVEN,)
_PREFIX = {"prefix": True}
_OPENAI_BILLING_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
)

SERVICES = {
    "vllm": Service(
        fields={"continue_final_message": True, "add_generation_prompt": False},
        schema_forms=_GRAMMAR,
        takes_greedy_n=False,
        signs=(
            Sign(Meaning.TOO_LONG, phrases=["context length"]),
            Sign(Meaning.NO_TOOLS, phrases=["--tool-call-parser"]),
        ),
    ),
    "sglang": Service(fields={"continue_final_message": True}, schema_forms=_GRAMMAR),
    "llamacpp": Service(
        repeats_in_a_reply=True,
        schema_forms=_GRAMMAR,
        callers_names={"repetition_penalty": "repeat_penalty"},
        signs=(
            Sign(Meaning.TOO_LONG, codes=["exceed_context_size_error"]),
            Sign(Meaning.TOO_LONG, phrases=["context size"]),
            Sign(Meaning.TEXT_ONLY, status=500, phrases=["input is not supported"]),
            Sign(Meaning.INVALID_UTF8, status=500, phrases=["failed to parse input"]),
        ),
    ),
    "tgi": Service(
        depends_on_the_model=True,
        schema_forms=_GRAMMAR,
        signs=(Sign(Meaning.TOO_LONG, phrases=["`inputs` tokens +", "`inputs` must have less"]),),
    ),
    "ollama": Service(depends_on_the_model=True, completions_may_be_chat=True, schema_forms=_GRAMMAR),
    "transformers": Service(
        continues=False,
        schema_forms=(),  # It accepts `response_format`, and ignores it.
        sampling_fields={"generation_config": '{"do_sample": true, "top_k": 0}'},
        signs=(Sign(Meaning.TOO_LONG, phrases=["but the model takes at most"]),),
    ),
    "litellm": Service(depends_on_the_model=True, repeats_in_a_reply=True, completions_may_be_chat=True),
    "openrouter": Service(
        depends_on_the_model=True,
        cache_field="session_id",
        bills_in_full=True,
        signs=(Sign(Meaning.FILTERED_PROMPT, status=403, phrases=["moderation"]),),
    ),
    "deepseek": Service(
        message_fields=_PREFIX,
        route="/beta/chat/completions",
        schema_forms=(SchemaForm.JSON_MODE,),
        signs=(Sign(Meaning.CHAT_ONLY, phrases=["beta api"]),),
    ),
    "mistral": Service(message_fields=_PREFIX, repeats_in_a_reply=True, repeats_in_a_stream=True, bills_in_full=True),
    "openai": Service(
        continues=False,
        completions_may_be_chat=True,  # Gateways sign their lists of models with its name.
        cache_field="prompt_cache_key",
        length_field="max_completion_tokens",
        signs=(
            Sign(Meaning.NO_CREDIT, codes=_OPENAI_BILLING_CODES),
            Sign(Meaning.FILTERED_PROMPT, codes=["content_filter", "content_policy_violation", "invalid_prompt"]),
            Sign(Meaning.TOO_LONG, codes=["context_length_exceeded"]),
            Sign(Meaning.TOO_LONG, phrases=["context window"]),
            Sign(Meaning.SPENT_ON_THOUGHTS, phrases=["output limit was reached"]),
            Sign(Meaning.CHAT_ONLY, phrases=["chat model"]),
        ),
    ),
    "anthropic": Service(
        continues=False,
        schema_forms=(SchemaForm.STRICT,),
        takes_one_sampler=True,
        signs=(Sign(Meaning.TOO_LONG, phrases=["prompt is too long"]),),
    ),
    "gemini": Service(
        continues=False,
        bills_in_full=True,
        signs=(Sign(Meaning.TOO_LONG, phrases=["exceeds the maximum number of tokens allowed"]),),
    ),
    "groq": Service(
        continues=False,
        bills_in_full=True,
        signs=(Sign(Meaning.INVALID_JSON, codes=["json_validate_failed"]), Sign(Meaning.BUSY, status=498)),
    ),
    "unknown": Service(continues=False),
}
_BY_OWNER = {"mistralai": "mistral", "system": "openai", "openai-internal": "openai", "google": "gemini"}
_BY_HOST = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "openrouter.ai": "openrouter",
    "api.deepseek.com": "deepseek",
    "api.mistral.ai": "mistral",
    "api.groq.com": "groq",
    "generativelanguage.googleapis.com": "gemini",
}


def service_by_host(endpoint: Endpoint) -> str | None:
    hosts = (name for host, name in _BY_HOST.items() if f".{endpoint.host}".endswith(f".{host}"))
    return "openai" if endpoint.is_azure else next(hosts, None)


def service_by_listing(listing: Mapping[str, Any], owner: str | None) -> str | None:
    """How a server signs its list of models holds behind a proxy too."""
    if "supported_parameters" in listing:
        return "openrouter"
    name = _BY_OWNER.get(str(owner), str(owner))
    return name if name in SERVICES else None


def meaning_of(status: int, codes: Collection[object], said: str) -> Meaning | None:
    """Every service's signs count on every endpoint, because a gateway passes on the errors of any of them."""
    signs = (sign for service in SERVICES.values() for sign in service.signs)
    meanings = {sign.meaning for sign in signs if sign.fits(status, codes, said)}
    return next((meaning for meaning in Meaning if meaning in meanings), None)
