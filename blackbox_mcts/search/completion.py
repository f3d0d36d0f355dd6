"""From a rated prefix to what the user is told about it."""

from dataclasses import replace
from typing import Any

from blackbox_mcts.provider import Step, by_likelihood
from blackbox_mcts.result import Completion, Overruled
from blackbox_mcts.search.gate import Gate, finish_of
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.search.rating import Rating
from blackbox_mcts.text.opening import thoughts_in

_UNKNOWN = -9999.0  # As OpenAI's API writes it.


def completion_of(rating: Rating, gate: Gate, logprobs: int | None) -> Completion:
    prefix, text = rating.prefix, rating.prefix.text
    objection = rating.objection
    if prefix.finish and not rating.is_rated:  # The time ran out before the scorers saw it.
        objection = gate.objection(prefix, (), None, None) or "the budget ran out before the text was checked; raise it"
    ending = prefix.step.ending if rating.satisfied else None
    finish = finish_of(prefix) or "interrupted"
    return Completion(
        text=text,
        tokens=tuple(text[start:end] for _, start, end in prefix.spans()),
        score=rating.score,
        scores=rating.scores,
        satisfied=rating.satisfied,
        logprob=prefix.logprob if prefix.logprob_is_exact and not prefix.edits else None,
        finish_reason="dead_end" if finish == "tool_calls" and not ending else finish,
        reason=objection,
        forced=_forced(prefix),
        overruled=_overruled(prefix),
        reasoning=thoughts_in(prefix.opening),
        value=rating.value,
        confidence=gate.confidence_of(prefix) if rating.is_valid else None,
        tool_calls=list(map(dict, ending.tool_calls if ending else ())) or None,
        reasoning_details=list(map(dict, ending.reasoning_details if ending else ())) or None,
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
        written(text[start:end], None if token.is_edited else token.step.logprob) | {"top_logprobs": others(token.step)}
        for token, start, end in prefix.spans()
    ]


def _forced(prefix: Prefix) -> list[tuple[int, int]]:
    spans = [(start, end) for token, start, end in prefix.spans() if token.forced]
    spans += [(edit.record.start, min(edit.record.end, prefix.characters)) for edit in prefix.edits]
    runs: list[tuple[int, int]] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        if runs and runs[-1][1] >= start:
            start, end = runs[-1][0], max(end, runs.pop()[1])
        runs.append((start, end))
    return runs


def _overruled(prefix: Prefix) -> tuple[Overruled, ...]:
    size = prefix.characters
    records = (*prefix.struck, *(edit.record for edit in prefix.edits))
    return tuple(replace(record, start=min(record.start, size), end=min(record.end, size)) for record in records)
