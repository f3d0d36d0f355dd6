"""Mends one call's arguments where they go wrong, with the repairs that any JSON gets. What comes before is kept."""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import replace

from blackbox_mcts.constraint import Constraint, Format
from blackbox_mcts.provider import Hints, Step, Token
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.search.calls import tokens_of_the_calls
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.drafts import Drafts
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.model import Style
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.repair.repairer import Repairer
from blackbox_mcts.search.writer import Writer
from blackbox_mcts.text.calls import calls_in
from blackbox_mcts.tools.checks import RULE
from blackbox_mcts.violation import Block, Replace, Violation

_REWINDS = 2  # For one call. Each is a request.
_FORMAT = Format(has_a_value=True, unwraps=False)
_GREEDY = Style(temperature=0.0)
_END = Step(Token(b"", eos=True))


class ArgumentMender:
    """For one call. Its methods give the arguments as a finished text that meets `schema`, or None."""

    def __init__(self, schema: Constraint, drafts: Drafts, *, has_tokens: bool) -> None:
        plain = {"stops": (), "max_sentences": None, "recase": None, "offers_tools": False, "reads_calls": False}
        builder = replace(drafts.checks.builder, formats=[_FORMAT], **plain)  # type: ignore[arg-type]
        self.checks = Checks(builder, [_Arguments(schema)], continues=has_tokens)
        self._model = drafts.model

    def edited(self, arguments: str) -> Prefix | None:
        """With each value in a legal form, as `5` for `"5"`. It takes no request."""
        try:
            json.loads(arguments)
            steps = [Step(Token(arguments.encode())), _END]
        except (ValueError, RecursionError):
            return None
        outcome = self._read(Prefix(is_answering=True), steps)
        return outcome if isinstance(outcome, Prefix) and outcome.edits else None

    async def rewound(self, reply: Prefix, number: int, seed: int) -> Prefix | None:
        """`number` is that of the call among those that `reply` wrote."""
        call = calls_in(reply.calls)[number]
        if (offset := call.arguments_start) is None:
            return self.edited(call.arguments)
        (first, _, end), *rest = (found for found in tokens_of_the_calls(reply) if found[2] > offset)
        start = _as_a_start(first, reply.calls[offset:end])
        outcome = self._read(start, (replace(token.step, ending=None) for token, _, _ in rest))
        writer = Writer(self._model, self.checks, seed=seed)
        repairer = Repairer(self._model, self.checks, writer, start, _GREEDY, seed)
        for _ in range(_REWINDS):
            ways = await repairer.ways_on(outcome, start, 1) if isinstance(outcome, Fault) else []
            if not ways or ways[0].size <= start.size:  # It would ask again, which goes through the tool's result.
                break
            outcome = await self._written(writer, ways[0])
        return outcome if isinstance(outcome, Prefix) and outcome.finish == "stop" else None

    def _read(self, start: Prefix, steps: Iterable[Step]) -> Prefix | Fault:
        outcome = self.checks.examine(start)
        for step in steps:
            if isinstance(outcome, Fault) or outcome.finish:
                break
            outcome = self.checks.advance(outcome, step)
        return outcome

    async def _written(self, writer: Writer, start: Prefix) -> Prefix | Fault:
        """A stream that ends early is taken up again from its last token."""
        outcome, before = self.checks.examine(start), None
        while isinstance(outcome, Prefix) and not outcome.finish and outcome is not before:
            before = prefix = outcome
            steps = writer.steps(prefix, self.checks.builder.room(prefix), _GREEDY, Hints(), listed=True)
            async with contextlib.aclosing(steps):
                async for step in steps:
                    outcome = self.checks.advance(prefix, step)
                    if isinstance(outcome, Fault) or outcome.finish:
                        return outcome
                    prefix = outcome
        return outcome


def _as_a_start(token: Prefix, text: str) -> Prefix:
    """The token that opens the arguments, as the first of an answer. The tokens before it count as thoughts do."""
    kept = ("parent", "step", "size", "checkpoint", "half_character", "note", "digest")
    same = {name: getattr(token, name) for name in kept}
    return Prefix(**same, skipped=token.size - 1, is_answering=True, piece=text, tail=text)


class _Arguments(Constraint):
    """A tool's schema, without the repairs that would have the tool do what nobody asked for."""

    format = _FORMAT

    def __init__(self, schema: Constraint) -> None:
        self._schema = schema

    @property
    def name(self) -> str:
        return RULE

    def violation(self, candidate: Candidate, /) -> Violation | None:
        found: Violation | None = self._schema.violation(candidate)
        if found and isinstance(found.repair, Replace):  # A null in place of a filter would widen the call.
            return replace(found, repair=replace(found.repair, empty=None))
        if found and candidate.text.startswith(("}", "]"), found.start):  # Made to go on, the model would invent.
            return replace(found, repair=Block())
        return found

    def is_complete(self, candidate: Candidate, /) -> bool:
        return self._schema.is_complete(candidate)

    def end_of(self, candidate: Candidate, /) -> int | None:
        return self._schema.end_of(candidate)
