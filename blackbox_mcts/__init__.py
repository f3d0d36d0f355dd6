"""Steer a language model that you can only ask for next-token log-probabilities."""

from blackbox_mcts.errors import BlackboxError, InputError, PrefixError, ProviderError, ScorerError
from blackbox_mcts.generation import agenerate, astream, generate
from blackbox_mcts.provider import Capabilities, LogitProvider, Query, Sampling, Span, Step, Token, TopTokens
from blackbox_mcts.result import Progress, Result, Usage
from blackbox_mcts.runtime.budget import Budget, Meter
from blackbox_mcts.scorer import Candidate, Scorer, Verdict
from blackbox_mcts.scorers.function import hard
from blackbox_mcts.search.mcts import MCTS
from blackbox_mcts.search.ppl_mcts import PPLMCTS
from blackbox_mcts.search.rerank import Rerank, Sample

__all__ = [
    "MCTS",
    "PPLMCTS",
    "BlackboxError",
    "Budget",
    "Candidate",
    "Capabilities",
    "InputError",
    "LogitProvider",
    "Meter",
    "PrefixError",
    "Progress",
    "ProviderError",
    "Query",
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
    "astream",
    "generate",
    "hard",
]
