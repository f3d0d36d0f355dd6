"""The settings of one generation, checked before anything is spent."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from blackbox_mcts.billing.budget import Budget
from blackbox_mcts.errors import InputError, require_between, require_count
from blackbox_mcts.method import Method
from blackbox_mcts.provider import MAX_PROMPT_CHARACTERS, LogitProvider, Prompt
from blackbox_mcts.text.messages import calls_of, plain, text_of
from blackbox_mcts.tools.offer import Offer, ToolChoice, ToolLike

TOKENS_OF_A_CONTINUATION = 30
TOKENS_OF_A_REPLY = 2048
_TOKENS_OF_A_USUAL_REPLY = 256


@dataclass(frozen=True, kw_only=True)
class Job:
    method: Method | None = None
    max_tokens: int | None = None
    max_thinking_tokens: int = 2048
    temperature: float | None = None
    top_p: float | None = None
    max_sentences: int | None = None
    stop: str | Sequence[str] = ()
    n: int = 1
    seed: int | None = None
    min_score: float = 0.5
    min_confidence: float | None = None
    budget: Budget | None = None
    cache: str | PathLike[str] | None = None
    request_fields: Mapping[str, Any] | None = None
    logprobs: int | None = None
    tools: Sequence[ToolLike] | None = None
    tool_choice: ToolChoice | None = None
    grounded_arguments: bool = False

    def __post_init__(self) -> None:
        if self.request_fields is not None and _json_copy(self.request_fields) is None:
            raise InputError("request_fields is no JSON object; pass a dictionary, such as {'tools': [...]}.")
        if self.offer is None and self.tool_choice not in (None, "auto", "none"):
            raise InputError("tool_choice needs tools to choose from; pass them too.")
        if self.logprobs is not None:
            require_count("logprobs", self.logprobs, least=0, most=20)
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens, most=100_000)
        require_count("max_thinking_tokens", self.max_thinking_tokens, most=100_000)
        if self.temperature is not None:
            require_between("temperature", self.temperature, 0, 100)
        if self.top_p is not None:
            require_between("top_p", self.top_p, 0.01, 1)
        require_count("n", self.n, most=1000)
        require_between("min_score", self.min_score, 0, 1)
        if self.min_confidence is not None:
            require_between("min_confidence", self.min_confidence, 0, 1)
        if self.max_sentences is not None:
            require_count("max_sentences", self.max_sentences)
        if self.seed is not None:
            require_count("seed", self.seed, least=0, most=2**64)
        if not all(isinstance(stop, str) and stop for stop in self.stops):
            raise InputError(f"stop is {self.stop!r}; pass strings that are not empty.")
        if not isinstance(self.method, Method | None):
            raise InputError(
                f"method is {self.method!r}; pass MCTS(), PPLMCTS(), Rerank(), Sample() or your own Method."
            )
        if not isinstance(self.budget, Budget | None):
            raise InputError(f"budget is {self.budget!r}; pass a Budget, such as Budget(max_requests=100).")

    @functools.cached_property
    def offer(self) -> Offer | None:
        fields = self.request_fields or {}
        tools = self.tools or fields.get("tools")
        if not tools:
            return None
        choice, allows_several = self.tool_choice or fields.get("tool_choice"), fields.get("parallel_tool_calls", True)
        return Offer(tools, choice, allows_several=allows_several, grounds_arguments=self.grounded_arguments)

    def prompt_for(self, prompt: Prompt) -> str | list[dict[str, Any]]:
        """Checked. Tools are offered only in a chat, so with `tools` a string is a user's message."""
        return checked_prompt(
            [{"role": "user", "content": prompt}] if self.tools and isinstance(prompt, str) else prompt
        )

    @property
    def fields(self) -> dict[str, Any]:
        """Those that every request has."""
        return dict(self.request_fields or {}) | (self.offer.fields if self.offer and self.tools else {})

    def length_limit(self, *, runs_to_its_end: bool) -> int:
        return self.max_tokens or (TOKENS_OF_A_REPLY if runs_to_its_end else TOKENS_OF_A_CONTINUATION)

    def expected_length(self, limit: int) -> int:
        """What to plan for. A limit that the user did not set says nothing about the reply."""
        return limit if self.max_tokens else min(limit, _TOKENS_OF_A_USUAL_REPLY)

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())


def checked_provider(provider: object) -> LogitProvider:
    if not isinstance(provider, LogitProvider):
        raise InputError(f"{provider!r} is no provider; pass a TransformersProvider, RemoteProvider or LogitProvider.")
    return provider


def checked_prompt(prompt: Prompt) -> str | list[dict[str, Any]]:
    """A copy that the caller cannot change under a running search."""
    if not isinstance(prompt, str) and not (isinstance(prompt, Sequence) and prompt):
        raise InputError("the prompt has the wrong form; pass a string, or messages with a `role` and a `content`.")
    messages = [] if isinstance(prompt, str) else [_checked_message(each, at) for at, each in enumerate(prompt, 1)]
    text = prompt if isinstance(prompt, str) else "".join(text_of(each) + calls_of(each) for each in messages)
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"the prompt has more than {MAX_PROMPT_CHARACTERS:,} characters; shorten it.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("the prompt is not valid text; pass it as UTF-8.") from None
    return prompt if isinstance(prompt, str) else messages


def _checked_message(message: object, number: int) -> dict[str, Any]:
    copy = _json_copy(message)
    content = copy and copy.get("content")
    is_parts = isinstance(content, list) and all(map(_is_part, content))
    is_a_call = copy and content is None and copy.get("role") == "assistant"
    if not copy or not isinstance(copy.get("role"), str) or not (isinstance(content, str) or is_parts or is_a_call):
        raise InputError(
            f"message {number} of the prompt has the wrong form; pass a dictionary with a `role` and a `content`, "
            "which is a text or a list of parts that each have a `type`."
        )
    return plain(copy)


def _is_part(part: object) -> bool:
    kind = part.get("type") if isinstance(part, dict) else None
    return isinstance(part, dict) and isinstance(kind, str) and (kind != "text" or isinstance(part.get("text"), str))


def _json_copy(fields: object) -> dict[str, Any] | None:
    try:
        return json.loads(json.dumps(dict(fields))) if isinstance(fields, Mapping) else None
    except (TypeError, ValueError, RecursionError):
        return None
