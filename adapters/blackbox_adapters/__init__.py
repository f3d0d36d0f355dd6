"""Providers and scorers that touch the outside: HTTP endpoints and transformers models."""

from blackbox_adapters.local.classifier import ClassifierScorer, TopicScorer, ZeroShotScorer
from blackbox_adapters.local.provider import TransformersProvider
from blackbox_adapters.remote.provider import RemoteProvider

__all__ = ["ClassifierScorer", "RemoteProvider", "TopicScorer", "TransformersProvider", "ZeroShotScorer"]
