"""What a server has said that it will not take, so that it is not sent again."""

import logging
import re
from collections import deque
from collections.abc import Collection
from dataclasses import replace

from blackbox_adapters.remote.api import Api, Ask, Json
from blackbox_adapters.remote.faults import RejectedError
from blackbox_adapters.remote.schemas import SchemaForm
from blackbox_adapters.remote.services import Meaning
from blackbox_mcts.provider import Hints

SMALLEST_CAP_ON_K = 5

_LEAST_LENGTH = 16  # Tokens, on hosts that have a least.
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
_SAMPLERS = {"temperature", "top_p"}
_LOGPROBS = ("logprobs", "top_logprobs")
# A reply is still a reply without these. `n`, `stream` and the hints have fallbacks of their own.
_OPTIONAL = {
    *_LOGPROBS,
    *("temperature", "top_p", "top_k", "min_p", "seed", "random_seed", "frequency_penalty", "presence_penalty"),
    *("repeat_penalty", "repetition_penalty", "stream_options", "prompt_cache_key", "session_id", "return_token_ids"),
}
_OTHER_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens", "seed": "random_seed"}
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_THOUGHTS = ("reasoning_content", "reasoning_details")  # In earlier messages. Some need them, and some refuse them.
_UNKNOWN = re.compile(r"(?i)unsupported|not support|unknown|unrecogni[sz]ed|extra_forbidden|not (allowed|permitted)")
_A_LIMIT = re.compile(
    r"(?i)maximum|minimum|max allowed|at (most|least)|(less|greater) than|between|range|too \w+|must be|exceed|[<>]="
)
_STATED_MOST = re.compile(r"(?:max allowed:|or equal to|at most|<=|between 0 and|maximum (?:of|is)) ?([1-9]\d{0,5})\b")
_REMEMBERED_HINTS = 300

log = logging.getLogger("blackbox_mcts")


class Refusals:
    def __init__(self, api: Api) -> None:
        self.largest_top_k: int | None = None
        self.hints = deque[tuple[Hints, SchemaForm]](maxlen=_REMEMBERED_HINTS)
        self._api = api
        self._takes_one_sampler = api.service.takes_one_sampler
        self._has_warned_of_tools = False
        self._least_length = 1
        self._thoughts: set[str] = set()
        self._names: dict[str, str] = {}
        self._fields: dict[bool, set[str]] = {False: set(), True: set()}  # Some are refused only beside tools.

    @property
    def fields(self) -> list[str]:
        return sorted(self._fields[False] | self._names.keys())

    def within_limits(self, ask: Ask) -> Ask:
        how = replace(ask.how, length=self._least_length) if ask.how.length < self._least_length else ask.how
        top_k = min(ask.top_k, self.largest_top_k or ask.top_k)
        return replace(ask, how=how, top_k=top_k, form=self.best_form(ask.hints, not_before=ask.form))

    def best_form(self, hints: Hints, *, not_before: SchemaForm) -> SchemaForm:
        forms = [SchemaForm.AS_GIVEN] if hints.schema is None else self._api.schema_forms(hints.schema)
        untried = (form for form in forms if form >= not_before and (hints, form) not in self.hints)
        return next(untried, SchemaForm.WORDS)

    def acceptable(self, body: Json, ask: Ask) -> Json:
        refused = self._fields["tools" in ask.queries[0].fields] | self._fields[False]
        renamed = ((self._names.get(name, name), value) for name, value in body.items())
        kept = {name: value for name, value in renamed if name not in refused}
        if self._takes_one_sampler and kept.keys() >= _SAMPLERS:
            del kept["temperature" if kept["temperature"] == 1 else "top_p"]  # A temperature of 1 is the default.
        if self._thoughts and "messages" in kept:
            kept["messages"] = [
                {name: value for name, value in message.items() if name not in self._thoughts}
                for message in kept["messages"]
            ]
        return kept

    def learn(self, error: RejectedError, ask: Ask, ours: Json) -> Ask | None:
        """`ask`, if it is worth sending again now. `ours` is what was sent. The user's fields are never left out."""
        callers = ask.queries[0].fields
        if error.meaning is Meaning.NO_TOOLS:
            return self._without_tools(ask)
        sent = {name for message in ours.get("messages", ()) for name in _THOUGHTS if name in message}
        if _UNKNOWN.search(error.said) and (thoughts := {name for name in sent if _mentions(error, name)}):
            self._thoughts |= thoughts
            return ask
        named = {name for name in (*ours, *callers) if name not in self._api.server.extra_body and _names(error, name)}
        if _A_LIMIT.search(error.said) and not _UNKNOWN.search(error.said):
            if named.isdisjoint(_LENGTH_FIELDS) or ask.how.length >= _LEAST_LENGTH:
                return None
            self._least_length = _LEAST_LENGTH
            return self.within_limits(ask)
        if ours.keys() >= _SAMPLERS and all(_mentions(error, name) for name in _SAMPLERS):
            self._takes_one_sampler = True  # If it takes neither, the next refusal shows that.
            return ask
        if error.param is None and not _UNKNOWN.search(error.said):
            named.discard("top_logprobs")  # Its value may be what is wrong.
        if self._learn_fields(named - callers.keys(), error, beside_tools="tools" in callers):
            return self.within_limits(ask)
        # A caller's field is dropped for this request alone, since its value may be what is wrong.
        theirs = named & callers.keys()
        if "tools" in theirs and _UNKNOWN.search(error.said) and (without_tools := self._without_tools(ask)):
            return without_tools
        theirs -= {"tools", "tool_choice"}
        return _without_fields(ask, theirs) if theirs else None

    def _learn_fields(self, named: set[str], error: RejectedError, *, beside_tools: bool) -> bool:
        renamed = (named & _OTHER_NAMES.keys()) - {*self._names.values()}
        if "extra_forbidden" not in error.said:  # Only Mistral, which says so, has another name for the seed.
            renamed.discard("seed")
        dropped = (named & _OPTIONAL) - renamed
        if not dropped.isdisjoint(_LOGPROBS):
            dropped.update(_LOGPROBS)
        self._names |= {name: _OTHER_NAMES[name] for name in renamed}
        self._fields[beside_tools] |= dropped
        return bool(renamed or dropped)

    def _without_tools(self, ask: Ask) -> Ask | None:
        """A caller who only offers tools can do without them. One who demands a call cannot."""
        callers = ask.queries[0].fields
        if "tools" not in callers or callers.get("tool_choice", "auto") not in ("auto", "none"):
            return None
        if not self._has_warned_of_tools:
            self._has_warned_of_tools = True
            log.warning("%s takes no tools, so the model answers without them.", self._api.transport.endpoint.shown)
        return _without_fields(ask, _TOOL_FIELDS)


def _without_fields(ask: Ask, names: Collection[str]) -> Ask:
    kept = {name: value for name, value in ask.queries[0].fields.items() if name not in names}
    return replace(ask, queries=[replace(query, fields=kept) for query in ask.queries])


def cap_on_k(error: RejectedError) -> int | None:
    """The longest top list to try, if the error is about their length."""
    if not re.search("(?i)logprob|top_n", f"{error.param} {error.said}"):
        return None
    stated = _STATED_MOST.search(error.said)
    return int(stated[1]) if stated else SMALLEST_CAP_ON_K


def _names(error: RejectedError, name: str) -> bool:
    if isinstance(error.param, str) and error.param:
        return error.param.split(".")[0].split("[")[0] == name
    return _mentions(error, name)


def _mentions(error: RejectedError, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", error.said, re.IGNORECASE))
