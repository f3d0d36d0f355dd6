"""How every failure becomes an error in OpenAI's shape, with none of the model's text and nothing about its server."""

import logging
import math
from typing import NamedTuple

from aiohttp import web

from blackbox_mcts import BlackboxError, InputError, ProviderError
from blackbox_mcts.constraints.expressions import SlowCheckError
from blackbox_mcts.errors import describe
from blackbox_mcts.serving.fields import Json
from blackbox_mcts.serving.replies import error_body

log = logging.getLogger("blackbox_mcts")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Failure(NamedTuple):
    status: int
    body: Json
    headers: dict[str, str]


def explain(error: Exception) -> Failure:
    status, message = _status_and_message(error)
    body = error_body(status, message, getattr(error, "field", None), _code_of(error))
    if status in (429, 503):
        return Failure(status, body, {"Retry-After": str(math.ceil(getattr(error, "retry_after", None) or 1))})
    # The search has already retried, and a client that did so too would treble its cost.
    return Failure(status, body, {"x-should-retry": "false"} if status >= 500 else {})


def _status_and_message(error: Exception) -> tuple[int, str]:
    if isinstance(error, Refusal):
        return error.status, str(error)
    if isinstance(error, web.HTTPException):
        return error.status, f"{error.reason}; POST to /v1/chat/completions, /v1/completions or /v1/responses."
    if isinstance(error, InputError | SlowCheckError):
        return 400, getattr(error, "public", str(error))
    # The cause may name the operator's endpoint or code, so it goes to the operator alone.
    log.warning("A request failed: %s", error if isinstance(error, BlackboxError) else describe(error))
    if not isinstance(error, ProviderError):
        return 500, "the search failed; try again, or see the server's output."
    if getattr(error, "status", None) == 429:
        return 429, "the model's rate limit is reached; try again shortly."
    return 502, "the model failed; try again, or see the server's output."


def _code_of(error: Exception) -> str | None:
    return getattr(error, "code", None) if isinstance(error, InputError) else None
