"""What a wire format must say: how to write a request, and how to read the reply."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from blackbox_adapters.remote.reply import Reply, count
from blackbox_adapters.remote.schemas import SchemaForm
from blackbox_adapters.remote.services import SERVICES
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_adapters.remote.transport import Transport
from blackbox_mcts import InputError, Query, Sampling, Token, TopTokens
from blackbox_mcts.provider import Hints, Prompt
from blackbox_mcts.text.messages import Message

Json = dict[str, Any]

TEMPLATE_FIELDS = ("chat_template_kwargs", "reasoning_effort", "tools")
MOST_STOPS = 4  # What every server that takes stop strings allows.


@dataclass(frozen=True, kw_only=True)
class Ask:
    queries: Sequence[Query]  # Several only for top lists.
    how: Sampling
    top_k: int
    hints: Hints = field(default_factory=Hints)
    form: SchemaForm = SchemaForm.STRICT  # How the hints go. In words, those other than a schema are left out.
    fills_the_context: bool = False  # The context has no room for `how.length`, so the server is to set the length.
    listing: bool = False  # Only the first top list matters, not the sample.
    insist: bool = False  # The last sample hid that list, so force a harmless one if that can be done.


@dataclass(frozen=True, kw_only=True)
class Server:
    """What the list of models told us."""

    model: str | None = None
    owner: str | None = None
    details: Any = None
    path: str | None = None  # Of the model's weights, where it is served under another name.
    service: str = "unknown"  # A key of `SERVICES`.
    extra_body: Mapping[str, Any] = field(default_factory=dict)  # The user's.

    @property
    def context(self) -> int | None:
        """In tokens. vLLM and SGLang list it."""
        return count((self.details or {}).get("max_model_len")) or None


class Api(ABC):
    name: ClassVar[str]
    route: ClassVar[str]
    default_top_k: ClassVar[int] = 20
    max_prompts: ClassVar[int] = 1
    samples: ClassVar[bool] = True
    takes_fragments: ClassVar[bool] = False  # Whether a prefix may end in half a character.
    is_generic: ClassVar[bool] = False  # Then `n` and many prompts are tried, not assumed.
    is_chat: ClassVar[bool] = False  # It takes messages and answers them, and a string is a user's message.
    may_copy_samples: ClassVar[bool] = False  # Whether the `n` samples of a request may share one seed.
    continues = True
    may_not_continue = False  # Until a test shows whether it does.
    applies_templates = False  # If not, messages go to the OpenAI chat route.
    streams = True
    takes_schema = False
    slow_top_lists = False
    may_think = False
    max_n: int | None = 1
    context: int | None = None
    overrun = 0  # Tokens that the server may add to a sample, to finish a character.

    def __init__(self, transport: Transport, server: Server) -> None:
        self.transport = transport
        self.server = server
        self.service = SERVICES[server.service]

    @abstractmethod
    def request(self, ask: Ask) -> Json:
        """The body, with every sampling setting spelt out: servers' defaults are not neutral."""

    @abstractmethod
    def read(self, body: Any, ask: Ask) -> Reply:
        """It may assume the shape: the transport turns a `KeyError` and its kin into a clear message."""

    def hint_fields(self, hints: Hints) -> Json:
        """What to add to the body, for those of `hints` that this server can enforce."""
        return {}

    def schema_forms(self, schema: str) -> list[SchemaForm]:
        """The ways to send `schema` in a field, best first."""
        return [SchemaForm.AS_GIVEN] if self.takes_schema else []

    def fields_for_hints(self, ask: Ask) -> Json:
        return {} if ask.form is SchemaForm.WORDS else self.hint_fields(ask.hints)

    def callers_fields(self, ask: Ask) -> Json:
        """What to add to the body for the caller's `request_fields`, which have the names of OpenAI and vLLM."""
        return {self.service.callers_names.get(name, name): value for name, value in ask.queries[0].fields.items()}

    def stop_continuing(self) -> None:
        self.continues = self.may_not_continue = False

    def route_of(self, ask: Ask) -> str:
        return self.route

    def stream_request(self, ask: Ask, body: Json) -> tuple[str, Json]:
        """The route and the body that ask for the same as a stream."""
        return self.route_of(ask), body | {"stream": True}

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        """As `read`, for a format that `streams`."""
        raise NotImplementedError

    async def meet(self) -> None:  # noqa: B027
        """Learn the server's limits from routes that are not billed."""

    async def encode_prompt(self, prompt: Prompt, **for_the_template: Any) -> Sequence[Token] | None:
        if prompt == "":
            raise InputError("the prompt is empty, and this endpoint's start token is unknown; pass a prompt.")
        return None

    async def rendered(self, messages: Sequence[Message], **for_the_template: Any) -> str:
        """The prompt that the chat template makes, for a format that `applies_templates`."""
        tokens = await self.encode_prompt(messages, **for_the_template) or ()
        body = self.named({"tokens": [token.id for token in tokens]})
        return await self.transport.look_up("/detokenize", body, read=lambda got: str(got.get("prompt") or got["text"]))

    async def tokenize(self, text: str) -> Sequence[Token] | None:
        return None

    async def with_ids(self, query: Query) -> Query:
        """`query`, with ids for the tokens that cannot be sent without."""
        return query

    async def respelt(self, top: TopTokens) -> TopTokens:
        """`top`, where it takes more requests that are not billed to know its tokens' texts."""
        return top

    @property
    def template_fields(self) -> Json:
        """Those of the user's fields that change what a chat template writes."""
        return {name: value for name, value in self.server.extra_body.items() if name in TEMPLATE_FIELDS and value}

    @property
    def is_told_not_to_think(self) -> bool:
        given = self.template_fields
        switches = given.get("chat_template_kwargs")
        is_off = isinstance(switches, dict) and False in (switches.get("enable_thinking"), switches.get("thinking"))
        return is_off or given.get("reasoning_effort") == "none"

    def named(self, body: Json) -> Json:
        return body if self.server.model is None else {"model": self.server.model} | body


def ids_of(query: Query) -> list[int] | None:
    """Ids are sent back where all are known: text that is tokenised again is another sequence."""
    tokens = [*(query.prompt_tokens or ()), *query.tokens]
    ids = [token.id for token in tokens if token.id is not None]
    return ids if query.prompt_tokens and len(ids) == len(tokens) else None


def prompts_of(ask: Ask) -> list[list[int]] | list[str]:
    ids = list(filter(None, map(ids_of, ask.queries)))
    return ids if len(ids) == len(ask.queries) else [query.text for query in ask.queries]


def one_or_many(prompts: Sequence[Any]) -> Any:
    return prompts[0] if len(prompts) == 1 else prompts


def callers_settings(ask: Ask, *names: str) -> Json:
    """Those of `names` that the caller has set."""
    return {name: value for name, value in ask.queries[0].fields.items() if name in names}


def bare_tokens(ids: Any) -> list[Token]:
    """For servers that give a prompt's ids and not its bytes."""
    return [Token(b"", id=int(id)) for id in ids]


async def with_the_rest_tokenised(query: Query, ids_for: Callable[[str], Awaitable[list[Token]]]) -> Query:
    """A string prompt can go as text where a token has no id, but a templated one exists only as ids."""
    known = next((at for at, token in enumerate(query.tokens) if token.id is None), None)
    if isinstance(query.prompt, str) or known is None:
        return query
    return replace(query, tokens=[*query.tokens[:known], *await ids_for(Query("", tokens=query.tokens[known:]).text)])
