import math
from collections import Counter
from dataclasses import replace

import pytest

from blackbox_adapters import RemoteProvider
from blackbox_mcts import MCTS, PPLMCTS, LogitProvider, Rerank, Sample, Scorer, TopTokens, generate
from fake_server import FakeServer, failure
from fakes import Table, toy_score


def trigrams(tokens):
    return list(zip(tokens, tokens[1:], tokens[2:], strict=False))


class Looping(LogitProvider):
    """Favours ` great` and `,` for ever."""

    def __init__(self, offset):
        self.offset = offset

    async def next_tokens(self, query):
        favourite = "," if query.text.endswith("great") else " great"
        others = {f" w{index}": math.log(0.002) - index / 100 for index in range(25)}
        return TopTokens(
            TopTokens.from_strings({favourite: math.log(0.95)} | others).logprobs, logit_offset=self.offset
        )


@pytest.mark.parametrize("method", [MCTS(), PPLMCTS(simulations=10)], ids=str)
def test_no_loop_by_default_whatever_the_logits_offset(method):
    def praise(text):
        return 1 - 0.9 ** text.count("great")

    results = [
        generate("The film was", Looping(offset), praise, method=method, max_tokens=40, seed=0) for offset in (0, 100)
    ]
    assert results[0].text == results[1].text
    assert " great, great, great" not in results[0].text


def test_repetition_control_can_be_turned_off_and_needs_a_soft_scorer():
    for scorer, method in ((lambda text: 0.9, MCTS(avoid_repeats=False)), (None, MCTS())):
        assert generate("It was", Looping(0), scorer, method=method, max_tokens=10, seed=0).text == " great," * 5


def test_a_penalty_of_one_is_no_repetition_control():
    method = PPLMCTS(simulations=10, repetition_penalty=1)
    assert generate("It was", Looping(0), method=method, max_tokens=10).text == " great," * 5


def test_a_loop_in_a_servers_span_is_mended():
    def looping(text):
        return {" great": -0.001, " w1": -8.0, " w2": -8.1, " w3": -8.2, " w4": -8.3}

    with FakeServer(looping) as server:
        result = generate("It was", RemoteProvider(server.url), lambda text: 0.9, max_tokens=12, seed=0)
    assert " great" * 4 not in result.text


def test_repetition_control_gives_way_when_nothing_else_is_possible():
    assert generate("P", Table(lambda text: {" so": 0.0}), lambda text: 0.9, max_tokens=8).text == " so" * 8


@pytest.mark.parametrize("scorer", [lambda text: 0.7, lambda text: 0.0])
def test_a_flat_scorer_still_gets_a_fluent_text(gpt2, scorer):
    result = generate("The old house", gpt2, scorer, method=MCTS(effort="low"), max_tokens=12, seed=0)
    pool = generate("The old house", gpt2, method=Sample(), max_tokens=12, n=8, seed=0)
    assert len(set(trigrams(result.tokens))) == 10
    assert result.logprob > sum(each.logprob for each in (pool, *pool.alternatives)) / 8


def test_it_beats_the_best_of_50_for_less():
    with FakeServer() as server, RemoteProvider(server.url) as model:
        ours, theirs = (
            [generate("cloud", model, toy_score, method=method, max_tokens=20, seed=seed) for seed in range(5)]
            for method in (MCTS(), Rerank())
        )
    assert sum(each.score for each in ours) > sum(each.score for each in theirs)
    assert sum(each.usage.billed_tokens for each in ours) < 0.7 * sum(each.usage.billed_tokens for each in theirs)


def test_it_spends_by_difficulty_and_by_effort():
    def bill(scorer, effort="medium"):
        return generate("red", model, scorer, method=MCTS(effort=effort), max_tokens=20, seed=0).usage.billed_tokens

    def difficult(text):
        return toy_score(text) / 10

    with FakeServer() as server, RemoteProvider(server.url) as model:
        assert bill(lambda text: 1 - toy_score(text) / 1e5) < bill(difficult) / 2
        assert bill(difficult, "low") < bill(difficult) < bill(difficult, "high")


@pytest.mark.parametrize("words", [300, 3000])
def test_a_long_prompt_gets_fewer_wider_requests(words):
    prompt, bills = " red" * words, []
    for method in (MCTS(), Rerank()):
        with FakeServer() as server:
            usage = generate(prompt, RemoteProvider(server.url), toy_score, method=method, max_tokens=20, seed=0).usage
        assert (usage.prompt_tokens, usage.generated_tokens) == (server.prompt_tokens, server.generated_tokens)
        bills.append(usage.billed_tokens)
    assert bills[0] <= bills[1]


def test_it_goes_back_when_the_best_looking_start_ends_badly():
    def table(text):
        if text == "P":
            return {f" {word}": math.log(1 / 6) for word in ("bait", "bait2", "bait3", "bait4", "bait5", "plain")}
        return {f" n{len(text.split())}": 0.0}

    def score(text):
        if "n16" in text:
            return 0.9 if "plain" in text else 0.01
        return 0.1 if "plain" in text else 0.4

    assert generate("P", Table(table), score, method=MCTS(effort="high"), max_tokens=16, seed=0).satisfied


def test_a_scorer_of_finished_texts_alone_still_steers():
    class AtTheEnd(Scorer):
        async def score(self, candidates):
            return [toy_score(each.text) if each.finished else None for each in candidates]

    assert generate("cloud", Table(), AtTheEnd(), max_tokens=16, seed=0).score > 0.8


def test_several_texts_share_few_phrases():
    result = generate("red", Table(), toy_score, max_tokens=10, n=3, seed=0)
    phrases = [phrase for each in (result, *result.alternatives) for phrase in trigrams(each.tokens)]
    assert len(set(phrases)) >= len(phrases) - 2 == 22


def test_a_seed_survives_delays_and_a_fault_and_siblings_differ():
    def texts(**options):
        with FakeServer(**options) as server:
            result = generate("My garden", RemoteProvider(server.url), toy_score, max_tokens=12, seed=0)
        return result.text, [body["seed"] for body in server.bodies]

    healthy, seeds = texts()
    assert len(set(seeds)) == len(seeds)
    assert texts(jitter=0.01, intercept=lambda server, *_: failure(503) if server.requests == 3 else None)[0] == healthy


@pytest.mark.parametrize("screen_words", [True, False])
def test_a_good_word_is_found_in_the_top_lists_although_it_is_never_sampled(screen_words):
    def table(text):
        return {f" word{letter}": math.log(0.099) for letter in "abcdefghij"} | {" splendid": math.log(0.01)}

    def score(text):
        return 0.99 if "splendid" in text else 0.01

    assert (
        generate("P", Table(table), score, method=MCTS(screen_words=screen_words), max_tokens=8, seed=0).satisfied
        == screen_words
    )


def test_a_good_word_in_a_failed_drafts_lists_spares_a_wave_under_a_long_prompt():
    def table(text):
        return {f" word{letter}": math.log(0.099) for letter in "abcdefghij"} | {" splendid": math.log(0.01)}

    with FakeServer(table) as server, RemoteProvider(server.url) as model:
        result = generate(" red" * 300, model, lambda text: 0.99 if "splendid" in text else 0.01, max_tokens=60, seed=1)
    assert (result.satisfied, result.usage.requests) == (True, 2)


def test_only_the_best_of_some_siblings_is_read_a_second_time():
    views = Counter()

    class TwoViews(Scorer):
        async def score(self, candidates):
            views.update(each.prompt for each in candidates)
            return [toy_score(each.text) / 10 for each in candidates]

        def reread(self, candidate):
            return replace(candidate, prompt="")

    generate("red", Table(), TwoViews(), method=MCTS(screen_words=False), max_tokens=20, seed=0)
    assert 0 < views[""] < 0.6 * views["red"]


def test_under_a_long_prompt_it_goes_back_when_texts_fail_at_their_very_end():
    def table(text):
        return {f" n{len(text.split()) - 300}{letter}": math.log(1 / 4) for letter in "abcd"}

    finished = {}

    def score(text):
        return 0.001 if "n119" in text and finished.setdefault(text, len(finished)) < 4 else 0.999

    with FakeServer(table) as server, RemoteProvider(server.url) as model:
        result = generate(" red" * 300, model, score, max_tokens=120, seed=0)
    assert result.satisfied
    assert result.usage.billed_tokens < 16 * 120
