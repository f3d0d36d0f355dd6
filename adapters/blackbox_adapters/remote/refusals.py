"""What a server has said that it will not take, so that it is not sent again."""

import re
from collections import deque
from collections.abc import Collection
from dataclasses import replace

from blackbox_adapters.remote.api import Ask, Json
from blackbox_adapters.remote.faults import RejectedError
from blackbox_mcts.provider import Hints

SMALLEST_CAP_ON_K = 5

_LEAST_LENGTH = 16  # Tokens, on hosts that have a least.
_LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
_LOGPROBS = ("logprobs", "top_logprobs")
# A reply is still a reply without these. `n`, `stream` and the hints have fallbacks of their own.
_OPTIONAL = {
    *_LOGPROBS,
    *("temperature", "top_p", "top_k", "min_p", "seed", "random_seed", "frequency_penalty", "presence_penalty"),
    *("repeat_penalty", "repetition_penalty", "stream_options", "prompt_cache_key", "session_id", "return_token_ids"),
}
_OTHER_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens", "seed": "random_seed"}
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_UNKNOWN = re.compile(r"(?i)unsupported|not support|unknown|unrecogni[sz]ed|extra_forbidden|not (allowed|permitted)")
_A_LIMIT = re.compile(
    r"(?i)maximum|minimum|max allowed|at (most|least)|(less|greater) than|between|range|too \w+|must be|exceed|[<>]="
)
_STATED_MOST = re.compile(r"(?:max allowed:|or equal to|at most|<=|between 0 and|maximum (?:of|is)) ?([1-9]\d{0,5})\b")
_REMEMBERED_HINTS = 100


class Refusals:
    def __init__(self) -> None:
        self.largest_top_k: int | None = None
        self.hints = deque[Hints](maxlen=_REMEMBERED_HINTS)
        self.lessons = 0
        self._least_length = 1
        self._names: dict[str, str] = {}
        self._fields: dict[bool, set[str]] = {False: set(), True: set()}  # Some are refused only beside tools.

    @property
    def fields(self) -> list[str]:
        return sorted(self._fields[False] | self._names.keys())

    def within_limits(self, ask: Ask) -> Ask:
        how = replace(ask.how, length=self._least_length) if ask.how.length < self._least_length else ask.how
        hints = Hints() if ask.hints in self.hints else ask.hints
        return replace(ask, how=how, top_k=min(ask.top_k, self.largest_top_k or ask.top_k), hints=hints)

    def acceptable(self, body: Json, ask: Ask) -> Json:
        refused = self._fields["tools" in ask.queries[0].fields] | self._fields[False]
        renamed = ((self._names.get(name, name), value) for name, value in body.items())
        return {name: value for name, value in renamed if name not in refused}

    def learn(self, error: RejectedError, ask: Ask, ours: Json, users: Collection[str]) -> Ask | None:
        """`ask`, if it is worth sending again now. `ours` is what was sent, and `users` may never be left out.

        A caller's own field is dropped for that request alone, since its value may be what is wrong.
        """
        query = ask.queries[0]
        named = {name for name in (*ours, *query.fields) if name not in users and _names(error, name)}
        if _A_LIMIT.search(error.said) and not _UNKNOWN.search(error.said):
            is_too_short = named & {*_LENGTH_FIELDS} and ask.how.length < _LEAST_LENGTH
            self._least_length = _LEAST_LENGTH if is_too_short else self._least_length
            return self._learnt(ask) if is_too_short else None
        named -= {"top_logprobs"} if error.param is None and not _UNKNOWN.search(error.said) else set()
        renamed = {name for name in named - query.fields.keys() if name in _OTHER_NAMES} - {*self._names.values()}
        renamed = {name for name in renamed if name != "seed" or "extra_forbidden" in error.said}
        dropped = named & _OPTIONAL - query.fields.keys() - renamed
        if renamed or dropped:
            self._names |= {name: _OTHER_NAMES[name] for name in renamed}
            self._fields["tools" in query.fields] |= dropped | ({*_LOGPROBS} if dropped & {*_LOGPROBS} else set())
            return self._learnt(ask)
        theirs = named & query.fields.keys()
        if theirs & {*_TOOL_FIELDS}:  # A caller who only offers tools can do without, if the model has none.
            can_do_without = query.fields.get("tool_choice", "auto") in ("auto", "none") and _UNKNOWN.search(error.said)
            theirs = (
                theirs | {*_TOOL_FIELDS} if can_do_without and "tools" in theirs else theirs - {"tools", "tool_choice"}
            )
        kept = {name: value for name, value in query.fields.items() if name not in theirs}
        return replace(ask, queries=[replace(each, fields=kept) for each in ask.queries]) if theirs else None

    def _learnt(self, ask: Ask) -> Ask:
        self.lessons += 1
        return self.within_limits(ask)


def cap_on_k(error: RejectedError) -> int | None:
    """The longest top list to try, if the error is about their length."""
    if not re.search("logprob|top_n", f"{error.param} {error.said}"):
        return None
    stated = _STATED_MOST.search(error.said)
    return int(stated[1]) if stated else SMALLEST_CAP_ON_K


def _names(error: RejectedError, name: str) -> bool:
    if isinstance(error.param, str) and error.param:
        return error.param.split(".")[0].split("[")[0] == name
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", error.said))
