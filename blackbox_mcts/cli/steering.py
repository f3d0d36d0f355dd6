"""The provider and the scorers that the flags name, to which a row or a request adds its own wishes."""

import functools
import operator
from collections.abc import Sequence

from blackbox_adapters import ClassifierScorer
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_mcts import InputError, Length, LogitProvider, Scorer, per_sentence
from blackbox_mcts.batch.table import label_of, split_label
from blackbox_mcts.cli import scorer_flags
from blackbox_mcts.cli.assembly import build_provider
from blackbox_mcts.cli.flag_groups import RowFlags, SteeringFlags
from blackbox_mcts.cli.flags import ServeFlags
from blackbox_mcts.constraints.conflicts import require_compatible
from blackbox_mcts.scorer import terms_of


class Steering:
    """A row's label or source replaces that of the flags. A caller of the server can only add to them."""

    def __init__(self, flags: SteeringFlags) -> None:
        """The cheap scorers are built first, so that a mistake in them is reported before any model is loaded."""
        self._flags = flags
        scorer_flags.require_companions(flags)
        cheap, self.source = scorer_flags.build_cheap_scorers(flags), scorer_flags.source_in(flags)
        require_compatible(cheap)
        classifiers = scorer_flags.build_classifiers(flags)
        self._guide = next(iter(classifiers), None)
        self._labelled = list(map(scorer_flags.as_wished, classifiers, flags.label)) or list[Scorer](classifiers)
        self._others = [*self._labelled[1:], *scorer_flags.build_model_scorers(flags, lambda: self.provider), *cheap]
        if flags.grounded:  # So that a model that fails to load is no row's fault.
            scorer_flags.build_grounded(flags, self.source)
        is_given_later = isinstance(flags, ServeFlags) or (isinstance(flags, RowFlags) and flags.label_column)
        if flags.per_sentence and not (self._guide or is_given_later or any(map(_is_for_sentences, self._others))):
            raise InputError("--per-sentence has no scorer to apply; pass --judge-question, --label or another.")

    @functools.cached_property
    def provider(self) -> LogitProvider:
        return build_provider(self._flags)

    @property
    def labels(self) -> Sequence[str]:
        """Those that a row can name."""
        return (self._guide or self._default_guide).labels

    def scorer(
        self, label: str | None = None, extra: Sequence[Scorer] = (), source: str | None = None
    ) -> Scorer | None:
        """For a row."""
        scorers = self._as_asked([*self._guide_for(label), *self._others, *extra])
        scorers += self._grounded(self.source if source is None else source)
        require_compatible([term for scorer in scorers for term, _ in terms_of(scorer)])
        return functools.reduce(operator.mul, scorers) if scorers else None

    def of_the_server(self, source: str | None) -> list[Scorer]:
        """`source` is the caller's, and counts only where the server has none."""
        guide = self._labelled[:1] if self._guide and (self._flags.label or len(self._guide.labels) <= 1) else []
        return self._as_asked([*guide, *self._others]) + self._grounded(source if self.source is None else self.source)

    def of_a_caller(self, label: str | None, source: str | None) -> list[Scorer]:
        if label is not None and not self._guide:
            raise InputError("this server has no classifier; leave the label out.")
        is_left_to_the_caller = self._guide and not self._flags.label and len(self._guide.labels) > 1
        is_another = label is not None and label not in self._flags.label[:1]
        scorers = self._as_asked(self._guide_for(label)) if is_another or is_left_to_the_caller else []
        return scorers + (self._grounded(source) if None not in (source, self.source) else [])

    def _as_asked(self, scorers: list[Scorer]) -> list[Scorer]:
        if not self._flags.per_sentence:
            return scorers
        terms = (term for scorer in scorers for term in terms_of(scorer))
        return [(per_sentence(term) if _is_for_sentences(term) else term) ** weight for term, weight in terms]

    def _grounded(self, source: str | None) -> list[Scorer]:
        return [scorer_flags.build_grounded(self._flags, source)] if self._flags.grounded else []

    def _guide_for(self, label: str | None) -> list[Scorer]:
        if label is not None:
            guide, name = self._guide or self._default_guide, split_label(label)[0]
            return [scorer_flags.as_wished(guide, label, name if name in guide.labels else label_of(name))]
        if self._guide and not self._flags.label and len(self._guide.labels) > 1:
            raise InputError(f"the classifier needs a label; pass one of {', '.join(self._guide.labels)}.")
        return self._labelled[:1]

    @functools.cached_property
    def _default_guide(self) -> ClassifierScorer:
        flags = self._flags
        return ClassifierScorer(DEFAULT_CLASSIFIER, 0, reads=flags.reads, device=flags.device, dtype=flags.dtype)


def _is_for_sentences(scorer: Scorer) -> bool:
    return not all(term.is_hard or isinstance(term, Length) for term, _ in terms_of(scorer))
