"""Agreement with recordings of the paper's own search."""

import json

import pytest

from blackbox_adapters import ClassifierScorer, RemoteProvider
from blackbox_mcts import PPLMCTS, generate
from blackbox_mcts.methods.ppl_mcts.token_search import TokenSearch
from fake_server import FakeServer
from fakes import DATA, TOY, Table, toy_score

pytestmark = pytest.mark.slow

GPT2_CASES = json.loads((DATA / "authors_gpt2.json").read_text())["cases"]


class EnoughError(Exception):
    pass


@pytest.fixture
def first_steps(monkeypatch):
    """Runs a search for as many steps as a case has, far from the length limit: (token, root visits) for each."""

    def run(case, provider, scorer, method, key):
        steps, emit = [], TokenSearch._emit

        def record(search, child):
            visits = {key(each.prefix.token): each.visits for each in search.root.children if each.visits}
            steps.append((child.prefix.token.text, visits))
            if len(steps) == len(case["steps"]):
                raise EnoughError
            emit(search, child)

        with monkeypatch.context() as patch, pytest.raises(EnoughError):
            patch.setattr(TokenSearch, "_emit", record)
            generate(case["prompt"], provider, scorer, method=method, max_tokens=100)
        return steps

    return run


def toy_method(case, **settings):
    shared = {name: case[name] for name in ("c_puct", "simulations", "temperature")}
    return PPLMCTS(wave=1, repetition_penalty=1, **shared, **settings)


@pytest.mark.parametrize("case", TOY["cases"])
def test_toy_visit_counts(case, first_steps):
    steps = first_steps(case, Table(), toy_score, toy_method(case, early_stop=False), lambda token: token.text)
    assert steps == [(step["token"], step["visits"]) for step in case["steps"]]


@pytest.mark.parametrize("case", TOY["cases"])
def test_toy_tokens_with_the_early_stop(case):
    result = generate(case["prompt"], Table(), toy_score, method=toy_method(case), max_tokens=30)
    assert result.tokens[:8] == tuple(step["token"] for step in case["steps"])


@pytest.mark.parametrize("case", GPT2_CASES, ids=lambda case: case["prompt"])
def test_gpt2_visit_counts(case, first_steps, gpt2):
    method = PPLMCTS(wave=1, repetition_penalty=case["repetition_penalty"], early_stop=False)
    steps = first_steps(case, gpt2, ClassifierScorer(label=case["label"]), method, lambda token: str(token.id))
    assert [token for token, _ in steps] == [step["token"] for step in case["steps"]]
    for (_, visits), step in zip(steps, case["steps"], strict=True):
        # Rounding may move one visit from one child to another.
        assert sum(abs(visits.get(id, 0) - step["visits"].get(id, 0)) for id in {*visits, *step["visits"]}) <= 2


@pytest.mark.parametrize("case", TOY["cases"])
def test_toy_visit_counts_through_http(case, first_steps):
    with FakeServer() as server, RemoteProvider(server.url, api="openai") as provider:
        steps = first_steps(case, provider, toy_score, toy_method(case, early_stop=False), lambda token: token.text)
    assert steps == [(step["token"], step["visits"]) for step in case["steps"]]
