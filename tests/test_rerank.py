import math
from collections import Counter

import pytest

from blackbox_mcts import Rerank, Sample, generate
from fakes import Table

WORDS = {" likely": math.log(0.5), " fair": math.log(0.3), " best": math.log(0.15), " tail": math.log(0.05)}
SCORES = {" likely": 0.1, " fair": 0.6, " best": 0.9, " tail": 1.0}


def choose(method, seed=0):
    return generate("P", Table(lambda text: WORDS), SCORES.get, method=method, max_tokens=1, seed=seed).text


@pytest.mark.parametrize(
    ("method", "text"),
    [
        (Rerank(), " best"),  # The nucleus leaves the tail out.
        (Rerank(choice="first-true"), " fair"),
        (Rerank(alpha=0.1), " fair"),
        (Rerank(proposals="beam", pool=2), " fair"),
        (Rerank(proposals="beam-sampling"), " tail"),
        (Sample(temperature=0), " likely"),
    ],
)
def test_pools_and_choices(method, text):
    assert choose(method) == text


def test_the_sampling_choice_is_in_proportion_to_the_value():
    counts = Counter(choose(Rerank(proposals="beam", choice="sampling"), seed) for seed in range(400))
    assert [counts[word] / 400 for word in (" likely", " fair", " best")] == pytest.approx(
        [1 / 16, 6 / 16, 9 / 16], abs=0.07
    )


def test_a_beam_finds_the_likeliest_text_that_greed_misses():
    table = {"P": {" a": -0.5, " b": -1.0}, "P a": {" c": -3.0}, "P b": {" d": -0.1}}
    assert generate("P", Table(table.get), method=Rerank(proposals="beam"), max_tokens=2).text == " b d"


def test_sampled_beams_vary_with_the_seed():
    assert len({choose(Rerank(proposals="beam-sampling", pool=1), seed) for seed in range(20)}) > 2
