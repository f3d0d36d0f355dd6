"""From a request's body to a search. A body can add to the server's rules, but not weaken them, and loads nothing."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from blackbox_mcts import (
    MCTS,
    PPLMCTS,
    Ban,
    Choice,
    Constraint,
    Count,
    Forbid,
    InputError,
    Keywords,
    Private,
    Regex,
    Rerank,
    Sample,
    Scorer,
    Vote,
)
from blackbox_mcts.constraints.conflicts import require_compatible
from blackbox_mcts.constraints.data import parse_rules
from blackbox_mcts.constraints.json.schema import JsonSchema
from blackbox_mcts.generation import Options
from blackbox_mcts.job import TOKENS_OF_A_REPLY, Job, checked_prompt
from blackbox_mcts.method import Method
from blackbox_mcts.provider import Prompt
from blackbox_mcts.scorer import terms_of
from blackbox_mcts.serving.fields import PASSED_ON, FieldError, Json, require_known
from blackbox_mcts.text.messages import text_of
from blackbox_mcts.text.words import split_words

_LONGEST_SCHEMA = 20_000  # Characters.
_METHODS = {method.name: method for method in (MCTS(), PPLMCTS(), Rerank(), Sample(), Vote())}
_RULE_FIELDS = ("regex", "forbid", "keywords", "ban", "choices", "private", "on_fail", "rules", "response_format")
_KEPT_RULES = 128  # Sets of them, for the callers who send the same each time.
_LONGEST_KEPT = 100_000  # Characters.
_NARROWEST_TOP_P = 0.01


@dataclass(frozen=True, kw_only=True)
class Call:
    prompts: list[Prompt]
    servers_scorers: Sequence[Scorer]
    callers_scorers: Sequence[Scorer]
    rules_as_written: str  # The caller's.
    job: Job
    streams: bool
    streams_usage: bool


def has_rules(body: Json) -> bool:
    """Whether it has anything that could be slow to build or to check."""
    return not body.keys().isdisjoint((*_RULE_FIELDS, "answer", "source", "label", "method", "tools"))


@dataclass(frozen=True, kw_only=True)
class CallReader:
    defaults: Options
    token_limit: int
    n_limit: int
    system: str | None
    always_chats: bool
    servers_scorers: Callable[[str | None], Sequence[Scorer]]  # From a source.
    callers_scorers: Callable[[str | None, str | None], Sequence[Scorer]]  # From a label and a source.

    def read(self, body: Json, *, chat: bool) -> Call:
        require_known(body, "messages" if chat else "prompt")
        if "max_completion_tokens" in body:
            body["max_tokens"] = body["max_completion_tokens"]
        for name, limit in (("max_tokens", self.token_limit), ("n", self.n_limit)):
            if body.get(name, 0) > limit:
                raise FieldError(name, f"{name} is above this server's limit; pass {limit} or less.")
        prompts = [checked_prompt(self._under_our_system(prompt)) for prompt in _prompts(body)]
        if len(prompts) > 1 and body.get("stream"):
            raise FieldError("prompt", "a stream has one prompt; send a request for each.")
        source = body.get("source")
        written = json.dumps(
            {name: body[name] for name in (*_RULE_FIELDS, "source") if name in body}, ensure_ascii=False
        )
        rules = _kept_rules(written) if len(written) <= _LONGEST_KEPT else _rules(written)
        ours = self.servers_scorers(source)
        _require_harmless(rules, ours)
        return Call(
            prompts=list(prompts),
            servers_scorers=ours,
            callers_scorers=[*self.callers_scorers(body.get("label"), source), *rules],
            rules_as_written=written,
            job=Job(**self.defaults | self._options(body, chat=chat)),
            streams=body.get("stream", False),
            streams_usage=bool(body.get("stream_options", {}).get("include_usage")),
        )

    def _under_our_system(self, prompt: Prompt) -> Prompt:
        """The caller's own system message follows ours in the same turn, since many templates take only one."""
        if isinstance(prompt, str) and not self.always_chats:
            return prompt
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
        if self.system is None:
            return messages
        theirs = [text_of(messages.pop(0))] if messages[0]["role"] == "system" else []
        return [{"role": "system", "content": "\n\n".join((self.system, *theirs))}, *messages]

    def _options(self, body: Json, *, chat: bool) -> Options:
        options: Any = {name: body[name] for name in ("max_tokens", "n", "temperature", "top_p") if name in body}
        if 0 <= options.get("top_p", 1) < _NARROWEST_TOP_P:
            options["top_p"] = _NARROWEST_TOP_P
        if "seed" in body:
            options["seed"] = body["seed"] % 2**64
        if body.get("grounded_arguments"):  # A caller cannot turn the server's off.
            options["grounded_arguments"] = True
        if "min_confidence" in body:
            options["min_confidence"] = max(body["min_confidence"], self.defaults["min_confidence"] or 0)
        if chat and not (self.defaults["max_tokens"] or "max_tokens" in body) and self.token_limit < TOKENS_OF_A_REPLY:
            options["max_tokens"] = self.token_limit
        stops = [body["stop"]] if isinstance(body.get("stop"), str) else body.get("stop", [])
        fields: Options = options | {"request_fields": _passed_on(body), "logprobs": _logprobs(body)}
        return fields | Options(stop=[*self.defaults["stop"], *filter(None, stops)], method=self._method(body))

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
    thoughts = ("reasoning_content", "reasoning_details") if "tool_calls" in kept else ()
    reasoning = {name: given[name] for name in thoughts if given.get(name)}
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


def _rules(written: str) -> tuple[Scorer, ...]:
    body = json.loads(written)
    on_fail, rules = body.get("on_fail"), list[Scorer]()
    if body.get("regex"):
        rules.append(Regex(body["regex"]))
    if body.get("forbid"):
        rules.append(Forbid(body["forbid"], on_fail=on_fail))
    if body.get("keywords"):
        rules.append(Keywords(_words(body["keywords"])))
    if body.get("ban"):
        rules.append(Ban(_words(body["ban"]), on_fail=on_fail))
    if body.get("choices"):
        rules.append(Choice(_words(body["choices"])))
    if body.get("private"):
        rules.append(Private(None if body["private"] is True else body["private"], on_fail=on_fail))
    if body.get("rules"):
        rules += [rule for rule, _ in terms_of(parse_rules(_short_enough("rules", body["rules"])))]
    wanted = body.get("response_format", {"type": "text"})
    if wanted["type"] != "text":
        schema = wanted["json_schema"]["schema"] if wanted["type"] == "json_schema" else {"type": "object"}
        rules.append(JsonSchema(_short_enough("response_format", schema), source=body.get("source")))
    require_compatible(rules)
    return tuple(rules)


_kept_rules = functools.lru_cache(_KEPT_RULES)(_rules)


def _words(given: str | list[str]) -> list[str]:
    return split_words([given]) if isinstance(given, str) else given


def _short_enough(field: str, value: Any) -> Any:
    if len(json.dumps(value)) > _LONGEST_SCHEMA:
        raise FieldError(field, f"{field} is too long; keep it to {_LONGEST_SCHEMA:,} characters.")
    return value


def _require_harmless(rules: Sequence[Scorer], servers: Sequence[Scorer]) -> None:
    """The error names none of the server's rules."""
    ours = [term for scorer in servers for term, _ in terms_of(scorer)] if rules else []
    recases = any(isinstance(rule, Constraint) and rule.recase for rule in rules)
    if recases and any(isinstance(term, Constraint) and not isinstance(term, Ban | Count | Keywords) for term in ours):
        raise FieldError("rules", "this server's rules read the model's own letter case; leave letter_case out.")
    try:
        require_compatible([*ours, *rules])
    except InputError:
        raise FieldError(None, "a rule of the request clashes with one of this server's; leave it out.") from None
