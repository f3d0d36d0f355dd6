"""One small job for each thing that users ask of an endpoint. `probe` runs them, as do the tests of real servers."""

import contextlib
import json
import math
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from blackbox_adapters.remote.provider import RemoteProvider
from blackbox_mcts import (
    PPLMCTS,
    Ban,
    BlackboxError,
    Budget,
    Choice,
    InputError,
    JsonSchema,
    Meter,
    Query,
    Result,
    Sampling,
    agenerate,
)
from blackbox_mcts.errors import BudgetError
from blackbox_mcts.provider import Prompt
from blackbox_mcts.scorer import ScorerLike

# The real prices are unknown, so the cap is reckoned at those of a large hosted model, in dollars a million tokens.
CAP = Budget(max_cost=0.05, price_in=3, price_out=15)

_THINKING_TOKENS = 400  # With more, one request of a reasoning model could take most of the cap.
_MOST_REQUESTS = 16  # For one generation, so that a job which keeps failing leaves money for the others.
_CAPITAL = {"type": "object", "properties": {"capital": {"type": "string"}}, "required": ["capital"]}
_WEATHER = {
    "name": "get_weather",
    "description": "The weather in a city.",
    "strict": True,
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Oslo", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
}


@dataclass(frozen=True)
class Outcome:
    works: bool | None  # None if it was not tried.
    detail: str


class Trial:
    """One endpoint, and what has been spent on it. It raises `BudgetError` for a job that the cap cuts short."""

    def __init__(self, provider: RemoteProvider, *, takes_messages: bool, context: int | None) -> None:
        self.provider, self.takes_messages, self.context = provider, takes_messages, context
        self.requests, self.cost = 0, 0.0

    @property
    def budget_left(self) -> Budget:
        return replace(CAP, max_cost=max(0.0, (CAP.max_cost or 0) - self.cost))

    def count(self, meter: Meter) -> None:
        self.requests += meter.spent.requests
        self.cost += CAP.cost(meter.spent) or 0

    def prompt(self, request: str) -> Prompt:
        return [{"role": "user", "content": request}] if self.takes_messages else f"{request}\nAnswer:"

    async def generate(self, prompt: Prompt, scorer: ScorerLike | None = None, **options: Any) -> Result:
        samples = (await self.provider.capabilities_for(Query(prompt))).samples  # If not, a token is a request.
        budget, result = replace(self.budget_left, max_requests=_MOST_REQUESTS if samples else None), None
        options |= {"seed": 0, "max_thinking_tokens": _THINKING_TOKENS, "budget": budget}
        try:
            result = await agenerate(prompt, self.provider, scorer, **options)
        except BlackboxError as error:
            result = error.partial
            raise
        finally:
            if result:
                self.requests += result.usage.requests
                self.cost += result.usage.cost or 0
        if result.finish_reason == "budget" and result.usage.requests < (budget.max_requests or math.inf) - 1:
            raise BudgetError("the cap was reached")
        return result


async def _ban(trial: Trial) -> Outcome:
    """It bans a word that the model has just used, so that there is something to mend."""
    request = "Describe the sea in one sentence."
    plain = await trial.generate(trial.prompt(request), temperature=0, max_tokens=24)
    words = [word for word in re.findall(r"(?<= )[a-z]{4,}(?=[ ,.])", plain.text) if word not in request]
    if not words:
        return Outcome(None, "the model wrote no word to ban")
    result = await trial.generate(trial.prompt(request), Ban(words[:1]), temperature=0, max_tokens=24)
    return _outcome_of(result, f"it avoided {words[0]!r}")


async def _schema(trial: Trial) -> Outcome:
    """The request does not name the key, so only the schema can tell the model."""
    result = await trial.generate(trial.prompt("What is the capital of France?"), JsonSchema(_CAPITAL), max_tokens=60)
    return _outcome_of(result, f"it wrote {json.dumps(result.value):.60}")


async def _choice(trial: Trial) -> Outcome:
    prompt = trial.prompt("What is the capital of France? Answer in one word.")
    result = await trial.generate(prompt, Choice(["Rome", "Paris"]), max_tokens=24)
    return _outcome_of(result, f"it chose {result.value}")


async def _tool_call(trial: Trial) -> Outcome:
    if not trial.takes_messages:
        return Outcome(False, "it takes no chat messages")
    fields = {"tools": [{"type": "function", "function": _WEATHER}], "tool_choice": "required"}
    prompt = trial.prompt("What is the weather in Oslo?")
    result = await trial.generate(prompt, request_fields=fields, temperature=0, max_tokens=60)
    if not result.tool_calls:
        remedy = "check that the model was trained for tools, and the server's chat template and tool parser"
        return Outcome(False, f"a call was required, and none came; {remedy}")
    function = result.tool_calls[0]["function"]
    return Outcome(function["name"] == _WEATHER["name"], f"it called {function['name']}({function['arguments']:.60})")


async def _hang_up(trial: Trial) -> Outcome:
    meter, length = Meter(trial.budget_left), 64
    query = Query(trial.prompt("Write a long story about a lighthouse."), top_k=0, meter=meter)
    how = Sampling(1, length=length, seed=0, temperature=0, needs_logprobs=False)
    try:
        async with contextlib.aclosing(trial.provider.stream(query, how)) as steps:
            await anext(steps, None)
    finally:
        trial.count(meter)
    if not (await trial.provider._client_for(query)).sender.streams:
        return Outcome(False, "it sends only whole replies")
    return Outcome(True, f"it streamed {meter.spent.generated_tokens} of {length} tokens before the hang-up")


async def _ppl_mcts(trial: Trial) -> Outcome:
    def likes_it_clean(text: str) -> float:
        return 0.9 if "clean" in text else 0.1

    method = PPLMCTS(simulations=4)
    result = await trial.generate("The hotel room was", likes_it_clean, method=method, max_tokens=3, min_score=0)
    return _outcome_of(result, f"it wrote {result.text!r}")


async def _overflow(trial: Trial) -> Outcome:
    """Where the context is unknown, a long prompt might be accepted, and billed."""
    if trial.context is None:
        return Outcome(None, "the server does not state its context")
    try:
        await trial.generate(trial.prompt("a" + " a" * min(trial.context, 2**21)), max_tokens=1)
    except InputError as error:
        return Outcome("shorten the prompt" in str(error), getattr(error, "public", str(error)))
    return Outcome(False, "it took a prompt that is longer than its context, and so must have cut it")


def _outcome_of(result: Result, success: str) -> Outcome:
    if result.finish_reason == "budget":
        return Outcome(False, f"not satisfied after {result.usage.requests} requests")
    return Outcome(True, success) if result.satisfied else Outcome(False, f"not satisfied: {result.reason}")


JOBS: dict[str, Callable[[Trial], Awaitable[Outcome]]] = {
    "ban": _ban,
    "schema": _schema,
    "choice": _choice,
    "tool call": _tool_call,
    "hang-up": _hang_up,
    "ppl-mcts": _ppl_mcts,
    "overflow": _overflow,
}


async def run_job(name: str, trial: Trial) -> Outcome:
    try:
        return await JOBS[name](trial)
    except BudgetError:
        return Outcome(None, "the cap on the probe's cost was reached")
    except BlackboxError as error:
        return Outcome(False, str(error))
