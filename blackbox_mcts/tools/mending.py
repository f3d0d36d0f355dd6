"""Checks a reply's calls. An error goes back to the model as its tool's result, and the good calls are kept."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from blackbox_mcts.provider import Ending, Step, Token
from blackbox_mcts.result import Overruled
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.search.draft import DraftOptions
from blackbox_mcts.search.drafts import Drafts
from blackbox_mcts.search.prefix import Note, Prefix
from blackbox_mcts.text.messages import Message
from blackbox_mcts.tools.offer import Offer

Call = Mapping[str, Any]

RULE = "tools"

_RETRIES = 2
_ACCEPTED = "This call is accepted, and will be run. Do not make it again."


async def with_checked_calls(reply: Prefix, offer: Offer, drafts: Drafts, options: DraftOptions) -> Prefix:
    """`reply` with calls that can be acted on, or a dead end with none. Its text stays: it may have been streamed."""
    calls, checks = _calls_of(reply), drafts.checks
    has_ended_by_itself = reply.finish in ("eos", "stop", "length", "tool_calls")
    if not has_ended_by_itself or not (calls or offer.demand) or (calls and checks.fault(reply)):
        return reply
    good, turns, struck, reason = list[Call](), list[Message](), list(reply.struck), offer.demand
    owed = 1  # Calls that have to come in place of those that failed.
    for attempt in range(_RETRIES + 1):
        calls = [call for call in calls if not attempt or not any(_is_the_same(call, kept) for kept in good)]
        problems = [await offer.problem(call, checks.builder.candidate(reply)) for call in calls]
        passed = [call for call, problem in zip(calls, problems, strict=True) if not problem]
        good += [_with_its_own_id(call, good) for call in passed]
        struck += [_record(reply, call, problem) for call, problem in zip(calls, problems, strict=True) if problem]
        owed = max(len(calls) - len(passed), owed - len(passed) if attempt or not calls else 0)
        reason = next(filter(None, problems), reason)
        if not owed:
            return _calling(reply, good).but(struck=tuple(struck))
        if attempt == _RETRIES or not offer.allows_calls or not checks.builder.chat:
            break
        turns += _turns_about(calls, problems) if calls else _demanding(reason)
        calls = await _asked_again(turns, drafts, replace(options, seed=derive_seed(options.seed, attempt)))
        if calls and (guarded := checks.fault(_calling(reply, calls))):
            return reply.but(finish="dead_end", cause=guarded.reason, failed=guarded.constraint, struck=tuple(struck))
    return reply.but(finish="dead_end", cause=f"{RULE}: {reason}", struck=tuple(struck))


async def _asked_again(turns: Sequence[Message], drafts: Drafts, options: DraftOptions) -> Sequence[Call]:
    start = drafts.root.but(note=Note("", turns=json.dumps(turns)))
    return [call for reply in await drafts.replies(1, options, start) for call in _calls_of(reply)]


def _calls_of(reply: Prefix) -> Sequence[Call]:
    return reply.step.ending.tool_calls if reply.step.ending else ()


def _calling(reply: Prefix, calls: Sequence[Call]) -> Prefix:
    ending = replace(reply.step.ending or Ending("tool_calls"), tool_calls=tuple(calls))
    step = replace(reply.step, ending=ending) if reply.token.eos else Step(Token(b"", eos=True), ending=ending)
    return reply.but(step=step, finish="tool_calls")


def _is_the_same(call: Call, other: Call) -> bool:
    return call.get("function") == other.get("function")


def _with_its_own_id(call: Call, others: Sequence[Call]) -> Call:
    """Some servers number the calls of each reply from the start."""
    is_taken = any(call.get("id") == other.get("id") for other in others)
    return {**call, "id": f"{call.get('id')}_{len(others)}"} if is_taken else call


def _record(reply: Prefix, call: Call, problem: str) -> Overruled:
    text, end = json.dumps(call.get("function"), ensure_ascii=False), reply.characters
    return Overruled(rule=RULE, repair="ask", start=end, end=end, text=text, probability=None, reason=problem)


def _turns_about(calls: Sequence[Call], problems: Sequence[str | None]) -> list[Message]:
    results = [f"Error: {problem}. Correct the call." if problem else _ACCEPTED for problem in problems]
    return [
        {"role": "assistant", "content": None, "tool_calls": list(map(_as_a_server_takes_it, calls))},
        *(
            {"role": "tool", "tool_call_id": call.get("id"), "content": said}
            for call, said in zip(calls, results, strict=True)
        ),
    ]


def _demanding(reason: str | None) -> list[Message]:
    return [{"role": "assistant", "content": "…"}, {"role": "user", "content": f"Answer with a tool call: {reason}."}]


def _as_a_server_takes_it(call: Call) -> Call:
    """A chat template parses the arguments of earlier calls, and fails on any that are no object."""
    function = dict(call.get("function") or {})
    try:
        is_an_object = isinstance(json.loads(function.get("arguments") or ""), dict)
    except (ValueError, TypeError, RecursionError):
        is_an_object = False
    return call if is_an_object else {**call, "function": function | {"arguments": "{}"}}
