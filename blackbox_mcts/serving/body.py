"""The fields that a request may set, and their shapes. None of them names code, a file or a model to load."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from blackbox_mcts.serving.fields import FieldError, Json, shaped

MOST_PROMPTS = 20  # In one call, as LangChain batches them.

_Name = Annotated[str, Meta(max_length=200)]
_Text = Annotated[str, Meta(max_length=2000)]
_Words = _Text | Annotated[list[_Name], Meta(max_length=100)]
# A whole number stays whole, because a cache's keys hold it as it was written.
_Penalty = Annotated[int, Meta(ge=-2, le=2)] | Annotated[float, Meta(ge=-2, le=2)]

# Clients send these by habit. The first kind changes nothing that matters; the second does, unless it is off.
_IGNORED = {"model", "user", "metadata", "store", "service_tier", "best_of", "prediction"}
_IGNORED |= {"prompt_cache_retention", "prompt_cache_options"}
_UNSUPPORTED = {"echo", "suffix", "functions", "function_call", "audio", "web_search_options"}


class Message(Struct):
    """Clients send our own fields back with the history, and strict hosts refuse those. So only these are kept."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Json] | None = None
    name: Any = None
    tool_calls: list[Json] | None = None
    tool_call_id: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None


class _NamedSchema(Struct):
    schema: Json


class _AnyText(Struct, tag="text"):
    pass


class _AnyObject(Struct, tag="json_object"):
    pass


class SchemaFormat(Struct, tag="json_schema"):
    json_schema: _NamedSchema


class Rules(Struct, omit_defaults=True):
    """The caller's own."""

    regex: _Text | None = None
    forbid: _Text | None = None
    keywords: _Words | None = None
    ban: _Words | None = None
    choices: _Words | None = None
    private: bool | _Words | None = None
    on_fail: _Text | None = None
    rules: list[Any] | Json | None = None
    response_format: _AnyText | _AnyObject | SchemaFormat | None = None
    source: str | None = None

    @property
    def schema(self) -> Json | None:
        if isinstance(self.response_format, SchemaFormat):
            return self.response_format.json_schema.schema
        return {"type": "object"} if isinstance(self.response_format, _AnyObject) else None


class PassedOn(Struct):
    """For the model."""

    tools: Annotated[list[Json], Meta(max_length=512)] | None = None
    tool_choice: str | Json | None = None
    parallel_tool_calls: bool | None = None
    reasoning_effort: _Name | None = None
    verbosity: _Name | None = None
    prompt_cache_key: _Name | None = None
    safety_identifier: _Name | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    repetition_penalty: _Penalty | None = None
    min_p: _Penalty | None = None
    top_k: int | None = None
    logit_bias: Annotated[dict[str, int | float], Meta(max_length=1024)] | None = None
    chat_template_kwargs: dict[Literal["enable_thinking", "thinking"], bool] | None = None


class Body(Struct):
    """The rest: what to answer, and how to search."""

    prompt: str | Annotated[list[str], Meta(min_length=1, max_length=MOST_PROMPTS)] | None = None
    messages: Annotated[list[Message], Meta(min_length=1, max_length=10_000)] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    n: int | None = None
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    stop: _Words = []
    logprobs: bool | int = False
    top_logprobs: int = 0
    modalities: list[Literal["text"]] = []
    stream: bool = False
    stream_options: Json = {}
    label: _Text | None = None
    method: _Text | None = None
    effort: _Text | None = None
    answer: _Text | None = None
    min_confidence: float | None = None
    grounded_arguments: bool = False


class _Part(Struct):
    type: str
    text: str | None = None

    def __post_init__(self) -> None:
        if self.type == "text" and self.text is None:
            raise ValueError("Object missing required field `text`")


class _Content(Struct):
    content: str | list[_Part] | None = None


class _Tool(Struct):
    type: Literal["function"]  # A host's own tools, such as a search of the web, would run on the operator's account.
    function: Any


class _Insides(Struct):
    """Parts and tools go on as they were written, with whatever else they hold. This is what they must hold."""

    messages: list[_Content] = []
    tools: list[_Tool] = []


_KNOWN = {*Body.__struct_fields__, *Rules.__struct_fields__, *PassedOn.__struct_fields__, *_IGNORED, *_UNSUPPORTED}


def read_body(fields: Json, text_field: str) -> tuple[Body, Rules, PassedOn]:
    for name, value in fields.items():
        if name in _UNSUPPORTED and value:
            raise FieldError(name, f"{name} is not supported; leave it out.")
        if name not in _KNOWN:
            raise FieldError(name[:50], f"{name[:50]!r} is no field that a request may set; leave it out.")
    read = shaped(fields, Body), shaped(fields, Rules), shaped(fields, PassedOn)
    shaped(fields, _Insides)
    if {"prompt", "messages"} & fields.keys() != {text_field}:
        raise FieldError(text_field, f"this route takes its text from {text_field} alone; pass that.")
    return read
