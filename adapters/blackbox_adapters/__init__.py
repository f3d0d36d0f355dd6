"""Providers and scorers that touch the outside: HTTP endpoints and transformers models."""

from blackbox_adapters.local.classifier import ClassifierScorer, TopicScorer, ZeroShotScorer
from blackbox_adapters.local.grounded import Grounded
from blackbox_adapters.local.provider import TransformersProvider
from blackbox_adapters.remote.faults import PassingError
from blackbox_adapters.remote.provider import RemoteProvider
from blackbox_adapters.remote.scorers import RemoteClassifier, RemoteReranker

__all__ = [
    "ClassifierScorer",
    "Grounded",
    "PassingError",
    "RemoteClassifier",
    "RemoteProvider",
    "RemoteReranker",
    "TopicScorer",
    "TransformersProvider",
    "ZeroShotScorer",
]
