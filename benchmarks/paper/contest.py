"""Runs entries on one half's test prompts, through the code of `evaluate`."""

import functools
import math

from transformers import AutoTokenizer

from blackbox_adapters import ClassifierScorer
from blackbox_adapters.local.fluency import Fluency
from blackbox_adapters.local.judge import Judge
from blackbox_mcts.evaluation.experiment import Case, measure_texts, runner_for
from blackbox_mcts.evaluation.store import Store
from blackbox_mcts.evaluation.summary import summarise
from blackbox_mcts.runtime.loop import run_blocking
from blackbox_mcts.runtime.tasks import gather
from corpus import prompt_of


class Contest:
    """`judges` are a classifier and a language model. Each prompt aims for the label of the text that it came from."""

    def __init__(self, shop, name, texts, judges):
        self._shop, self._judges = shop, judges
        self.store = Store(shop.folder / name, {"data": shop.name, "max_tokens": shop.size.max_tokens})
        tokenizer = AutoTokenizer.from_pretrained(shop.size.generator)
        guide = ClassifierScorer(shop.guide(), 0)
        self._cases = [
            Case(prompt=prompt_of(each, shop.name, tokenizer), label=each.label, scorer=guide.for_label(each.label))
            for each in texts
        ]

    def run(self, entries, count):
        """A row of results for each entry."""
        rows = range(min(count, len(self._cases)))
        for name, entry in entries.items():
            run_blocking(self._generate(name, entry, rows))
        run_blocking(measure_texts(self.store, [(name, row) for name in entries for row in rows], *self._measures))
        return [_row(each, entries[each["method"]]) for each in summarise(self.store, list(entries), rows)]

    @functools.cached_property
    def _measures(self):
        classifier, language_model = self._judges
        return Judge(classifier(), (), "", device=None, dtype="auto"), Fluency(language_model())

    async def _generate(self, name, entry, rows):
        options = {"max_tokens": self._shop.size.max_tokens, "seed": 0}
        if entry.shares_pool:
            options["cache"] = self._shop.folder / "pools.sqlite"
        missing = [row for row in rows if (name, row) not in self.store.texts]
        by_provider = {}
        providers = {label: entry.provider(label) for label in {self._cases[row].label for row in missing}}
        for row in missing:
            by_provider.setdefault(providers[self._cases[row].label], []).append((name, row))
        await gather(
            runner_for(self.store, keys, self._cases, {name: entry.method}, provider, options, entry.jobs).run()
            for provider, keys in by_provider.items()
        )


def _row(summary, entry):
    measures = summary["measures"]
    accuracy, gain = measures["judge_whole"], summary["differences"]["judge_whole"]
    costs = () if entry.shares_pool else ("billed_tokens", "requests", "scored_texts")
    return {
        "method": summary["method"],
        "texts": summary["texts"],
        "accuracy": round(accuracy["mean"], 3),
        "accuracy_interval": _wilson_interval(accuracy["mean"], summary["texts"]),
        "gain_on_first_row_interval": [round(gain[end], 3) for end in ("low", "high")],
        "continuation_accuracy": round(measures["judge_continuation"]["mean"], 3),
        "self_bleu": round(measures["self_bleu_5"]["mean"], 3),
        "perplexity": round(measures["perplexity"]["mean"], 1),
    } | {name: round(measures[name]["mean"], 1) for name in costs}


def _wilson_interval(share, count):
    """At 95%. A bootstrap would have no width where every text is right."""
    prior = 1.96**2 / count
    reach = math.sqrt(prior * share * (1 - share) + prior**2 / 4)
    return [round((share + prior / 2 + sign * reach) / (1 + prior), 3) for sign in (-1, 1)]
