"""From a request's body to a search. A body can add to the server's rules, but not weaken them, and loads nothing."""

import dataclasses
import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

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
from blackbox_mcts.serving.body import Body, Message, PassedOn, Rules, read_body
from blackbox_mcts.serving.fields import FieldError, Json
from blackbox_mcts.text.messages import text_of
from blackbox_mcts.text.words import split_words

_LONGEST_SCHEMA = 20_000  # Characters.
_METHODS = {method.name: method for method in (MCTS(), PPLMCTS(), Rerank(), Sample(), Vote())}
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


def has_rules(fields: Json) -> bool:
    """Whether it has anything that could be slow to build or to check."""
    return not fields.keys().isdisjoint((*Rules.__struct_fields__, "answer", "label", "method", "tools"))


@dataclass(frozen=True, kw_only=True)
class CallReader:
    defaults: Options
    token_limit: int
    n_limit: int
    system: str | None
    always_chats: bool
    servers_scorers: Callable[[str | None], Sequence[Scorer]]  # From a source.
    callers_scorers: Callable[[str | None, str | None], Sequence[Scorer]]  # From a label and a source.

    def read(self, fields: Json, *, chat: bool) -> Call:
        body, wanted, passed_on = read_body(fields, "messages" if chat else "prompt")
        if body.max_completion_tokens is not None:
            body.max_tokens = body.max_completion_tokens
        for name, value, limit in (("max_tokens", body.max_tokens, self.token_limit), ("n", body.n, self.n_limit)):
            if (value or 0) > limit:
                raise FieldError(name, f"{name} is above this server's limit; pass {limit} or less.")
        prompts = [checked_prompt(self._under_our_system(prompt)) for prompt in _prompts(body)]
        if len(prompts) > 1 and body.stream:
            raise FieldError("prompt", "a stream has one prompt; send a request for each.")
        written = json.dumps(msgspec.to_builtins(wanted), ensure_ascii=False)
        rules = _kept_rules(written) if len(written) <= _LONGEST_KEPT else _rules(wanted)
        ours = self.servers_scorers(wanted.source)
        _require_harmless(rules, ours)
        return Call(
            prompts=list(prompts),
            servers_scorers=ours,
            callers_scorers=[*self.callers_scorers(body.label, wanted.source), *rules],
            rules_as_written=written,
            job=Job(**self.defaults | self._options(body, chat=chat) | Options(request_fields=_in_effect(passed_on))),
            streams=body.stream,
            streams_usage=bool(body.stream_options.get("include_usage")),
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

    def _options(self, body: Body, *, chat: bool) -> Options:
        given = {"max_tokens": body.max_tokens, "n": body.n, "temperature": body.temperature, "top_p": body.top_p}
        options: Any = {name: value for name, value in given.items() if value is not None}
        if body.top_p is not None and 0 <= body.top_p < _NARROWEST_TOP_P:
            options["top_p"] = _NARROWEST_TOP_P
        if body.seed is not None:
            options["seed"] = body.seed % 2**64
        if body.grounded_arguments:  # A caller cannot turn the server's off.
            options["grounded_arguments"] = True
        if body.min_confidence is not None:
            options["min_confidence"] = max(body.min_confidence, self.defaults["min_confidence"] or 0)
        if chat and not self.defaults["max_tokens"] and self.token_limit < TOKENS_OF_A_REPLY:
            options.setdefault("max_tokens", self.token_limit)
        stops = [*self.defaults["stop"], *filter(None, [body.stop] if isinstance(body.stop, str) else body.stop)]
        checked: Options = options
        return checked | Options(stop=stops, method=self._method(body), logprobs=_logprobs(body))

    def _method(self, body: Body) -> Method:
        method: Any = self.defaults["method"]
        if (name := body.method) is not None and name != method.name:
            if name not in _METHODS:
                raise FieldError("method", f"there is no method {name!r:.50}; pass one of {', '.join(_METHODS)}.")
            method = _METHODS[name]
        given = {"effort": body.effort, "answer": body.answer}
        settings = {setting: value for setting, value in given.items() if value is not None}
        for setting in (each for each in settings if not hasattr(method, each)):
            raise FieldError(setting, f"the method {method.name} has no {setting}; leave it out.")
        tuned: Method = dataclasses.replace(method, **settings)
        return tuned


def _prompts(body: Body) -> Sequence[Prompt]:
    if body.prompt is not None:
        return [body.prompt] if isinstance(body.prompt, str) else body.prompt
    return [list(map(_message, body.messages or ()))]


def _message(given: Message) -> Json:
    others = {"name": given.name, "tool_calls": given.tool_calls, "tool_call_id": given.tool_call_id}
    if given.tool_calls:
        others |= {"reasoning_content": given.reasoning_content, "reasoning_details": given.reasoning_details}
    content = given.content if given.content is not None or given.tool_calls else ""
    kept = {name: value for name, value in others.items() if value}
    return {"role": given.role.replace("developer", "system"), "content": content} | kept


def _in_effect(given: PassedOn) -> Json:
    """Without those that change nothing."""
    fields = {name: value for name, value in msgspec.structs.asdict(given).items() if value or value is False}
    return {name: value for name, value in fields.items() if given.tools or "tool" not in name}


def _logprobs(body: Body) -> int | None:
    """A switch on the chat route, and a count on the other."""
    if isinstance(body.logprobs, bool):
        return body.top_logprobs if body.logprobs else None
    return body.logprobs


def _rules(wanted: Rules) -> tuple[Scorer, ...]:
    rules = list[Scorer]()
    if wanted.regex:
        rules.append(Regex(wanted.regex))
    if wanted.forbid:
        rules.append(Forbid(wanted.forbid, on_fail=wanted.on_fail))
    if wanted.keywords:
        rules.append(Keywords(_words(wanted.keywords)))
    if wanted.ban:
        rules.append(Ban(_words(wanted.ban), on_fail=wanted.on_fail))
    if wanted.choices:
        rules.append(Choice(_words(wanted.choices)))
    if wanted.private:
        rules.append(Private(None if wanted.private is True else wanted.private, on_fail=wanted.on_fail))
    if wanted.rules:
        rules += [rule for rule, _ in terms_of(parse_rules(_short_enough("rules", wanted.rules)))]
    if wanted.schema is not None:
        rules.append(JsonSchema(_short_enough("response_format", wanted.schema), source=wanted.source))
    require_compatible(rules)
    return tuple(rules)


@functools.lru_cache(_KEPT_RULES)
def _kept_rules(written: str) -> tuple[Scorer, ...]:
    return _rules(msgspec.convert(json.loads(written), Rules))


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
