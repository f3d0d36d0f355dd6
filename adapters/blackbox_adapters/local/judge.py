"""A second opinion, from a model that the search never saw."""

from collections.abc import Sequence

from blackbox_adapters.local.classifier import entailment_outputs, is_entailment_model
from blackbox_adapters.local.text_model import TextModel
from blackbox_mcts import InputError


class Judge:
    """A classifier chooses among its own labels, and an entailment model among `labels`."""

    def __init__(self, model: str, labels: Sequence[str], template: str, *, device: str | None, dtype: str) -> None:
        self._model = TextModel(model, None, device=device, dtype=dtype)
        self._hypotheses: list[str] = []
        self._labels = self._model.labels
        if is_entailment_model(self._model.labels):
            if len(labels) < 2 or "{}" not in template:
                raise InputError("the judge needs a choice; pass --judge-labels A,B and a --judge-template with {}.")
            self._labels = list(labels)
            self._hypotheses = [template.replace("{}", label) for label in labels]

    def require(self, label: str) -> None:
        if label.casefold() not in map(str.casefold, self._labels):
            raise InputError(f"the judge has no label {label!r}, only {', '.join(self._labels)}; pass another judge.")

    async def agrees(self, text: str, label: str) -> int:
        """1 if `label` is its first choice for `text`, else 0."""
        if self._hypotheses:
            yes, _ = entailment_outputs(self._model.name, self._model.labels)
            votes = [row[yes] for row in await self._model.outputs([(text, each) for each in self._hypotheses])]
        else:
            [votes] = await self._model.outputs([(text,)])
        return int(self._labels[votes.index(max(votes))].casefold() == label.casefold())
