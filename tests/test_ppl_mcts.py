import asyncio
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import PPLMCTS, Scorer, Token, TopTokens, generate
from blackbox_mcts.methods.ppl_mcts.priors import log_priors
from fakes import Table, toy_score

TRAP = {
    "P": {" bait": -0.6, " slow": -0.8},
    "P bait": {" x": 0.0},
    "P bait x": {" x2": 0.0},
    "P bait x x2": {" bad": 0.0},
    "P slow": {" y": 0.0},
    "P slow y": {" y2": 0.0},
    "P slow y y2": {" good": 0.0},
}


def trap_score(text):
    return {"bad": 0.0, "good": 1.0}.get(text.split()[-1], 0.7 if "bait" in text else 0.4)


@pytest.mark.parametrize(("rollout", "first"), [(0, " bait"), (3, " slow"), ("end", " slow")])
def test_a_roll_out_sees_past_a_bait(rollout, first):
    method = PPLMCTS(simulations=3, wave=1, rollout=rollout)
    assert generate("P", Table(TRAP.get), trap_score, method=method, max_tokens=4).tokens[0] == first


def test_a_roll_out_ends_once_the_score_is_clear():
    def requests(cutoff):
        method = PPLMCTS(simulations=5, rollout="end", rollout_cutoff=cutoff)
        return generate("red", Table(), lambda text: 0.99, method=method, max_tokens=8, seed=0).usage.requests

    assert requests(0.95) < requests(None) / 2


@pytest.mark.parametrize(("alpha", "text"), [(1.0, " rare"), (0.3, " common")])
def test_alpha_trades_score_for_likelihood(alpha, text):
    model = Table(lambda text: {" common": math.log(0.8), " rare": math.log(0.2)})
    method = PPLMCTS(alpha=alpha, wave=1, emit="best-value")
    assert generate("P", model, lambda text: 1.0 if "rare" in text else 0.6, method=method, max_tokens=1).text == text


@pytest.mark.parametrize(("backup", "first"), [("mean", " safe"), ("max", " risky")])
def test_the_backup_rule(backup, first):
    table = {"P": {" safe": -0.7, " risky": -0.7}, "P safe": {" ok": 0.0}, "P risky": {" win": -1.5, " lose": -0.3}}
    scores = {"win": 1.0, "lose": 0.0, "risky": 0.0}
    method = PPLMCTS(simulations=12, c_puct=10, wave=1, emit="best-value", backup=backup)
    result = generate(
        "P", Table(table.get), lambda text: scores.get(text.split()[-1], 0.6), method=method, max_tokens=2
    )
    assert result.tokens[0] == first


@pytest.mark.slow
@given(st.sampled_from(["red", "fire", "lamp"]), st.integers(1, 30), st.floats(0.1, 6))
def test_the_early_stop_never_changes_the_exact_search(prompt, simulations, c_puct):
    early, full = (
        generate(
            prompt,
            Table(),
            toy_score,
            max_tokens=6,
            method=PPLMCTS(simulations=simulations, c_puct=c_puct, wave=1, early_stop=stop),
        )
        for stop in (True, False)
    )
    assert early.text == full.text
    assert early.usage.requests <= full.usage.requests


@pytest.mark.slow
def test_the_exact_search_takes_at_most_15_requests_a_token(gpt2, positive):
    result = generate("The hotel room was", gpt2, positive, method=PPLMCTS(wave=1), max_tokens=12)
    assert result.usage.requests <= 15 * 12


def test_waves_take_few_round_trips_and_overlap_with_scoring():
    overlaps = []

    class Slow(Table):
        in_flight = 0

        async def next_tokens(self, query):
            self.in_flight += 1
            await asyncio.sleep(0.01)
            self.in_flight -= 1
            return await super().next_tokens(query)

    class Watching(Scorer):
        async def score(self, candidates):
            for _ in range(20):
                await asyncio.sleep(0)
            overlaps.append(model.in_flight > 0)
            return [toy_score(each.text) for each in candidates]

    model = Slow()
    result = generate("red", model, Watching(), method=PPLMCTS(wave=16), max_tokens=20)
    assert result.usage.round_trips <= 2.5 * 20
    assert sum(overlaps) > len(overlaps) / 2


@given(st.lists(st.floats(-8, 8), min_size=4, max_size=9), st.floats(0.5, 2), st.floats(1, 2))
def test_priors_from_a_top_list_equal_a_softmax_over_the_whole_vocabulary(logits, temperature, penalty):
    def log_softmax(values):
        total = math.log(sum(map(math.exp, values)))
        return [value - total for value in values]

    tokens = [Token(bytes([97 + id])) for id in range(len(logits))]
    logprobs = log_softmax(logits)
    offset = logits[0] - logprobs[0]
    mass = math.log(sum(math.exp(value / temperature) for value in logprobs))
    top = TopTokens(dict(zip(tokens[:3], logprobs, strict=False)), log_tempered_mass=mass)
    penalised = [logits[0] / penalty if logits[0] > 0 else logits[0] * penalty, *logits[1:]]
    expected = log_softmax([logit / temperature for logit in penalised])
    priors = log_priors(top, seen={b"a"}, k=3, temperature=temperature, penalty=penalty, offset=offset)
    assert [priors[token] for token in tokens[:3]] == pytest.approx(expected[:3], abs=1e-4)
