"""From a rated prefix to what the user is told about it."""

import math
from typing import Any

from blackbox_mcts.constraints.format import TokenSpan
from blackbox_mcts.provider import Step, by_likelihood
from blackbox_mcts.result import Completion, Verdict
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.search.rules import Rules
from blackbox_mcts.text.opening import thoughts_in

_UNKNOWN = -9999.0  # As OpenAI's API writes it.


def completion_of(rating: Rating, rules: Rules, logprobs: int | None) -> Completion:
    prefix, text = rating.prefix, rating.prefix.text
    typed = rules.typed_format if rating.is_valid and not prefix.step.ending else None
    return Completion(
        text=text,
        tokens=tuple(text[start:end] for _, start, end in prefix.spans()),
        score=rating.score,
        scores=rating.scores,
        satisfied=rating.satisfied,
        logprob=prefix.logprob if prefix.logprob_is_exact else None,
        finish_reason=prefix.finish or "interrupted",
        reason=_reason(rating, rules) if prefix.finish and not rating.satisfied else None,
        forced=_forced(prefix),
        reasoning=thoughts_in(prefix.opening),
        value=typed.value(text) if typed and prefix.value is None else prefix.value,
        confidence=typed.confidence(text, [_span(*each) for each in prefix.spans()]) if typed else None,
        tool_calls=[*map(dict, ending.tool_calls)] if (ending := prefix.step.ending) and ending.tool_calls else None,
        logprobs=None if logprobs is None else _logprobs(prefix, logprobs),
    )


def _logprobs(prefix: Prefix, alternatives: int) -> list[dict[str, Any]]:
    def written(text: str, logprob: float | None) -> dict[str, Any]:
        return {"token": text, "logprob": _UNKNOWN if logprob is None else logprob, "bytes": list(text.encode())}

    def others(step: Step) -> list[dict[str, Any]]:
        listed = by_likelihood(step.top.logprobs if step.top else {})
        return [written(token.text, logprob) for token, logprob in listed[:alternatives]]

    text = prefix.text
    return [
        written(text[start:end], each.step.logprob) | {"top_logprobs": others(each.step)}
        for each, start, end in prefix.spans()
    ]


def _span(token: Prefix, start: int, end: int) -> TokenSpan:
    """A token of our own has no probability at all. One that is part of a character may have been given no value."""
    unknown = -math.inf if token.forced else None if token.token.data else 0.0
    return TokenSpan(start, end, unknown if token.step.logprob is None else token.step.logprob)


def _forced(prefix: Prefix) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for token, start, end in prefix.spans():
        if token.forced and start < end:
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, end))
    return runs


def _reason(rating: Rating, rules: Rules) -> str:
    prefix = rating.prefix
    if prefix.finish == "budget":
        return "the budget ran out before the text ended; raise it"
    if (ending := prefix.step.ending) and ending.reason != "tool_calls":
        return (
            "a content filter stopped the reply"
            if ending.reason == "content_filter"
            else f"the model refused: {ending.message}".rstrip(": ")
        )
    if prefix.cause:
        return prefix.cause
    if not prefix.text and thoughts_in(prefix.opening) is not None:
        return "the model did not get past its thoughts; raise max_thinking_tokens (--max-thinking-tokens)"
    if fault := rules.fault(prefix.but(finish="stop")):
        return fault.reason + "; raise max_tokens (--max-tokens)" * (prefix.finish == "length" and fault.is_owed)
    if unasked := [score.name for score in rating.scores if score.score is None]:
        return f"the budget did not cover asking {', '.join(unasked)} about this text; raise it"
    if low := [score.name for score in rating.scores if score.verdict is not Verdict.MET]:
        return f"{', '.join(low)} scored below min_score; try more effort or a larger budget"
    return "the model offers nothing after it"
