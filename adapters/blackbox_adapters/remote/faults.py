"""Sorts a server's failures into those that pass, those of one request, and those that last."""

import email.utils
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from blackbox_adapters.remote.endpoint import KEY_VARIABLE
from blackbox_mcts import InputError, ProviderError

LONGEST_WAIT = 120  # Seconds of Retry-After that are still worth waiting.
ATTEMPTS = 8

_NO_CREDIT = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
)
_FILTERED = ("content_filter", "content_policy_violation", "invalid_prompt")
_ABOUT_A_KEY = re.compile(r"(?i)key|auth|credential|(invalid|bad|expired) token")
_OVERFLOW = ("exceed_context_size_error", "context_length_exceeded")
_OVERFLOW_WORDS = ("context length", "context size", "context window", "`inputs` tokens +", "`inputs` must have less")


class PassingError(ProviderError):
    """Worth another attempt."""

    def __init__(self, message: str, *, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if the reply was lost, and so may have been billed.
        self.retry_after = retry_after


class UnreachableError(PassingError):
    """No connection, so the server saw nothing."""


class GarbledError(PassingError):
    """A reply that is not what this wire format sends."""


class InvalidOutputError(ProviderError):
    """llama.cpp sampled bytes that are no UTF-8. The same request would fail again."""


class RejectedError(ProviderError):
    """The server will not take this request, but may take another."""

    def __init__(self, message: str, *, status: int, said: str = "", param: object = None) -> None:
        super().__init__(message)
        self.status, self.said, self.param = status, said, param
        is_for_chat = "chat model" in said or "beta api" in said  # As OpenAI and DeepSeek put it.
        self.blames_the_route = is_for_chat or (status in (404, 405) and "model" not in said.lower())


class PromptError(InputError):
    """The server will not take this prompt. `public` says so without the server's address or words."""

    def __init__(self, public: str, cause: object) -> None:
        super().__init__(f"{public} ({cause})")
        self.public = public


class NotContinuedError(ProviderError):
    """The server takes a final assistant message for a finished turn."""


class TooLongError(RejectedError):
    """The prefix does not fit the model's context."""


def error_in(body: Any) -> Any:
    """Gateways also report errors inside a 200, at the top or in a choice."""
    if isinstance(body, list) and len(body) == 1 and isinstance(body[0], dict):  # Gemini's.
        return body[0].get("error")
    if not isinstance(body, dict):
        return None
    choices = body.get("choices")
    for part in (body, *(choices if isinstance(choices, list) else ())):
        if isinstance(part, dict) and (part.get("error") or "error" in (part.get("finish_reason"), part.get("object"))):
            return part.get("error") or part
    return None


def classify(status: int, headers: Mapping[str, str], body: Any, where: str, redact: Callable[[str], str]) -> Exception:
    """`body` is the parsed reply, or None if it was no JSON."""
    error = error_in(body) or body
    fields = error if isinstance(error, dict) else {}
    if status == 200:
        code = fields.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    detail = fields.get("message") or fields.get("detail") or (error if isinstance(error, str) else "")
    if isinstance(body, dict) and isinstance(body.get("error"), str):
        detail = body.get("message") or detail
    upstream = fields["metadata"].get("raw") if isinstance(fields.get("metadata"), dict) else None  # OpenRouter's.
    said = " ".join(redact(f"{detail} {upstream or ''}").split())[:2000]
    answer = f"{where} answered {status}" + (f" ({said[:300]})" if said else "")
    codes = fields.get("type"), fields.get("code")
    wait = _retry_after(headers)

    if any(code in _NO_CREDIT for code in codes) or (status == 402 and wait is None):
        return ProviderError(f"{answer}: the account has no credit or quota left; add some, or use another key.")
    if any(code in _FILTERED for code in codes) or (status == 403 and "moderation" in said):
        return PromptError("a content filter refused the prompt; change it.", answer)
    if status == 500 and "input is not supported" in said:  # llama.cpp, without a projector.
        return PromptError("this model reads text only; leave out the images, or use another model.", answer)
    if status == 401 or (status == 403 and (not said or _ABOUT_A_KEY.search(said))):
        return ProviderError(
            f"{answer}: the API key is missing or refused; set {KEY_VARIABLE}, or the variable named for this server."
        )
    if 300 <= status < 400:
        return RejectedError(f"{answer}, a redirect, which is never followed; pass the final URL.", status=status)
    if any(code in _OVERFLOW for code in codes) or (status < 429 and any(words in said for words in _OVERFLOW_WORDS)):
        return TooLongError(f"{answer}; shorten the prompt or lower max_tokens.", status=status)
    if status == 500 and said.startswith("Failed to parse input"):
        return InvalidOutputError(f"{answer}: the model wrote invalid UTF-8; try another seed.")
    passing = status in (402, 408, 409, 424, 429) or (status >= 500 and status != 501)
    if not {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing):
        remedy = "check the URL, the model's name and the api" + ", and the key's rights" * (status == 403)
        return RejectedError(f"{answer}; {remedy}.", status=status, said=said, param=fields.get("param"))
    if wait is not None and wait > LONGEST_WAIT:
        return ProviderError(f"{answer} and asks for a wait of {wait:.0f} s; try again then.")
    remedy = "lower the concurrency or the requests per minute" if status == 429 else "check the server, or try later"
    return PassingError(f"{answer}; {remedy}.", status=status, retry_after=wait)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            date = email.utils.parsedate_tz(headers.get(name, ""))
            seconds = email.utils.mktime_tz(date) - time.time() if date else math.nan
        if math.isfinite(seconds):
            return max(0.0, seconds)
    return None
