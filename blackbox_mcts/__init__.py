"""Steer a language model that you can only reach through an API."""

import importlib
from typing import TYPE_CHECKING

from blackbox_mcts.batch.api import agenerate_batch, generate_batch
from blackbox_mcts.batch.runner import BatchSummary
from blackbox_mcts.billing.budget import Budget
from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.constraint import Constraint, Format
from blackbox_mcts.constraints.asked_after import per_sentence, when_finished
from blackbox_mcts.constraints.checker import checker, hard
from blackbox_mcts.constraints.choice import Choice
from blackbox_mcts.constraints.count import Count
from blackbox_mcts.constraints.edges import EndsWith, StartsWith
from blackbox_mcts.constraints.forbid import Forbid, LetterCase
from blackbox_mcts.constraints.nth import Nth
from blackbox_mcts.constraints.pattern import Regex
from blackbox_mcts.constraints.words import Ban, Keywords
from blackbox_mcts.errors import BlackboxError, InputError, PrefixError, ProviderError, ScorerError
from blackbox_mcts.generation import agenerate, astream, generate
from blackbox_mcts.method import Method
from blackbox_mcts.methods.mcts.method import MCTS
from blackbox_mcts.methods.ppl_mcts.method import PPLMCTS
from blackbox_mcts.methods.rerank import Rerank, Sample
from blackbox_mcts.methods.vote.method import Vote
from blackbox_mcts.provider import (
    Capabilities,
    Ending,
    Hints,
    LogitProvider,
    Query,
    Sampling,
    Span,
    Step,
    Token,
    TopTokens,
)
from blackbox_mcts.result import Overruled, Progress, Result, Usage, Verdict
from blackbox_mcts.scorer import Candidate, Scorer
from blackbox_mcts.scorers.judge import JudgeScorer
from blackbox_mcts.scorers.length import Length
from blackbox_mcts.search.context import SearchContext
from blackbox_mcts.text.answers import boxed, last_number
from blackbox_mcts.violation import (
    Ask,
    Block,
    Correct,
    Insert,
    Missing,
    Place,
    Redact,
    Redraft,
    Replace,
    Rewind,
    Reword,
    Shorten,
    Violation,
)

if TYPE_CHECKING:
    from blackbox_mcts.constraints.data import parse_rules
    from blackbox_mcts.constraints.json.schema import JsonSchema
    from blackbox_mcts.constraints.private.constraint import Private
    from blackbox_mcts.constraints.sql.constraint import Sql
    from blackbox_mcts.gedi import GeDiProvider
    from blackbox_mcts.tools.tool import Tool

__all__ = [
    "MCTS",
    "PPLMCTS",
    "Ask",
    "Ban",
    "BatchSummary",
    "BlackboxError",
    "Block",
    "Budget",
    "Candidate",
    "Capabilities",
    "Choice",
    "Constraint",
    "Correct",
    "Count",
    "Ending",
    "EndsWith",
    "Forbid",
    "Format",
    "GeDiProvider",
    "Hints",
    "InputError",
    "Insert",
    "JsonSchema",
    "JudgeScorer",
    "Keywords",
    "Length",
    "LetterCase",
    "LogitProvider",
    "Meter",
    "Method",
    "Missing",
    "Nth",
    "Overruled",
    "Place",
    "PrefixError",
    "Private",
    "Progress",
    "ProviderError",
    "Query",
    "Redact",
    "Redraft",
    "Regex",
    "Replace",
    "Rerank",
    "Result",
    "Rewind",
    "Reword",
    "Sample",
    "Sampling",
    "Scorer",
    "ScorerError",
    "SearchContext",
    "Shorten",
    "Span",
    "Sql",
    "StartsWith",
    "Step",
    "Token",
    "Tool",
    "TopTokens",
    "Usage",
    "Verdict",
    "Violation",
    "Vote",
    "agenerate",
    "agenerate_batch",
    "astream",
    "boxed",
    "checker",
    "generate",
    "generate_batch",
    "hard",
    "last_number",
    "parse_rules",
    "per_sentence",
    "when_finished",
]


if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        """These need libraries that would slow down the start of every run."""
        modules = {
            "GeDiProvider": "gedi",
            "Private": "constraints.private.constraint",
            "Sql": "constraints.sql.constraint",
            "Tool": "tools.tool",
            "JsonSchema": "constraints.json.schema",
            "parse_rules": "constraints.data",
        }
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{modules[name]}"), name)
