"""The one place that decides whether a finished text is `satisfied`, for every method and every text returned."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from blackbox_mcts.constraint import Constraint, TokenSpan
from blackbox_mcts.errors import blaming
from blackbox_mcts.result import FinishReason, Score, Verdict
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.search.checks import Checks
from blackbox_mcts.search.fault import Fault
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.text.calls import has_begun
from blackbox_mcts.text.opening import thoughts_in

T = TypeVar("T")

_RAISE_THE_LIMIT = "raise max_tokens (--max-tokens)"


@dataclass(frozen=True)
class Gate:
    checks: Checks
    min_confidence: float | None

    def objection(
        self, prefix: Prefix, scores: Sequence[Score], slow_fault: Fault | None, about_its_calls: str | None
    ) -> str | None:
        """Why the user cannot act on the text. None means that it is satisfied."""
        return (
            self._about_its_end(prefix)
            or self._about_its_constraints(prefix, slow_fault)
            or about_its_calls
            or self._about_its_scores(prefix, scores)
            or self._about_its_value(prefix)
        )

    def value_of(self, prefix: Prefix) -> Any:
        """What a text that meets the constraints stands for. A value read from a cut text would be another one."""
        if prefix.value is not None or prefix.step.ending:
            return prefix.value
        if prefix.finish == "length" and self.checks.builder.formats:
            return None
        return self._first_said(prefix, lambda constraint, candidate: constraint.value(candidate))

    def answer_of(self, prefix: Prefix) -> Hashable | None:
        """What a vote counts a text that meets the constraints as, if not as its value."""
        return self._first_said(prefix, lambda constraint, candidate: constraint.answer(candidate))

    def confidence_of(self, prefix: Prefix) -> dict[str, float] | None:
        if prefix.step.ending:
            return _confidence_of_calls(prefix)
        if prefix.finish == "length":
            return None
        tokens = token_spans(prefix)
        return self._first_said(prefix, lambda constraint, candidate: constraint.confidence(candidate, tokens))

    def _first_said(self, prefix: Prefix, ask: Callable[[Constraint, Candidate], T | None]) -> T | None:
        """What the first constraint that has anything to say about the text says."""
        candidate = self.checks.builder.candidate(prefix)
        for constraint in self.checks.constraints:
            with blaming(constraint):
                if (said := ask(constraint, candidate)) is not None:
                    return said
        return None

    def _about_its_end(self, prefix: Prefix) -> str | None:
        ending = prefix.step.ending
        if prefix.finish == "budget":
            return "the budget ran out before the text ended; raise it"
        if ending and ending.reason == "content_filter":
            return "a content filter stopped the reply"
        if ending and ending.reason == "refusal":
            return f"the model refused: {ending.message}".rstrip(": ")
        if prefix.cause:
            return prefix.cause
        if prefix.finish not in ("eos", "tool_calls") and has_begun(prefix.calls):
            return f"a tool call was cut; {_RAISE_THE_LIMIT}"
        if not prefix.text and not ending and thoughts_in(prefix.opening) is not None:
            return "the model did not get past its thoughts; raise max_thinking_tokens (--max-thinking-tokens)"
        return None

    def _about_its_constraints(self, prefix: Prefix, slow_fault: Fault | None) -> str | None:
        if fault := self.checks.fault(prefix) or slow_fault:
            ran_out = prefix.finish == "length" and fault.is_at_the_end
            return f"{fault.reason}; {_RAISE_THE_LIMIT}" if ran_out else fault.reason
        if prefix.finish == "dead_end" or (prefix.skipped and not prefix.text and not prefix.step.ending):
            return "the model offers nothing after it"
        return None

    def _about_its_scores(self, prefix: Prefix, scores: Sequence[Score]) -> str | None:
        if unasked := [score.name for score in scores if score.score is None]:
            return f"the budget did not cover asking {', '.join(unasked)} about this text; raise it"
        if low := [score.name for score in scores if score.verdict is not Verdict.MET]:
            return f"{', '.join(low)} scored below min_score; try more effort or a larger budget"
        return None

    def _about_its_value(self, prefix: Prefix) -> str | None:
        is_read = bool(self.checks.builder.formats) or prefix.value is not None
        if is_read and finish_of(prefix) == "length":
            return f"the text was cut, so its answer may not be whole; {_RAISE_THE_LIMIT}"
        if not self.min_confidence or not (is_read or prefix.step.ending or self.value_of(prefix) is not None):
            return None
        place, confidence = self._least_sure(prefix)
        if confidence is None:
            return "the model gave no probabilities, so min_confidence cannot be met; leave it out, or use a vote"
        if confidence < self.min_confidence:
            return f"{place} has a confidence of {confidence:.2g}, below min_confidence"
        return None

    def _least_sure(self, prefix: Prefix) -> tuple[str, float | None]:
        if prefix.odds and not prefix.step.ending:
            return "the answer", prefix.odds.share
        if confidence := self.confidence_of(prefix):
            pointer = min(confidence, key=confidence.__getitem__)
            return pointer or "the value", confidence[pointer]
        if prefix.step.ending:
            return "a call", None
        logprobs = [token.logprob for token in token_spans(prefix)]
        return "the answer", None if None in logprobs else math.exp(sum(filter(None, logprobs)))


def finish_of(prefix: Prefix) -> FinishReason | None:
    """A text that we cut to a limit ends like any other while it is searched, but is reported as cut."""
    was_cut = prefix.finish in ("stop", "eos") and any(record.repair == "cut" for record in prefix.struck)
    return "length" if was_cut else prefix.finish


def _confidence_of_calls(prefix: Prefix) -> dict[str, float] | None:
    if not prefix.confidence_of_calls or None in prefix.confidence_of_calls:
        return None
    calls = enumerate(filter(None, prefix.confidence_of_calls))
    return {f"/{number}{pointer}": share for number, shares in calls for pointer, share in shares.items()}


def token_spans(prefix: Prefix) -> list[TokenSpan]:
    """What we wrote has no probability at all. A token that is part of a character may have been given none."""
    ours = [edit.record for edit in prefix.edits if not edit.is_the_same_value]
    spans: list[TokenSpan] = []
    hidden = 0.0  # Of the tokens that an edit left without text. The one that has the new text answers for them.
    for token, start, end in prefix.spans():
        logprob = token.step.logprob
        if any(record.start < end and start < record.end for record in ours) or (logprob is None and token.forced):
            logprob = -math.inf
        elif logprob is None and not token.token.data:
            logprob = 0.0
        elif logprob is not None and token.is_edited and not token.piece.strip():
            hidden, logprob = hidden + logprob, 0.0
        elif logprob is not None:
            hidden, logprob = 0.0, hidden + logprob
        spans.append(TokenSpan(start, end, logprob))
    return spans
