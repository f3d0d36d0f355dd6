"""The entry points, with every method."""

import asyncio
import itertools
import json
import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import blackbox_adapters
import blackbox_mcts
from blackbox_mcts import (
    MCTS,
    PPLMCTS,
    Ban,
    Budget,
    InputError,
    Progress,
    ProviderError,
    Query,
    Rerank,
    Result,
    Sample,
    Sampling,
    agenerate,
    astream,
    generate,
    hard,
)
from fakes import METHODS, Table, each_method, method_id, toy_logprobs, toy_score


def test_the_export_lists():
    adapters = """ClassifierScorer Grounded PassingError RemoteClassifier RemoteProvider RemoteReranker TopicScorer
    TransformersProvider ZeroShotScorer"""
    assert sorted(blackbox_adapters.__all__) == adapters.split()
    expected = """Ban BatchSummary BlackboxError Budget Candidate Capabilities Choice Forbid GeDiProvider InputError
    JsonSchema Keywords Length LogitProvider MCTS Meter Method PPLMCTS PrefixError Progress ProviderError Query Regex
    Rerank Result Sample Sampling Scorer ScorerError SearchContext Span Step Token TopTokens Usage Verdict Violation
    agenerate agenerate_batch astream checker generate generate_batch hard when_finished
    Count EndsWith LetterCase Nth StartsWith parse_rules Ending JudgeScorer Vote boxed last_number per_sentence
    Tool Sql Correct Private Constraint Format Hints Overruled Missing Place
    Ask Block Insert Redact Redraft Replace Reword Rewind Shorten"""
    assert sorted(blackbox_mcts.__all__) == sorted(expected.split())


@each_method
def test_the_result_adds_up(method):
    model = Table()
    result = generate("red", model, toy_score, method=method, max_tokens=6, seed=0)
    words = ["red", *result.tokens]
    assert (len(result.tokens), result.finish_reason, result.method) == (6, "length", method.name)
    assert result.score == pytest.approx(toy_score(result.text))
    assert result.satisfied == (result.score >= 0.5)
    assert result.logprob == pytest.approx(sum(toy_logprobs(words[at])[words[at + 1]] for at in range(6)))
    assert result.usage.requests == len(model.queries) == len({query.text for query in model.queries})
    assert json.loads(json.dumps(result.to_dict()))["usage"]["requests"] == len(model.queries)


@pytest.mark.slow
@given(st.sampled_from([*METHODS, PPLMCTS(simulations=6, wave=3, rollout=2)]), st.integers(0, 1000))
def test_the_order_of_replies_never_changes_the_text(method, seed):
    async def slow_score(text):
        await asyncio.sleep(random.random() / 1000)
        return toy_score(text)

    options = {"method": method, "max_tokens": 6, "seed": seed}
    assert generate("red", Table(jitter=0.001), slow_score, **options).text == (
        generate("red", Table(), toy_score, **options).text
    )


def test_seeds():
    def run(seed):
        return generate("My garden", Table(), toy_score, max_tokens=8, seed=seed)

    state = random.getstate()
    assert run(0).text == run(0).text
    assert len({run(seed).text for seed in range(1, 6)}) > 2
    fresh = run(None)
    assert fresh.seed != run(None).seed
    assert run(fresh.seed).text == fresh.text
    assert random.getstate() == state


async def test_generate_works_where_a_loop_is_running_as_in_a_notebook():
    blocking = generate("red", Table(), toy_score, max_tokens=4, seed=1)
    assert blocking.text == (await agenerate("red", Table(), toy_score, max_tokens=4, seed=1)).text


def test_generate_works_from_many_threads():
    model = Table(jitter=0.001)

    def run(seed):
        return generate("red", model, toy_score, max_tokens=4, seed=seed).text

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, range(8))) == list(map(run, range(8)))


@pytest.mark.parametrize(
    ("method", "scorer"),
    [(MCTS(), Ban(["lamp"])), (METHODS[1], toy_score), (METHODS[2], toy_score), (Sample(), toy_score)],
    ids=["mcts", "ppl-mcts-1", "ppl-mcts-4", "sample"],
)
async def test_a_stream_never_takes_text_back_and_ends_with_the_result(method, scorer):
    *updates, result = [each async for each in astream("red", Table(), scorer, method=method, max_tokens=24, seed=0)]
    assert (type(result), set(map(type, updates))) == (Result, {Progress})
    texts = [*(update.committed for update in updates), result.text]
    assert len(set(texts)) > 8
    assert all(later.startswith(earlier) for earlier, later in itertools.pairwise(texts))


@pytest.mark.parametrize("method", [MCTS(), Rerank(pool=6)], ids=method_id)
async def test_a_search_that_may_still_choose_another_text_commits_none(method):
    *updates, result = [each async for each in astream("red", Table(), toy_score, method=method, max_tokens=8, seed=0)]
    assert (len(result.tokens), "".join(update.committed for update in updates)) == (8, "")


async def test_closing_a_stream_stops_the_spending():
    model = Table(jitter=0.002)
    stream = astream("red", model, toy_score, method=PPLMCTS(), max_tokens=500)
    async for update in stream:
        if update.committed:
            break
    await stream.aclose()
    sent = len(model.queries)
    await asyncio.sleep(0.05)
    assert len(model.queries) == sent
    assert asyncio.all_tasks() == {asyncio.current_task()}


@each_method
def test_n_gives_different_texts(method):
    result = generate("red", Table(), toy_score, method=method, max_tokens=8, n=3, seed=0)
    assert len({each.text for each in (result, *result.alternatives)}) == 3


@pytest.mark.parametrize("method", METHODS[:4], ids=str)
def test_a_hard_constraint_outranks_the_score(method):
    no_lamp = hard(lambda text: "lamp" not in text[:6])
    result = generate("blue", Table(), toy_score * no_lamp, method=method, max_tokens=1, min_score=0, seed=0)
    assert result.satisfied
    assert result.text != " lamp"


def test_a_provider_that_raises_gives_an_error_with_the_best_text_so_far():
    def dying(text):
        return toy_logprobs(text) if len(text.split()) < 8 else {}["gone"]

    with pytest.raises(ProviderError, match="Table raised KeyError") as raised:
        generate("red", Table(dying), toy_score, seed=0)
    assert len(raised.value.partial.tokens) >= 4
    assert raised.value.partial.usage.requests > 4


@pytest.mark.parametrize("value", [math.nan, 12.5])
def test_a_provider_must_give_log_probabilities(value):
    with pytest.raises(ProviderError, match="return log-probabilities"):
        generate("red", Table(lambda text: {" a": value}))


@each_method
def test_an_empty_top_list_is_a_dead_end(method):
    result = generate("red", Table(lambda text: {" a": -1.0} if text == "red" else {}), method=method)
    assert (result.text, result.finish_reason, result.satisfied) == (" a", "dead_end", False)


async def test_the_default_sample_draws_from_top_lists():
    spans = await Table().sample(Query("green"), Sampling(200, length=1, seed=0, top_p=0.7))
    assert {span.steps[0].token.text for span in spans} == {" bird", " snow"}


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: generate("a", Table(), max_tokens=0),
        lambda: generate("a", Table(), n=1.5),
        lambda: generate("a", Table(), min_score=math.nan),
        lambda: generate("a", Table(), stop=[""]),
        lambda: generate("a", Table(), method="mcts"),
        lambda: generate("a", Table(), "positive"),
        lambda: generate("a", "gpt2"),
        lambda: generate([{"role": "user"}], Table()),
        lambda: generate("\udc80", Table()),
        lambda: generate("a" * 5_000_000, Table()),
        lambda: MCTS(effort="huge"),
        lambda: PPLMCTS(wave=0),
        lambda: PPLMCTS(rollout="all"),
        lambda: Rerank(pool=0),
        lambda: Budget(max_cost=1),
    ],
)
def test_wrong_settings_name_a_remedy(attempt):
    with pytest.raises(InputError, match=r"(pass|shorten) "):
        attempt()
