import random

import pytest

from blackbox_mcts import Ban, JsonSchema, Keywords, Length, Regex, Scorer, Verdict, generate, hard
from blackbox_mcts.testing import ScriptedProvider, check_provider, check_scorer
from fakes import Table, toy_score


def test_a_scripted_provider():
    model = ScriptedProvider({"Tea is": {" cold": 0.7, " hot": 0.3}})
    result = generate("Tea is", model, lambda text: float("hot" in text), seed=0)
    assert (result.text, result.finish_reason, model.queries[0].text) == (" hot", "eos", "Tea is")


def test_our_own_providers_and_scorers_keep_the_contracts(gpt2, positive):
    check_provider(gpt2)
    for scorer in (
        positive,
        toy_score,
        Regex(r"\d+"),
        Keywords("fine"),
        Ban("word"),
        Length(max_words=3),
        JsonSchema({}),
        hard(str.islower),
    ):
        check_scorer(scorer)


def test_broken_providers_are_caught():
    with pytest.raises(AssertionError, match="more than 1"):
        check_provider(Table(lambda text: {" a": -0.1, " b": -0.1}))
    values = iter([-1.0, -2.0, -3.0])
    with pytest.raises(AssertionError, match="another answer"):
        check_provider(Table(lambda text: {" a": next(values)}))


def test_broken_scorers_are_caught():
    class Hasty(Scorer):
        async def score(self, candidates):
            return [1.0] * len(candidates)

        def check(self, candidate):
            return Verdict.MET if candidate.text.endswith(".") else Verdict.DEAD

    rng = random.Random(0)
    with pytest.raises(AssertionError, match="called dead"):
        check_scorer(Hasty())
    with pytest.raises(AssertionError, match="batch"):
        check_scorer(lambda text: rng.random())
