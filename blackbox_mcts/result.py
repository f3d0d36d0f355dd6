"""What a generation gives back."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from blackbox_mcts.report.notebook import summary_html
from blackbox_mcts.scorer import Verdict

FinishReason = Literal["length", "eos", "stop", "budget", "dead_end", "interrupted"]


@dataclass(frozen=True, kw_only=True)
class Usage:
    requests: int  # Calls to the model, retries included.
    prefixes: int  # Prompts in those calls.
    prompt_tokens: int  # Every resend counted.
    generated_tokens: int
    billed_tokens: float  # Generated tokens plus a quarter of the prompt tokens.
    cost: float | None  # At the budget's prices, if it has any.
    round_trips: int  # The longest chain of requests that waited for one another.
    scored_texts: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Score:
    """One scorer's opinion, before weights. A soft scorer's verdict says whether it reached `min_score`."""

    name: str
    score: float | None
    verdict: Verdict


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


@dataclass(frozen=True, kw_only=True)
class Result(Completion):
    """The best text, the runners-up that `n` asked for, and the bill."""

    prompt: str | list[dict[str, str]]
    seed: int
    method: str
    alternatives: tuple[Completion, ...]
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        plain: dict[str, Any] = json.loads(json.dumps({"prompt": self.prompt} | asdict(self)))
        return plain

    def _repr_html_(self) -> str:
        return summary_html(self)


@dataclass(frozen=True, kw_only=True)
class Progress:
    committed: str  # The final text starts with this. It may stay empty until the end.
    best: Result  # What you would get by stopping now.

    @property
    def usage(self) -> Usage:
        return self.best.usage
