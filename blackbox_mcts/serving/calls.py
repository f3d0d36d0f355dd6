"""From a request's body to a search. A body chooses among what the flags allow, and can name nothing to load."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox_mcts import MCTS, PPLMCTS, Ban, Choice, Forbid, Keywords, Regex, Rerank, Sample, Scorer, Vote
from blackbox_mcts.constraints.data import parse_rules
from blackbox_mcts.constraints.json.schema import JsonSchema
from blackbox_mcts.generation import Options
from blackbox_mcts.job import TOKENS_OF_A_REPLY, Job, checked_prompt
from blackbox_mcts.method import Method
from blackbox_mcts.provider import Prompt
from blackbox_mcts.serving.fields import PASSED_ON, FieldError, Json, require_known
from blackbox_mcts.text.words import split_words

_LONGEST_SCHEMA = 20_000  # Characters.
_METHODS = {each.name: each for each in (MCTS(), PPLMCTS(), Rerank(), Sample(), Vote())}


@dataclass(frozen=True, kw_only=True)
class Call:
    prompts: list[Prompt]
    scorer: Scorer | None
    job: Job
    streams: bool
    streams_usage: bool


@dataclass(frozen=True, kw_only=True)
class CallReader:
    defaults: Options
    token_limit: int
    n_limit: int
    prompt_of: Callable[[Prompt], Prompt]
    scorer_of: Callable[[str | None, Sequence[Scorer], str | None], Scorer | None]  # A label, rules and a source.

    def read(self, body: Json, *, chat: bool) -> Call:
        require_known(body, "messages" if chat else "prompt")
        if "max_completion_tokens" in body:
            body["max_tokens"] = body["max_completion_tokens"]
        for name, limit in (("max_tokens", self.token_limit), ("n", self.n_limit)):
            if body.get(name, 0) > limit:
                raise FieldError(name, f"{name} is above this server's limit; pass {limit} or less.")
        prompts = [checked_prompt(self.prompt_of(prompt)) for prompt in _prompts(body)]
        if len(prompts) > 1 and body.get("stream"):
            raise FieldError("prompt", "a stream has one prompt; send a request for each.")
        scorer, method = self.scorer_of(body.get("label"), _constraints(body), body.get("source")), self._method(body)
        own: Any = {name: body[name] for name in ("max_tokens", "n", "temperature", "top_p") if name in body}
        own |= {"seed": body["seed"] % 2**64} if "seed" in body else {}
        stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop", [])
        own |= Options(stop=[*self.defaults["stop"], *filter(None, stops)], method=method)
        own |= Options(request_fields=_passed_on(body), logprobs=_logprobs(body))
        if chat and not (self.defaults["max_tokens"] or "max_tokens" in own) and self.token_limit < TOKENS_OF_A_REPLY:
            own["max_tokens"] = self.token_limit
        return Call(
            prompts=list(prompts),
            scorer=scorer,
            job=Job(**self.defaults | own),
            streams=body.get("stream", False),
            streams_usage=bool(body.get("stream_options", {}).get("include_usage")),
        )

    def _method(self, body: Json) -> Method:
        method: Any = self.defaults["method"]
        if (name := body.get("method", method.name)) != method.name:
            if name not in _METHODS:
                raise FieldError("method", f"there is no method {name!r:.50}; pass one of {', '.join(_METHODS)}.")
            method = _METHODS[name]
        settings = {setting: body[setting] for setting in ("effort", "answer") if setting in body}
        for setting in (each for each in settings if not hasattr(method, each)):
            raise FieldError(setting, f"the method {method.name} has no {setting}; leave it out.")
        tuned: Method = dataclasses.replace(method, **settings)
        return tuned


def _prompts(body: Json) -> list[Prompt]:
    if "prompt" in body:
        return [body["prompt"]] if isinstance(body["prompt"], str) else body["prompt"]
    return [[_message(each) for each in body["messages"]]]


def _message(given: Json) -> Json:
    """Clients send our own fields back with the history, and strict hosts refuse those."""
    kept = {name: given[name] for name in ("name", "tool_calls", "tool_call_id") if given.get(name)}
    content = given.get("content") if given.get("content") is not None or "tool_calls" in kept else ""
    reasoning = (
        {"reasoning_content": given["reasoning_content"]}
        if "tool_calls" in kept and given.get("reasoning_content")
        else {}
    )
    return {"role": given["role"].replace("developer", "system"), "content": content} | kept | reasoning


def _passed_on(body: Json) -> Json:
    """Without those that change nothing."""
    fields = {name: body[name] for name in PASSED_ON if body.get(name) or body.get(name) is False}
    return {name: value for name, value in fields.items() if "tools" in fields or "tool" not in name}


def _logprobs(body: Json) -> int | None:
    """A switch on the chat route, and a count on the other."""
    asked = body.get("logprobs", False)
    alternatives: int = body.get("top_logprobs", 0) if asked is True else asked
    return None if asked is False else alternatives


def _constraints(body: dict[str, Any]) -> list[Scorer]:
    constraints: list[Scorer] = [
        kind(body[name]) for name, kind in (("regex", Regex), ("forbid", Forbid)) if body.get(name)
    ]
    for name, kind in (("keywords", Keywords), ("ban", Ban), ("choices", Choice)):
        if words := body.get(name):
            constraints.append(kind(split_words([words]) if isinstance(words, str) else words))
    if rules := body.get("rules"):
        if len(json.dumps(rules)) > _LONGEST_SCHEMA:
            raise FieldError("rules", f"the rules are too long; keep them to {_LONGEST_SCHEMA:,} characters.")
        constraints.append(parse_rules(rules))
    wanted = body.get("response_format", {"type": "text"})
    if wanted["type"] != "text":
        schema = wanted["json_schema"]["schema"] if wanted["type"] == "json_schema" else {"type": "object"}
        if len(json.dumps(schema)) > _LONGEST_SCHEMA:
            raise FieldError("response_format", f"the schema is too long; keep it to {_LONGEST_SCHEMA:,} characters.")
        constraints.append(JsonSchema(schema, source=body.get("source")))
    return constraints
