"""The scorers that the flags name, to which a row or a request adds its own wishes."""

import functools
import operator
from argparse import Namespace
from collections.abc import Sequence

from blackbox_adapters import ClassifierScorer
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_mcts import InputError, Scorer
from blackbox_mcts.batch.table import label_of
from blackbox_mcts.cli.scorer_flags import build_scorer
from blackbox_mcts.constraints.conflicts import require_compatible
from blackbox_mcts.scorer import terms_of


class Steering:
    """A label of its own replaces that of the first classifier. Everything else is added, never replaced."""

    def __init__(self, flags: Namespace) -> None:
        self._flags = flags
        # A lone classifier may wait for its labels. Index 0 stands in until then.
        self._awaits_label = len(flags.classifier) == 1 and not flags.label
        fixed = build_scorer(Namespace(**vars(flags) | ({"label": [0]} if self._awaits_label else {})))
        self._others = [fixed] if fixed else []
        self._guide: ClassifierScorer | None = None
        if flags.classifier or flags.label:
            (guide, _), *rest = terms_of(fixed)
            assert isinstance(guide, ClassifierScorer)
            self._guide, self._others = guide, [scorer**weight for scorer, weight in rest]

    def scorer(self, label: str | None = None, extra: Sequence[Scorer] = ()) -> Scorer | None:
        scorers = [*self._guide_for(label), *self._others, *extra]
        product = functools.reduce(operator.mul, scorers) if scorers else None
        require_compatible([scorer for scorer, _ in terms_of(product)])
        return product

    def _guide_for(self, label: str | None) -> list[Scorer]:
        if label is not None:
            guide = self._guide or self._default_guide
            return [guide.for_label(label if label in guide.labels else label_of(label))]
        if self._guide and self._awaits_label and len(self._guide.labels) > 1:
            raise InputError(f"the classifier needs a label; pass one of {', '.join(self._guide.labels)}.")
        return [self._guide] if self._guide else []

    @functools.cached_property
    def _default_guide(self) -> ClassifierScorer:
        flags = self._flags
        return ClassifierScorer(DEFAULT_CLASSIFIER, 0, reads=flags.reads, device=flags.device, dtype=flags.dtype)
