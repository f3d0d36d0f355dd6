"""Providers and scorers that touch the outside: HTTP endpoints and transformers models."""

from blackbox_adapters.local.classifier import ClassifierScorer, ZeroShotScorer
from blackbox_adapters.local.provider import TransformersProvider

__all__ = ["ClassifierScorer", "TransformersProvider", "ZeroShotScorer"]
