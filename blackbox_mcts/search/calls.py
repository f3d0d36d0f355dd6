"""Where a model writes its tool calls as tokens: the calls of a finished reply, and how sure it was of their parts."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

from blackbox_mcts.provider import Ending
from blackbox_mcts.search.prefix import Confidence, Prefix
from blackbox_mcts.text.calls import WrittenCall, calls_in
from blackbox_mcts.text.partial_json import Reading, read

NAME, ARGUMENTS = "/name", "/arguments"  # The keys of a call's confidence. The first stands for the choice to call.

TokenAt = tuple[Prefix, int, int]  # A token, with its start and end in a text.


def with_its_calls(reply: Prefix, conversation: str) -> Prefix:
    """`reply` with the ending that a server's chat route would have given it."""
    if not (written := calls_in(reply.calls)):
        return reply
    # An id differs from turn to turn, and is the same in a rerun, so that a cache finds the requests that quote it.
    stem = hashlib.blake2b(ascii((conversation, reply.digest)).encode(), digest_size=8).hexdigest()
    calls = [
        {"id": f"call_{stem}{number}", "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for number, call in enumerate(written)
    ]
    tokens = tokens_of_the_calls(reply)
    return reply.but(
        step=replace(reply.step, ending=Ending("tool_calls", tool_calls=calls)),
        finish="tool_calls",
        confidence_of_calls=tuple(_confidence_of(call, tokens) for call in written),
    )


def tokens_of_the_calls(reply: Prefix) -> list[TokenAt]:
    """The first may have been held back as a possible start of thoughts."""
    tokens = []
    for token in reply.lineage():
        assert token.parent
        before = token.parent.size_of_calls if token.parent.size_of_calls <= token.size_of_calls else 0
        tokens.append((token, before, max(1, token.size_of_calls)))
        if not before and (token.parent.is_answering or token.parent.size <= reply.skipped):
            break
    return tokens[::-1]


def _confidence_of(call: WrittenCall, tokens: Sequence[TokenAt]) -> Confidence | None:
    offset = call.arguments_start
    whole = None if offset is None else read(call.arguments, Reading(), finished=True).whole
    spans = {NAME: (call.start, call.name_end)}
    for pointer, value in whole.leaves() if whole and whole.members else ():
        spans[ARGUMENTS + pointer] = (offset or 0) + value.start, (offset or 0) + (value.end or 0)
    confidence = {}
    for pointer, (first, last) in spans.items():
        logprobs = [token.step.logprob for token, start, end in tokens if start < last and first < end]
        if None in logprobs:
            return None
        confidence[pointer] = math.exp(sum(filter(None, logprobs)))
    return confidence
