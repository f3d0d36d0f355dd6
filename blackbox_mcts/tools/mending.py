"""Mends a reply's calls. An argument is repaired in place; failing that, the error goes back as the tool's result."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from blackbox_mcts.provider import Ending, Step, Token
from blackbox_mcts.result import Overruled
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.search.calls import ARGUMENTS, NAME
from blackbox_mcts.search.draft import DraftOptions
from blackbox_mcts.search.drafts import Drafts
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.gate import token_spans
from blackbox_mcts.search.prefix import Confidence, Edit, Note, Prefix
from blackbox_mcts.text.calls import has_begun
from blackbox_mcts.text.messages import Message
from blackbox_mcts.tools.arguments import ArgumentMender
from blackbox_mcts.tools.checks import RULE, CallChecks
from blackbox_mcts.tools.tool import IN_QUOTES, Tool

_RETRIES = 2
_ACCEPTED = "This call is accepted, and will be run. Do not make it again."
_CORRECT_IT = "Error: {}. Correct the call."
_DO_NOT_GUESS = "Not run. {}. Do not guess. Ask the user for it."
_END = Step(Token(b"", eos=True))


@dataclass(frozen=True)
class _Call:
    data: Mapping[str, Any]  # As in OpenAI's API.
    confidence: Confidence | None
    problem: str | None = None
    is_a_guess: bool = False  # A required argument does not come from the conversation.

    @property
    def function(self) -> Mapping[str, Any]:
        return self.data.get("function") or {}

    @property
    def arguments(self) -> str:
        return str(self.function.get("arguments") or "")

    def with_arguments(self, arguments: str, confidence: Confidence | None) -> "_Call":
        return _Call({**self.data, "function": {**self.function, "arguments": arguments}}, confidence)


class CallMender:
    """For one reply. Its text stays, since it may have been streamed."""

    def __init__(
        self, reply: Prefix, checks: CallChecks, drafts: Drafts, options: DraftOptions, min_confidence: float | None
    ) -> None:
        self._reply, self._checks, self._offer = reply, checks, checks.offer
        self._drafts, self._options, self._min_confidence = drafts, options, min_confidence or 0.0
        self._candidate = drafts.checks.builder.candidate(reply)
        self._struck = list(reply.struck)
        self._guarded: Fault | None = None  # The first text in a call that a constraint withholds.

    async def mended(self) -> Prefix:
        """The reply with calls that can be acted on, or with words in place of a guess, or a dead end."""
        reply, offer = self._reply, self._offer
        is_cut = reply.finish == "length" and has_begun(reply.calls)  # Another try would meet the same limit.
        has_ended_by_itself = reply.finish in ("eos", "stop", "length", "tool_calls") and not is_cut
        if not has_ended_by_itself or not (_calls_of(reply) or offer.demand) or self._drafts.checks.fault(reply):
            return reply
        good, failed, turns, latest = list[_Call](), list[_Call](), list[Message](), reply
        owed, reason = 1, offer.demand  # So many calls have to come in place of those that failed.
        for attempt in range(_RETRIES + 1):
            calls = [call for call in await self._repaired(latest) if not attempt or not _is_among(call, good)]
            if self._guarded:
                return self._dead_end(self._guarded.reason).but(failed=self._guarded.constraint)
            if not calls and failed and not good and not offer.demand and all(call.is_a_guess for call in failed):
                return await self._in_words(latest) or self._dead_end(f"{RULE}: {reason}")
            is_the_same = bool(calls) and all(_is_among(call, failed) for call in calls)
            passed = [call for call in calls if not call.problem]
            failed = [call for call in calls if call.problem]
            good += [_with_its_own_id(call, good) for call in passed]
            self._struck += [self._record("ask", json.dumps(call.function), call.problem) for call in failed]
            owed = max(len(failed), owed - len(passed) if attempt or not calls else 0)
            reason = failed[0].problem if failed else reason
            if not owed:
                return _calling(reply, good).but(struck=tuple(self._struck))
            may_ask = offer.allows_calls and self._drafts.checks.builder.chat and all(map(self._was_meant, calls))
            if attempt == _RETRIES or is_the_same or not may_ask:
                break
            turns += _turns_about(calls) if calls else _demanding(reason)
            if not (answer := await self._asked_again(turns, attempt)):
                break
            latest = answer
        return self._dead_end(f"{RULE}: {reason}")

    async def _repaired(self, reply: Prefix) -> list[_Call]:
        """Its calls, each with the problem that is left once its arguments have been repaired in place."""
        calls = _calls_of(reply)[: None if self._offer.allows_several else 1]
        return [await self._repaired_call(call, reply, number) for number, call in enumerate(calls)]

    async def _repaired_call(self, call: _Call, reply: Prefix, number: int) -> _Call:
        tool = self._offer.tool_for(call.data)
        if tool and not self._is_guarded(call) and self._was_meant(call):
            call = self._without_optional_guesses(call, tool)
            if tool.schema_problem(call.arguments, self._candidate):
                call = self._without_optional_guesses(await self._with_legal_arguments(call, tool, reply, number), tool)
            if not tool.schema_problem(call.arguments, self._candidate):
                call = self._with_declared_types(call, tool)
        if self._is_guarded(call):  # Not even the user's check is shown it.
            return call
        is_a_guess = bool(tool and self._offer.guesses(tool, call.arguments, self._candidate))
        return replace(call, problem=await self._checks.problem(call.data, self._candidate), is_a_guess=is_a_guess)

    def _with_declared_types(self, call: _Call, tool: Tool) -> _Call:
        if (arguments := tool.with_declared_types(call.arguments)) == call.arguments:
            return call
        self._struck.append(self._record("replace", call.arguments, IN_QUOTES))
        return call.with_arguments(arguments, call.confidence)

    def _without_optional_guesses(self, call: _Call, tool: Tool) -> _Call:
        guesses = self._offer.guesses(tool, call.arguments, self._candidate)
        if not (unwanted := [guess.name for guess in guesses if guess.can_be_left_out]):
            return call
        arguments = json.loads(call.arguments)
        for name in unwanted:
            written = json.dumps({name: arguments.pop(name)})
            self._struck.append(self._record("replace", written, f"{name} does not come from the conversation"))
        confidence = call.confidence and {
            pointer: share
            for pointer, share in call.confidence.items()
            if not any(f"{pointer}/".startswith(f"{ARGUMENTS}/{name}/") for name in unwanted)
        }
        return call.with_arguments(json.dumps(arguments, ensure_ascii=False), confidence)

    async def _with_legal_arguments(self, call: _Call, tool: Tool, reply: Prefix, number: int) -> _Call:
        has_tokens = bool(reply.calls) and self._drafts.model.abilities.continues
        mender = ArgumentMender(tool.schema, self._drafts, has_tokens=has_tokens)
        found = await mender.rewound(reply, number, self._options.seed) if has_tokens else mender.edited(call.arguments)
        if found is None:
            return call
        end = self._reply.characters
        records = (*found.struck, *(edit.record for edit in found.edits))
        self._struck += [replace(record, start=end, end=end) for record in records]
        values = tool.schema.confidence(mender.checks.builder.candidate(found), token_spans(found))
        if call.confidence is None or values is None:
            return call.with_arguments(found.text, None)
        of_the_values = {ARGUMENTS + pointer: share for pointer, share in values.items() if pointer}
        return call.with_arguments(found.text, {NAME: call.confidence[NAME], **of_the_values})

    def _was_meant(self, call: _Call) -> bool:
        """A call that the model was too unsure of would not be satisfied, however it were mended."""
        return call.confidence is None or call.confidence[NAME] >= self._min_confidence

    def _is_guarded(self, call: _Call) -> bool:
        self._guarded = self._guarded or self._drafts.checks.fault(_calling(self._reply, [call]))
        return self._guarded is not None

    async def _asked_again(self, turns: Sequence[Message], attempt: int) -> Prefix | None:
        start = self._drafts.root.but(note=Note("", turns=json.dumps(turns)))
        options = replace(self._options, seed=derive_seed(self._options.seed, attempt))
        return next(iter(await self._drafts.replies(1, options, start)), None)

    async def _in_words(self, answer: Prefix) -> Prefix | None:
        """The reply with `answer` after it, which is checked and repaired as any text. None if it has no words."""
        drafts, checks = self._drafts, self._drafts.checks
        if answer.finish != "eos" or not answer.text.strip():
            return None
        answer = await drafts.finish(answer.ancestor(0), checks.examine(answer), self._options)
        if not answer.finish or answer.step.ending:
            return None
        struck = (*self._struck, *answer.struck)
        if not self._reply.text:
            return answer.but(struck=struck)
        said = self._reply.text + "\n\n"
        before = self._reply.but(step=replace(self._reply.step, ending=None), calls_head="", calls_tail="")
        both = checks.builder.linked(before, answer.step, answer.logprob, forced=False)
        edits = [
            Edit(replace(record, start=record.start + len(said), end=record.end + len(said)), is_the_same_value)
            for record, is_the_same_value in answer.edits
        ]
        return both.but(
            piece="\n\n" + answer.text,
            head=said,
            tail=answer.text,
            edits=(*before.edits, *edits),
            struck=struck,
            logprob_is_exact=False,
            finish=answer.finish,
            cause=answer.cause,
            failed=answer.failed,
        )

    def _record(self, repair: str, text: str, reason: str | None) -> Overruled:
        end = self._reply.characters
        return Overruled(rule=RULE, repair=repair, start=end, end=end, text=text, probability=None, reason=reason or "")

    def _dead_end(self, cause: str) -> Prefix:
        return self._reply.but(finish="dead_end", cause=cause, struck=tuple(self._struck))


def _calls_of(reply: Prefix) -> list[_Call]:
    calls = reply.step.ending.tool_calls if reply.step.ending else ()
    return list(map(_Call, calls, reply.confidence_of_calls or [None] * len(calls)))


def _calling(reply: Prefix, calls: Sequence[_Call]) -> Prefix:
    ending = replace(reply.step.ending or Ending("tool_calls"), tool_calls=tuple(call.data for call in calls))
    return reply.but(
        step=replace(reply.step if reply.token.eos else _END, ending=ending),
        finish="tool_calls",
        confidence_of_calls=tuple(call.confidence for call in calls),
    )


def _is_among(call: _Call, others: Sequence[_Call]) -> bool:
    return any(call.function == other.function for other in others)


def _with_its_own_id(call: _Call, others: Sequence[_Call]) -> _Call:
    """Some servers number the calls of each reply from the start."""
    if all(call.data.get("id") != other.data.get("id") for other in others):
        return call
    return replace(call, data={**call.data, "id": f"{call.data.get('id')}_{len(others)}"})


def _turns_about(calls: Sequence[_Call]) -> list[Message]:
    turns: list[Message] = [{"role": "assistant", "content": None, "tool_calls": list(map(_for_a_server, calls))}]
    for call in calls:
        advice = _DO_NOT_GUESS if call.is_a_guess else _CORRECT_IT
        result = advice.format(call.problem) if call.problem else _ACCEPTED
        turns.append({"role": "tool", "tool_call_id": call.data.get("id"), "content": result})
    return turns


def _demanding(reason: str | None) -> list[Message]:
    return [{"role": "assistant", "content": "…"}, {"role": "user", "content": f"Answer with a tool call: {reason}."}]


def _for_a_server(call: _Call) -> Mapping[str, Any]:
    """A chat template parses the arguments of earlier calls, and fails on any that are no object."""
    try:
        is_an_object = isinstance(json.loads(call.arguments), dict)
    except (ValueError, RecursionError):
        is_an_object = False
    return call.data if is_an_object else call.with_arguments("{}", None).data
