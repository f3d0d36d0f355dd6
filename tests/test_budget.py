import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_mcts import Budget, generate
from fake_server import FakeServer, failure
from fakes import METHODS, Table, each_method, toy_score


def failing_every(period, status=429):
    return lambda server, *_: failure(status) if period and server.requests % period == 0 else None


@pytest.mark.slow
@given(
    method=st.sampled_from(METHODS),
    cap=st.integers(1, 40),
    concurrency=st.sampled_from([1, 3, 16]),
    period=st.sampled_from([0, 3, 4]),
    honours_n=st.booleans(),
)
def test_the_server_never_sees_more_requests_than_the_cap(method, cap, concurrency, period, honours_n):
    with FakeServer(intercept=failing_every(period), jitter=0.002, honours_n=honours_n) as server:
        with RemoteProvider(server.url, concurrency=concurrency) as model:
            result = generate("red", model, toy_score, method=method, max_tokens=12, budget=Budget(max_requests=cap))
        usage = result.usage
    assert usage.requests == server.requests <= cap
    assert (usage.prompt_tokens, usage.generated_tokens) == (server.prompt_tokens, server.generated_tokens)
    assert server.most_in_flight <= concurrency
    assert result.finish_reason == ("length" if len(result.tokens) == 12 else "budget")


@pytest.mark.slow
@given(method=st.sampled_from(METHODS), cap=st.integers(0, 600), period=st.sampled_from([0, 3]))
def test_the_server_never_bills_more_than_the_cap(method, cap, period):
    budget = Budget(max_cost=cap / 1e6, price_in=0.5, price_out=2)
    with FakeServer(intercept=failing_every(period, 503), jitter=0.002) as server, RemoteProvider(server.url) as model:
        result = generate("red blue", model, toy_score, method=method, max_tokens=12, budget=budget)
    billed = 0.5 * server.prompt_tokens + 2 * server.generated_tokens
    assert result.usage.cost * 1e6 == pytest.approx(billed)
    assert billed <= cap


@each_method
@pytest.mark.parametrize("cap", [1, 2, 5, 10])
def test_enough_is_kept_back_to_finish_a_text(method, cap):
    with FakeServer() as server, RemoteProvider(server.url) as model:
        result = generate(
            "red", model, toy_score, method=method, max_tokens=4 * cap, seed=0, budget=Budget(max_requests=cap)
        )
    assert result.finish_reason == "length"


@each_method
def test_a_provider_of_top_lists_alone_is_capped_too(method):
    model = Table()
    cut = generate("red", model, toy_score, method=method, max_tokens=12, budget=Budget(max_requests=5))
    assert (len(model.queries), cut.finish_reason) == (5, "budget")
    assert len(cut.tokens) == 5
    whole = generate("red", Table(), toy_score, method=method, max_tokens=12, budget=Budget(max_requests=30))
    assert whole.finish_reason == "length"


@pytest.mark.parametrize(("method", "seed"), [*(("mcts", seed) for seed in range(12)), ("ppl-mcts", 0)])
def test_runaway_cost(cli, method, seed):
    with FakeServer(intercept=failing_every(3)) as server:
        flags = ["--url", server.url, "--max-requests", 10, "--concurrency", 16, "--json", "--method", method]
        outcome = cli("generate", "Our new bakery", "--keywords", "zeppelin", "--seed", seed, *flags)
    assert outcome.json["usage"]["requests"] == server.requests <= 10
    # The prompt of a failed attempt that the cap leaves no retry for is only estimated.
    assert server.prompt_tokens <= outcome.json["usage"]["prompt_tokens"] <= 1.02 * server.prompt_tokens
    assert ("zeppelin" in outcome.json["text"]) == outcome.json["satisfied"] == (method == "mcts")


def test_the_time_limit_returns_the_best_text_when_the_server_hangs():
    def hang_later(server, *_):
        return asyncio.sleep(600) if server.requests > 8 else None

    with FakeServer(intercept=hang_later) as server, RemoteProvider(server.url) as model:
        result = generate("red", model, toy_score, max_tokens=100, budget=Budget(max_seconds=2))
    assert result.finish_reason == "budget"
    assert result.text


@pytest.mark.parametrize("method", ["mcts", "ppl-mcts", "rerank", "sample"])
def test_a_dry_run_sends_nothing_billed_and_bounds_the_real_run(cli, method, toy_scorer_flag):
    with FakeServer() as server:
        flags = ["red blue", "--url", server.url, toy_scorer_flag, "--method", method, "--max-tokens", 10, "--json"]
        flags += ["--price-in", 1, "--price-out", 4, "--seed", 0]
        plan = cli("generate", *flags, "--dry-run").json
        assert server.requests == 0
        real = cli("generate", *flags).json["usage"]
    assert real["cost"] <= plan["largest"]["cost"]
    assert real["cost"] / 4 < plan["expected"]["cost"] < real["cost"] * 4


def test_no_text_is_never_satisfied():
    with FakeServer(intercept=lambda *_: asyncio.sleep(600)) as server, RemoteProvider(server.url) as model:
        for budget in (Budget(max_seconds=1), Budget(max_cost=0, price_in=1, price_out=1)):
            result = generate("red", model, toy_score, budget=budget)
            assert (result.text, result.finish_reason, result.satisfied) == ("", "budget", False)
