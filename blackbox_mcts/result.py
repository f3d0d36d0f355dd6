"""What a generation gives back."""

from __future__ import annotations

import contextlib
import json
from dataclasses import asdict, dataclass, field, fields
from enum import StrEnum
from typing import Any, Literal

from blackbox_mcts.text.notebook import summary_html

FinishReason = Literal[
    "length", "eos", "stop", "budget", "dead_end", "interrupted", "tool_calls", "refusal", "content_filter"
]


class Verdict(StrEnum):
    MET = "met"
    UNMET = "unmet"
    DEAD = "dead"  # No longer text can pass.


@dataclass(frozen=True, kw_only=True)
class Usage:
    requests: int  # Calls to the model, retries included.
    prefixes: int  # Prompts in those calls.
    prompt_tokens: int  # Every resend counted.
    generated_tokens: int
    billed_tokens: float  # Generated tokens plus a quarter of the prompt tokens.
    cost: float | None  # At the budget's prices, if it has any, with `scorer_cost`.
    round_trips: int  # The longest chain of requests that waited for one another.
    scored_texts: int
    seconds: float
    cached_tokens: int = 0  # Of `prompt_tokens`, where the server says so.
    reasoning_tokens: int = 0  # Of `generated_tokens`.
    scorer_calls: int = 0  # Texts given to scorers, other than hard constraints.
    scorer_requests: int = 0  # A judge's calls to its model. They and their tokens are no part of the counts above.
    scorer_prompt_tokens: int = 0
    scorer_generated_tokens: int = 0
    scorer_cost: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Score:
    """One scorer's opinion, before weights. A soft scorer's verdict says whether it reached `min_score`."""

    name: str
    score: float | None
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Overruled:
    """Something that the model wrote, and that was struck out."""

    rule: str
    repair: str  # "reword", "rewind", "redraft", "replace", "shorten", "cut", "ask", "redact" or "block".
    start: int  # Its place in the final text. Up to `end` stands what we wrote in its place, if anything.
    end: int
    text: str
    probability: float | None  # That the model gave it, if that is known.
    reason: str


@dataclass(frozen=True, kw_only=True)
class Completion:
    """One text. `prompt + text` is the whole, and `tokens` joins to `text`."""

    text: str
    tokens: tuple[str, ...]
    score: float | None  # The weighted product of `scores`; None if no scorer has an opinion.
    scores: tuple[Score, ...]
    satisfied: bool
    logprob: float | None  # None if the model did not report every token's value.
    finish_reason: FinishReason
    reason: str | None = None  # Why a finished text is not satisfied.
    forced: list[tuple[int, int]] = field(default_factory=list, hash=False)  # Parts of `text` that we wrote.
    overruled: tuple[Overruled, ...] = ()
    reasoning: str | None = None  # A thinking model's thoughts.
    value: Any = field(default=None, hash=False)  # The parsed object, the label, or a vote's answer.
    confidence: dict[str, float] | None = field(default=None, hash=False)  # For each JSON pointer.
    tool_calls: list[dict[str, Any]] | None = field(default=None, hash=False)  # As in OpenAI's API.
    reasoning_details: list[dict[str, Any]] | None = field(default=None, hash=False)  # To send back with the calls.
    logprobs: list[dict[str, Any]] | None = field(default=None, hash=False)  # Likewise, if they were asked for.

    def _plain(self) -> dict[str, Any]:
        plain = {member.name: getattr(self, member.name) for member in fields(Completion)}
        records = {"scores": list(map(asdict, self.scores)), "overruled": list(map(asdict, self.overruled))}
        return plain | records | {"value": self._plain_value()}

    def _plain_value(self) -> Any:
        """A Pydantic object or a dataclass is given as the JSON that it came from."""
        with contextlib.suppress(TypeError):
            return json.loads(json.dumps(self.value))
        with contextlib.suppress(ValueError):
            return json.loads(self.text)
        return str(self.value)


@dataclass(frozen=True, kw_only=True)
class Result(Completion):
    """The best text, the runners-up that `n` asked for, and the bill."""

    prompt: str | list[dict[str, Any]]
    seed: int
    method: str
    alternatives: tuple[Completion, ...]
    usage: Usage
    probabilities: dict[Any, float] | None = field(default=None, hash=False)  # By label or answer, greatest first.
    bounded: tuple[str, ...] = ()  # The labels whose share the top lists only bound.

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        whole = {"prompt": self.prompt} | vars(self) | self._plain()
        whole |= {"alternatives": [each._plain() for each in self.alternatives], "usage": asdict(self.usage)}
        if shares := self.probabilities:
            whole["probabilities"] = {str(answer): share for answer, share in shares.items()}
        plain: dict[str, Any] = json.loads(json.dumps(whole))
        return plain

    def _repr_html_(self) -> str:
        return summary_html(self.to_dict())


@dataclass(frozen=True, kw_only=True)
class Progress:
    committed: str  # The final text starts with this. It may stay empty until the end.
    best: Result  # What you would get by stopping now.
    value: Any = field(default=None, hash=False)  # The object so far, as plain data. It may be taken back.

    @property
    def usage(self) -> Usage:
        return self.best.usage
