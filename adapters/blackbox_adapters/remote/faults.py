"""Sorts a server's failures into those that pass, those of one request, and those that last."""

import email.utils
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any

from blackbox_adapters.remote.endpoint import KEY_VARIABLE
from blackbox_adapters.remote.services import Meaning, meaning_of
from blackbox_mcts import InputError, ProviderError

LONGEST_WAIT = 120  # Seconds of Retry-After that are still worth waiting.
ATTEMPTS = 8

_ABOUT_A_KEY = re.compile(r"(?i)key|auth|credential|(invalid|bad|expired) token")


class PassingError(ProviderError):
    """A fault that is worth another attempt, such as a rate limit. A user gets it once the attempts are used up.

    Attributes:
        status: The HTTP status. None if the reply was lost, and so may have been billed.
        retry_after: The seconds that the server asked to wait, if it said.
    """

    def __init__(self, message: str, *, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class UnreachableError(PassingError):
    """No connection, so the server saw nothing."""


class GarbledError(PassingError):
    """A reply that is not what this wire format sends."""


class InvalidOutputError(ProviderError):
    """llama.cpp sampled bytes that are no UTF-8. The same request would fail again."""


class InvalidJsonError(ProviderError):
    """The model's reply failed the server's own check of the schema. That says nothing against the request."""

    def __init__(self, message: str, *, reply: str) -> None:
        super().__init__(message)
        self.reply = reply


class RejectedError(ProviderError):
    """The server will not take this request, but may take another."""

    def __init__(
        self, message: str, *, status: int, said: str = "", param: object = None, meaning: Meaning | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.said, self.param, self.meaning = status, said, param, meaning
        self.blames_the_route = meaning is Meaning.CHAT_ONLY or (status in (404, 405) and "model" not in said.lower())


class PromptError(InputError):
    """The server will not take this prompt. `public` says so without the server's address or words."""

    def __init__(self, public: str, cause: object, *, code: str | None = None) -> None:
        super().__init__(f"{public} ({cause})")
        self.public = public
        self.code = code  # As in OpenAI's errors.


class NotContinuedError(ProviderError):
    """The server takes a final assistant message for a finished turn."""


class TooLongError(RejectedError):
    """The prefix does not fit the model's context."""


def error_in(body: Any) -> Any:
    """Errors also come inside a 200: at the top, in a choice, or as the reason why SGLang ended a reply."""
    if isinstance(body, list):  # Gemini wraps an error in a list, and a batch is a list of results.
        return next(filter(None, (error_in(part) for part in body if isinstance(part, dict))), None)
    if not isinstance(body, dict):
        return None
    finish = body["meta_info"].get("finish_reason") if isinstance(body.get("meta_info"), dict) else None
    if isinstance(finish, dict) and finish.get("type") == "abort":
        return finish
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
        code = fields.get("status_code") or fields.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    detail = fields.get("message") or fields.get("detail") or (error if isinstance(error, str) else "")
    if isinstance(body, dict) and isinstance(body.get("error"), str):
        detail = body.get("message") or detail
    upstream = fields["metadata"].get("raw") if isinstance(fields.get("metadata"), dict) else None  # OpenRouter's.
    said = " ".join(redact(f"{detail} {upstream or ''}").split())[:2000]
    answer = f"{where} answered {status}" + (f" ({said[:300]})" if said else "")
    meaning = meaning_of(status, (fields.get("type"), fields.get("code")), said)
    wait = _retry_after(headers)
    if wait is None:
        wait = _retry_delay(fields)

    if meaning is Meaning.NO_CREDIT or (status == 402 and wait is None):
        return ProviderError(f"{answer}: the account has no credit or quota left; add some, or use another key.")
    if meaning is Meaning.FILTERED_PROMPT:
        return PromptError("a content filter refused the prompt; change it.", answer, code="content_filter")
    if meaning is Meaning.TEXT_ONLY:
        return PromptError("this model reads text only; leave out the images, or use another model.", answer)
    if status == 401 or (status == 403 and (not said or _ABOUT_A_KEY.search(said))):
        return ProviderError(
            f"{answer}: the API key is missing or refused; set {KEY_VARIABLE}, or the variable named for this server."
        )
    if 300 <= status < 400:
        return RejectedError(f"{answer}, a redirect, which is never followed; pass the final URL.", status=status)
    if meaning is Meaning.TOO_LONG:
        return TooLongError(f"{answer}; shorten the prompt or lower max_tokens.", status=status)
    if meaning is Meaning.INVALID_UTF8:
        return InvalidOutputError(f"{answer}: the model wrote invalid UTF-8; try another seed.")
    if meaning is Meaning.INVALID_JSON:
        reply = str(fields.get("failed_generation") or "").encode(errors="replace").decode()
        return InvalidJsonError(f"{answer}; try another seed.", reply=reply)
    passing = meaning is Meaning.BUSY or status in (402, 408, 409, 424, 429) or (status >= 500 and status != 501)
    if not {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing):
        message = f"{answer}; {_remedy(status, meaning)}."
        return RejectedError(message, status=status, said=said, param=fields.get("param"), meaning=meaning)
    if wait is not None and wait > LONGEST_WAIT:
        return ProviderError(f"{answer} and asks for a wait of {wait:.0f} s; try again then.")
    remedy = "lower the concurrency or the requests per minute" if status == 429 else "check the server, or try later"
    return PassingError(f"{answer}; {remedy}.", status=status, retry_after=wait)


def _remedy(status: int, meaning: Meaning | None) -> str:
    if meaning is Meaning.NO_TOOLS:
        return "start the server with a parser for tool calls, or leave the tools out"
    if status == 403:
        return "check the URL, the model's name and the api, and the key's rights"
    return "check the URL, the model's name and the api"


def _retry_delay(error: Mapping[str, Any]) -> float | None:
    """Gemini's wait is among the error's details, as a duration such as "39s"."""
    details = error.get("details")
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict) and (delay := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)s", str(detail.get("retryDelay")))):
            return float(delay[1])
    return None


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
