"""From a rated prefix to what the user is told about it."""

import math
from dataclasses import replace

from blackbox_mcts.constraints.format import TokenSpan
from blackbox_mcts.result import Completion, Verdict
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.search.rules import Rules
from blackbox_mcts.text.opening import thoughts_in


def completion_of(rating: Rating, rules: Rules) -> Completion:
    prefix, text = rating.prefix, rating.prefix.text
    typed = rules.typed_format if rating.is_valid else None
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
    )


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
    if prefix.cause:
        return prefix.cause
    if not prefix.text and thoughts_in(prefix.opening) is not None:
        return "the model did not get past its thoughts; raise max_thinking_tokens (--max-thinking-tokens)"
    if fault := rules.fault(replace(prefix, finish="stop")):
        return fault.reason + "; raise max_tokens (--max-tokens)" * (prefix.finish == "length" and fault.is_owed)
    if unasked := [score.name for score in rating.scores if score.score is None]:
        return f"the budget did not cover asking {', '.join(unasked)} about this text; raise it"
    if low := [score.name for score in rating.scores if score.verdict is not Verdict.MET]:
        return f"{', '.join(low)} scored below min_score; try more effort or a larger budget"
    return "the model offers nothing after it"
