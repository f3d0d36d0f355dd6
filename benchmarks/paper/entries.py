"""Who competes: our methods, the paper's rivals with the settings that each may choose from, and its studies."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import pplm
from blackbox_adapters import TransformersProvider
from blackbox_mcts import MCTS, PPLMCTS, GeDiProvider, LogitProvider, Rerank, Sample
from blackbox_mcts.method import Method
from corpus import code_of

GEDI_CANDIDATES = 500
PPLM_STEPS = ((30, 0.01), (10, 0.1), (10, 0.3), (10, 1.0))  # The first is its authors'.

local = functools.cache(TransformersProvider)


@dataclass(frozen=True)
class Entry:
    method: Method
    provider: Callable[[str], LogitProvider]  # For a label. Called only if a text is still missing.
    jobs: int = 4
    shares_pool: bool = False  # Then its bill is not its own.


class Decode(Sample):
    """Sampling that steps out of loops, as the default search does, so that a greedy rival has its chance."""

    async def search(self, context):
        return await super().search(context.changed(avoids_repeats=True))


class Coded(LogitProvider):
    """A class-conditional model: the class's code stands before the prompt."""

    def __init__(self, model, label):
        self._model, self._code = model, code_of(label)

    async def next_tokens(self, query):
        return await self._model.next_tokens(query)

    async def sample(self, query, how):
        return await self._model.sample(query, how)

    async def encode_prompt(self, prompt):
        return [*await self._model.encode_prompt(self._code), *await self._model.tokenize(prompt)]


def ours(shop):
    rollout = "end" if shop.name == "emotion" else 0
    methods = {
        "best-of-50": Rerank(pool=50),
        "mcts": MCTS(),
        "ppl-mcts": PPLMCTS(rollout=rollout, repetition_penalty=1.2),
        "sample": Sample(),
    }
    return {name: _on_generator(shop, method) for name, method in methods.items()}


def rivals(shop):
    """For each rival, its entries by their settings."""

    def coded(model, temperature):
        return Entry(Decode(temperature=temperature), lambda label: Coded(local(model()), label), jobs=32)

    @functools.cache
    def plugged(steps, step_size):
        return pplm.PPLM(shop.generator(), shop.pplm_head(), steps=steps, step_size=step_size)

    def towards(*how):
        return Entry(Sample(), lambda label: pplm.Towards(plugged(*how), shop.labels.index(label)), jobs=1000)

    temperatures = (0, 0.7, 1, 1.2)
    return {
        "cc-lm": {f"temperature {t}": coded(shop.class_loss, t) for t in temperatures},
        "cc-lm-no-class-loss": {f"temperature {t}": coded(shop.conditional, t) for t in temperatures},
        "gedi": {
            f"weight {weight}, temperature {t}": Entry(Decode(temperature=t), _gedi(shop, weight))
            for weight, t in product((10, 30, 100), (0, 1))
        },
        "pplm": {f"{steps} steps of {size}": towards(steps, size) for steps, size in PPLM_STEPS},
    }


def studies(shop):
    paper = PPLMCTS(repetition_penalty=1.2)
    pools, choices = ("sampling", "beam", "beam-sampling"), ("argmax", "first-true", "sampling")
    methods = {
        "roll-out": {f"roll-out {length}": replace(paper, rollout=length) for length in (0, 5, 10, "end")}
        | {"roll-out adaptive": replace(paper, rollout="end", rollout_cutoff=0.95)},
        "exploration": {
            f"c_puct {c}, temperature {t}": replace(paper, c_puct=c, temperature=t)
            for c, t in product((1, 3, 8), (1, 1.2))
        },
        "alpha": {f"alpha {alpha}": Rerank(alpha=alpha) for alpha in (1, 0.99, 0.98, 0.9, 0.5)},
        "re-rankers": {f"{p}, {c}": Rerank(proposals=p, choice=c) for p, c in product(pools, choices)},
    }
    return {
        study: {name: _on_generator(shop, each, shares_pool=isinstance(each, Rerank)) for name, each in own.items()}
        for study, own in methods.items()
    } | {"on-gedi": {"mcts-on-gedi": Entry(MCTS(effort="low"), _gedi(shop, 30), jobs=2)}}


def _on_generator(shop, method, **how):
    return Entry(method, lambda label: local(shop.generator()), **how)


def _gedi(shop, weight):
    codes = {label: code_of(label) for label in shop.labels}
    return lambda label: GeDiProvider(
        local(shop.generator()),
        local(shop.class_loss()),
        codes=codes,
        label=label,
        weight=weight,
        candidates=GEDI_CANDIDATES,
    )
