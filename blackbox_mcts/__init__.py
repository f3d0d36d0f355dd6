"""Steer a language model that you can only ask for next-token log-probabilities."""

from typing import TYPE_CHECKING

from blackbox_mcts.app.batch.api import agenerate_batch, generate_batch
from blackbox_mcts.app.batch.runner import BatchSummary
from blackbox_mcts.errors import BlackboxError, InputError, PrefixError, ProviderError, ScorerError
from blackbox_mcts.generation import agenerate, astream, generate
from blackbox_mcts.provider import Capabilities, LogitProvider, Query, Sampling, Span, Step, Token, TopTokens
from blackbox_mcts.result import Progress, Result, Usage
from blackbox_mcts.runtime.budget import Budget, Meter
from blackbox_mcts.scorer import Candidate, Scorer, Verdict
from blackbox_mcts.scorers.function import hard, when_finished
from blackbox_mcts.scorers.json_schema import JsonSchema
from blackbox_mcts.scorers.length import Length
from blackbox_mcts.scorers.pattern import Regex
from blackbox_mcts.scorers.words import Ban, Keywords
from blackbox_mcts.search.mcts import MCTS
from blackbox_mcts.search.ppl_mcts import PPLMCTS
from blackbox_mcts.search.rerank import Rerank, Sample

if TYPE_CHECKING:
    from blackbox_mcts.gedi import GeDiProvider

__all__ = [
    "MCTS",
    "PPLMCTS",
    "Ban",
    "BatchSummary",
    "BlackboxError",
    "Budget",
    "Candidate",
    "Capabilities",
    "GeDiProvider",
    "InputError",
    "JsonSchema",
    "Keywords",
    "Length",
    "LogitProvider",
    "Meter",
    "PrefixError",
    "Progress",
    "ProviderError",
    "Query",
    "Regex",
    "Rerank",
    "Result",
    "Sample",
    "Sampling",
    "Scorer",
    "ScorerError",
    "Span",
    "Step",
    "Token",
    "TopTokens",
    "Usage",
    "Verdict",
    "agenerate",
    "agenerate_batch",
    "astream",
    "generate",
    "generate_batch",
    "hard",
    "when_finished",
]


if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        """GeDi needs numpy, which would add a third to the start-up time of every run."""
        if name != "GeDiProvider":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from blackbox_mcts.gedi import GeDiProvider

        return GeDiProvider
