"""The settings of one generation, checked before anything is spent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike

from blackbox_mcts.billing.budget import Budget
from blackbox_mcts.errors import InputError, require_between, require_count
from blackbox_mcts.method import Method
from blackbox_mcts.provider import LogitProvider, Prompt

MAX_PROMPT_CHARACTERS = 4_000_000
TOKENS_OF_A_CONTINUATION = 30
TOKENS_OF_A_REPLY = 512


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
    budget: Budget | None = None
    cache: str | PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.max_tokens is not None:
            require_count("max_tokens", self.max_tokens, most=100_000)
        require_count("max_thinking_tokens", self.max_thinking_tokens, most=100_000)
        if self.temperature is not None:
            require_between("temperature", self.temperature, 0, 100)
        if self.top_p is not None:
            require_between("top_p", self.top_p, 0.01, 1)
        require_count("n", self.n, most=1000)
        require_between("min_score", self.min_score, 0, 1)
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

    def length_limit(self, *, runs_to_its_end: bool) -> int:
        return self.max_tokens or (TOKENS_OF_A_REPLY if runs_to_its_end else TOKENS_OF_A_CONTINUATION)

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())


def checked_provider(provider: object) -> LogitProvider:
    if not isinstance(provider, LogitProvider):
        raise InputError(f"{provider!r} is no provider; pass a TransformersProvider, RemoteProvider or LogitProvider.")
    return provider


def checked_prompt(prompt: Prompt) -> str | list[dict[str, str]]:
    """A copy that the caller cannot change under a running search."""
    if not isinstance(prompt, str) and not (isinstance(prompt, Sequence) and prompt and all(map(_is_message, prompt))):
        raise InputError("the prompt has the wrong form; pass a string, or messages with a `role` and a `content`.")
    text = prompt if isinstance(prompt, str) else "".join(message["content"] for message in prompt)
    if len(text) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"the prompt has more than {MAX_PROMPT_CHARACTERS:,} characters; shorten it.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("the prompt is not valid text; pass it as UTF-8.") from None
    return prompt if isinstance(prompt, str) else [dict(message) for message in prompt]


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
