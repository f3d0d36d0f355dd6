"""The model, as the search sees it: something that says which tokens are likely to come next."""

from __future__ import annotations

import functools
import json
import math
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.billing.rewind_rate import RewindRate
from blackbox_mcts.errors import ProviderError
from blackbox_mcts.runtime.loop import Closeable
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.text.messages import begun_reply, calls_of, media_in, text_of

Prompt = str | Sequence[Mapping[str, Any]]  # A text to continue, or chat messages as in OpenAI's API.

# Ends an identity with the weights behind a served name. Stored results that lack this part belong to the first model
# that takes them up.
WITH_WEIGHTS = " with the weights "
MAX_PROMPT_CHARACTERS = 4_000_000

_SMALLEST_PIECE = 16  # Tokens.
_TOKENS_OF_AN_IMAGE = 800
_MOST_TOKENS_OF_AN_IMAGE = 16_384


@dataclass(frozen=True)
class Token:
    """Bytes, because a token may be part of a character. The end token and control tokens have none."""

    data: bytes
    _: KW_ONLY
    id: int | None = None
    eos: bool = False

    def __hash__(self) -> int:
        return hash(self.data)  # Bytes remember theirs, and top lists hash thousands of tokens.

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class Hints:
    """What the text will be checked for. A provider may enforce any of it, to spare rewinds, or ignore it."""

    stops: tuple[str, ...] = ()  # Nothing after one of these is needed. The stop itself must stay in the text.
    avoid: str = ""  # Characters that may stand nowhere.
    schema: str | None = None  # A JSON schema, as JSON, for the whole reply. Only given where no tokens precede.
    dictated: tuple[Token, ...] = ()  # The tokens to write, because only their top lists are wanted.
    goes_on: bool = False  # The text is too short to end. Where it may, the search takes the end from the top lists.
    avoids_repeats: bool = False  # It should not say again what it has said.

    def __or__(self, other: Hints) -> Hints:
        avoid = "".join(sorted({*self.avoid, *other.avoid}))
        return replace(self, stops=self.stops + other.stops, avoid=avoid, schema=self.schema or other.schema)


@dataclass(frozen=True)
class Query:
    """A prompt, the tokens that follow it so far, and what to report about the next one."""

    prompt: Prompt
    _: KW_ONLY
    tokens: Sequence[Token] = ()
    top_k: int = 20  # When sampling, 0 means that no top lists are needed.
    include: Collection[Token] = ()  # Report these too, if able, and `top_k` tokens besides them.
    temperature: float = 1.0  # Only for `TopTokens.log_tempered_mass`: the values are never tempered.
    prompt_tokens: Sequence[Token] | None = None  # What `encode_prompt` returned.
    hints: Hints = field(default_factory=Hints)  # For sampling.
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)  # The caller's `request_fields`.
    meter: Meter = field(default_factory=Meter, compare=False, repr=False)

    @property
    def text(self) -> str:
        """Prompt and tokens, decoded. Chat messages read as a plain transcript with the assistant's turn open."""
        continuation = b"".join(token.data for token in self.tokens).decode(errors="ignore")
        if isinstance(self.prompt, str):
            return self.prompt + continuation
        begun = begun_reply(self.prompt)
        closed = self.prompt if begun is None else self.prompt[:-1]
        turns = "".join(f"{message['role']}: {text_of(message)}{calls_of(message)}\n" for message in closed)
        return f"{turns}assistant:{f' {begun}' if begun else ''}{continuation}"

    @property
    def length(self) -> int:
        """In tokens. A prompt that was not tokenised is taken to have four bytes a token, and a token a word."""
        if self.prompt_tokens is not None:
            return len(self.prompt_tokens) + len(self.tokens)
        text = Query(self.prompt).text + self._tools
        own = max(math.ceil(len(text.encode()) / 4), text.count(" "))
        return own + len(self.tokens) + self._media * _TOKENS_OF_AN_IMAGE

    @property
    def greatest_length(self) -> int:
        """The most tokens that a server can count: one for each byte, a start token, and a chat template's words."""
        if self.prompt_tokens is not None:
            return len(self.prompt_tokens) + sum(len(token.data) if token.id is None else 1 for token in self.tokens)
        template = 2 if isinstance(self.prompt, str) else 128 + 8 * len(self.prompt)
        return len((self.text + 2 * self._tools).encode()) + template + self._media * _MOST_TOKENS_OF_AN_IMAGE

    @property
    def _tools(self) -> str:
        return json.dumps(self.fields["tools"]) if "tools" in self.fields else ""

    @property
    def _media(self) -> int:
        return 0 if isinstance(self.prompt, str) else media_in(self.prompt)


@dataclass(frozen=True)
class TopTokens:
    """The likeliest next tokens, in any order. Values are untempered and not renormalised: mass may be missing."""

    logprobs: Mapping[Token, float]
    _: KW_ONLY
    logit_offset: float | None = None  # The raw logit is the log-probability plus this.
    log_tempered_mass: float | None = None  # log of the whole vocabulary's sum of p ** (1 / Query.temperature).

    def __post_init__(self) -> None:
        for token, logprob in self.logprobs.items():
            if not isinstance(token, Token):
                raise ProviderError(f"a top list has the key {token!r}; use TopTokens.from_strings for strings.")
            if not logprob <= 1e-3:  # NaN fails this too.
                raise ProviderError(f"{token.text!r} has the value {logprob}; return log-probabilities, 0 or less.")

    @classmethod
    def from_strings(cls, logprobs: Mapping[str, float], *, eos: str = "<|endoftext|>") -> TopTokens:
        """Each key is a token's text, with its leading space. The key `eos`, or an empty one, ends the text."""
        end = Token(b"", eos=True)
        return cls({end if text in (eos, "") else Token(text.encode()): value for text, value in logprobs.items()})


@dataclass(frozen=True)
class Sampling:
    """Ask for `n` independent continuations of up to `length` tokens."""

    n: int
    _: KW_ONLY
    length: int
    seed: int
    temperature: float = 1.0
    top_p: float = 1.0
    needs_logprobs: bool = True  # If not, a provider may return steps without values.
    skips_logprobs: bool = False  # Not even the sampled tokens' are wanted. Only where `Capabilities.slow_top_lists`.
    thinking_tokens: int = 0  # What a provider may add to `length`, if it finds that the model thinks unseen.


@dataclass(frozen=True)
class Ending:
    """Why a reply ended, where that was not simply that it was done."""

    reason: Literal["tool_calls", "refusal", "content_filter"]
    _: KW_ONLY
    message: str = ""  # The words of a refusal.
    tool_calls: Sequence[Mapping[str, Any]] = ()  # As in OpenAI's API.
    reasoning_details: Sequence[Mapping[str, Any]] = ()  # OpenRouter's, which it wants back with the calls' results.


@dataclass(frozen=True)
class Step:
    """A sampled token, its untempered log-probability and the top list that it was drawn from, where known."""

    token: Token
    _: KW_ONLY
    logprob: float | None = None
    top: TopTokens | None = None
    ending: Ending | None = None  # With an end token.


@dataclass(frozen=True)
class Span:
    steps: tuple[Step, ...]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    top_k: int = 50  # The size of top list to ask for.
    context: int | None = None  # Tokens of prompt and continuation together.
    max_n: int | None = None  # Samples in one request; `sample` splits a larger order itself.
    continues: bool = True  # False where only whole replies can be sampled.
    continues_chat: bool = True  # The same, where the prompt is chat messages.
    may_not_continue: bool = False  # Only trying will show whether it does. Until then, no rewindable text is streamed.
    chat_route: bool = False  # Then a string goes as a user's message, and thoughts cannot be taken up again.
    chat_model: bool = False  # Whether it was tuned for chat. The command line then sends a prompt as a message.
    samples: bool | None = None  # Whether one request yields a whole span; None: if `sample` is overridden.
    takes_schema: bool = False  # Whether it enforces `Hints.schema`.
    slow_top_lists: bool = False  # Then a guard fetches them only for a repair, with `Hints.dictated`.
    may_think: bool = False  # Then hints wait for the answer, since they would bind the thoughts too.
    writes_calls: bool = False  # Whether tool calls come as tokens, between <tool_call> tags, and not as an `Ending`.
    begun_call: str = ""  # Then the start of a call with which the encoded prompt ends, if one is demanded.
    charges_meter: bool = False  # True if it charges `Query.meter` itself; otherwise each call counts as a request.
    identity: str | None = None  # Names the model and whatever changes its replies; a cache needs it.


class LogitProvider(Closeable, ABC):
    """Write `next_tokens`. The other methods are optional, and make the search cheaper or more exact."""

    @abstractmethod
    async def next_tokens(self, query: Query, /) -> TopTokens:
        """The likeliest tokens after `query`."""

    async def sample(self, query: Query, how: Sampling, /) -> Sequence[Span]:
        """Continuations of `query`. This default uses your `stream`, or else top lists, at a request a token."""

        async def streamed(index: int) -> Span:
            one = replace(how, n=1, seed=derive_seed(how.seed, index) if index else how.seed)
            return Span(tuple([step async for step in self.stream(query, one)]))

        # With a `sample` of its own that defers to this one, its `stream` may well be built on that.
        if type(self).stream is not LogitProvider.stream and type(self).sample is LogitProvider.sample:
            return await gather(map(streamed, range(how.n)))
        return await gather(_span_from_top_lists(self, query, how, index) for index in range(how.n))

    async def stream(self, query: Query, how: Sampling, /) -> AsyncGenerator[Step, None]:
        """The steps of one continuation, as they come. Closing it hangs up, which should stop the bill.

        This default is built on `sample`, which cannot be hung up. A reply's first draft is mostly right, so it is
        one request. What follows a rewind comes in growing pieces, the first as dear as the prompt that it resends.
        """
        tokens, left, samples = tuple(query.tokens), how.length, type(self).sample is not LogitProvider.sample
        size = max(_SMALLEST_PIECE, round(query.length * query.meter.budget.prompt_price)) if tokens else left
        while left:
            piece, asked = replace(how, n=1, length=min(size, left) if samples else 1), replace(query, tokens=tokens)
            spans = await self.sample(asked, piece) if samples else [await _span_from_top_lists(self, asked, piece, 0)]
            steps = [step for span in spans for step in span.steps]
            for step in steps:
                yield step
            if len(steps) < piece.length or steps[-1].token.eos:
                return
            tokens, left = (*tokens, *(step.token for step in steps)), max(0, left - len(steps))
            how, size = replace(how, seed=derive_seed(how.seed, len(tokens))), 2 * size

    async def capabilities(self, meter: Meter, /) -> Capabilities:
        return Capabilities()

    async def capabilities_for(self, query: Query, /) -> Capabilities:
        """Where they depend on the prompt or its `fields`, as when images and tools need another route."""
        return await self.capabilities(query.meter)

    async def encode_prompt(self, prompt: Prompt, /) -> Sequence[Token] | None:
        """The prompt as the model reads it, with its start token and chat template. None if that is unknown."""
        return None

    async def encode_prompt_for(self, query: Query, /) -> Sequence[Token] | None:
        """Where the prompt's `fields` are part of what the model reads, as tools are."""
        return await self.encode_prompt(query.prompt)

    async def tokenize(self, text: str, /) -> Sequence[Token] | None:
        """Tokens that spell exactly `text` in the middle of a sequence. None if they are unknown."""
        return None

    @functools.cached_property
    def rewind_rate(self) -> RewindRate:
        """Kept up to date by the searches, where top lists are slow."""
        return RewindRate()


async def _span_from_top_lists(provider: LogitProvider, query: Query, how: Sampling, index: int) -> Span:
    rng = random.Random(derive_seed(how.seed, index))
    tokens, steps = list(query.tokens), list[Step]()
    while len(steps) < how.length and not (steps and steps[-1].token.eos):
        top = await provider.next_tokens(replace(query, tokens=tuple(tokens), top_k=query.top_k or 50))
        if not top.logprobs:
            break
        ranked = by_likelihood(top.logprobs)
        token, logprob = ranked[draw([value for _, value in ranked], rng, how.temperature, how.top_p)]
        tokens.append(token)
        steps.append(Step(token, logprob=logprob, top=top))
    return Span(tuple(steps))


def by_likelihood(logprobs: Mapping[Token, float]) -> list[tuple[Token, float]]:
    """Possible tokens, likeliest first. Ties break by spelling, so that a server's order never matters."""
    possible = (item for item in logprobs.items() if item[1] > -math.inf)
    return sorted(possible, key=lambda item: (-item[1], item[0].data, item[0].id or 0))


def draw(logprobs: Sequence[float], rng: random.Random, temperature: float, top_p: float) -> int:
    """Nucleus sampling: an index into `logprobs`, which is sorted with the likeliest first."""
    if temperature == 0:
        return 0
    weights = [math.exp((logprob - logprobs[0]) / temperature) for logprob in logprobs]
    room, size = top_p * sum(weights), 0
    while room > 0 and size < len(weights):
        room -= weights[size]
        size += 1
    return rng.choices(range(size), weights[:size])[0]
