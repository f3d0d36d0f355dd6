import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import (
    Ban,
    Budget,
    Choice,
    InputError,
    JsonSchema,
    ScorerError,
    Vote,
    boxed,
    generate,
    generate_batch,
    last_number,
)
from blackbox_mcts.methods.vote.tally import Tally
from fake_server import FakeServer
from fakes import Says, chat

SPLIT = {"It is 5.": 0.3, "Two and three make 5.0": 0.3, "I think 7.": 0.25, "No idea.": 0.15}


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3 + 4 = 7.", 7),
        ("$1,200.50 in all", 1200.5),
        ("9-4", 4),
        ("so -3", -3),
        ("1, 2,3", 3),
        ("3/4 of it", 0.75),
        ("about .5", 0.5),
        ("5.00", 5),
        ("1.5E+02", 150),
        ("none", None),
        ("9" * 5000, None),
    ],
)
def test_last_number(text, number):
    assert last_number(text) == number


@pytest.mark.parametrize(
    ("text", "answer"),
    [(r"\boxed{1} or \boxed{ 2.0 }", 2), (r"$\boxed{\frac{1}{2}}$", 0.5), (r"\boxed{3", None), ("3", None)],
)
def test_boxed(text, answer):
    assert boxed(text) == answer


@pytest.mark.parametrize("model", [Says(SPLIT), Says(SPLIT, streams=False), Says(SPLIT, continues=False)])
def test_the_commonest_answer_wins_however_it_is_worded(model):
    result = generate(chat(), model, method=Vote(samples=200, stop_early=False, temperature=1, top_p=1), seed=0)
    assert (result.value, last_number(result.text), result.satisfied) == (5, 5, True)
    assert result.probabilities == pytest.approx({5: 0.7, 7: 0.3}, abs=0.1)
    assert list(result.to_dict()["probabilities"]) == ["5", "7"]


def test_it_stops_once_the_leader_is_safe_and_hangs_up_on_the_rest():
    model = Says({"It is 5.": 0.75, "Well" + ", well" * 50 + " it is 5.": 0.25})
    methods = Vote(temperature=1, top_p=1), Vote(temperature=1, top_p=1, samples=4, stop_early=False)
    pairs = [[generate(chat(), model, method=method, seed=seed).usage for method in methods] for seed in range(12)]
    assert {early.requests for early, _ in pairs} == {4}
    assert any(early.generated_tokens < 30 and whole.generated_tokens > 100 for early, whole in pairs)


@given(st.integers(0, 999), st.integers(1, 16))
def test_delays_never_change_the_outcome(seed, samples):
    quick, slow = (
        generate(chat(), Says(SPLIT, jitter=jitter), method=Vote(samples=samples), seed=seed) for jitter in (0, 3e-4)
    )
    assert (quick.text, quick.value, quick.probabilities) == (slow.text, slow.value, slow.probabilities)
    assert slow.usage.requests <= samples


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(0, 1)), max_size=12), st.integers(0, 12))
def test_the_shares_add_up_and_no_more_is_asked_for_than_is_left(votes, left):
    tally = Tally(len(votes) + left)
    for answer, weight in votes:
        tally.add(answer, weight)
    shares = list(tally.shares.values())
    assert (sum(shares), shares) == (pytest.approx(bool(votes) * 1), sorted(shares, reverse=True))
    assert 0 <= tally.needed(len(votes)) <= left


def test_constraints_apply_to_each_sample_and_a_soft_scorer_weights_it():
    vote = Vote(samples=40, stop_early=False)
    assert generate(chat(), Says(SPLIT), Ban(["is", "make"]), method=vote, seed=0).probabilities == {7: 1}
    weighted = generate(chat(), Says(SPLIT), lambda text: 0.9 if "think" in text else 0.01, method=vote, seed=0)
    assert (weighted.value, weighted.probabilities[7] > 0.9, weighted.score) == (7, True, 0.9)


def test_the_answer_may_be_a_value_a_pattern_or_any_hashable():
    @dataclasses.dataclass
    class Point:
        x: int
        y: int

    vote = Vote(samples=40, stop_early=False)
    model = Says({'{"x": 1, "y": 2}': 0.33, '{"y": 2, "x": 1}': 0.33, '{"x": 3, "y": 2}': 0.34})
    result = generate(chat(), model, JsonSchema(Point), method=vote, seed=0)
    assert (result.value, list(result.probabilities)) == (Point(1, 2), ['{"x": 1, "y": 2}', '{"x": 3, "y": 2}'])
    assert (
        generate(chat(), Says({"YES": 0.35, "yes": 0.35, "no": 0.3}), Choice(["yes", "no"]), method=vote, seed=0).value
        == "yes"
    )
    assert generate(chat(), Says("Not (A) but (B)."), method=Vote(r"\(([A-D])\)")).value == "B"
    own = generate(chat(), Says("a b"), method=Vote(lambda text: frozenset(text.split())))
    assert (own.value, json.dumps(own.to_dict()).count("frozenset")) == ({"a", "b"}, 2)


def test_a_sample_that_was_cut_off_counts_for_half():
    vote = Vote(samples=200, stop_early=False, temperature=1, top_p=1)
    result = generate(chat(), Says({"5": 0.4, "7 and so on and on": 0.6}), method=vote, max_tokens=4, seed=0)
    assert result.probabilities == pytest.approx({5: 4 / 7, 7: 3 / 7}, abs=0.07)


def test_runners_up_have_their_own_answers():
    result = generate(chat(), Says(SPLIT), method=Vote(samples=30, stop_early=False), n=2, seed=0)
    assert (result.value, result.alternatives[0].value) == (5, 7)


def test_a_long_prompt_is_sent_once_for_a_wave():
    result = generate(chat("word " * 2000), Says("It is 5."), method=Vote())
    assert (result.value, result.usage.requests) == (5, 1)


@pytest.mark.parametrize("cap", [1, 2, 5])
def test_a_cap_gives_the_leader_so_far(cap):
    model = Says({f"It is {number}.": 1 for number in range(9)})
    result = generate(chat(), model, method=Vote(), budget=Budget(max_requests=cap), seed=0)
    assert (len(model.requests), result.value) == (cap, last_number(result.text))


def test_no_answer_is_a_named_cause(cli):
    result = generate(chat(), Says("No idea."), method=Vote(boxed, samples=3))
    assert (result.text, result.satisfied, result.value, result.probabilities) == ("No idea.", False, None, None)
    assert "none of 3 samples has an answer by boxed" in result.reason
    with FakeServer() as server:
        flags = ["generate", "red", "--url", server.url, "--samples=5", "--max-tokens=6", "--seed=0"]
        none, some = cli(*flags), cli(*flags, "--answer", r"^ (\w+)", "--stop= red", "--max-tokens=99")
    assert (none.status, "none of 5 samples" in none.err, some.status, "Votes: " in some.err) == (3, True, 0, True)


def test_a_batch_resumes_under_the_same_answer_only(tmp_path):
    def run(answer):
        return generate_batch(["a"], tmp_path / "out.jsonl", Says("It is 5."), method=Vote(answer))

    assert run(last_number).satisfied == run(last_number).satisfied == 1
    with pytest.raises(InputError, match="answer"):
        run(boxed)


def test_wrong_answers():
    for answer in ("(", 5, ""):
        with pytest.raises(InputError):
            Vote(answer)
    with pytest.raises(ScorerError, match=r"split failed.*unhashable"):
        generate(chat(), Says("a b"), method=Vote(str.split))
