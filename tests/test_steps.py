"""Slow scorers, steps, and constraints on each sentence."""

import asyncio
import random
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import (
    MCTS,
    Ban,
    Budget,
    Candidate,
    Count,
    InputError,
    Keywords,
    Scorer,
    ScorerError,
    checker,
    generate,
    per_sentence,
)
from blackbox_mcts.text.steps import all_steps
from fakes import Says, chat, each_method

SENTENCES = ["It is a pub.", "It is bad.", "The food is fine.", "The food is bad here.", "Go there!"]
GOOD, BAD = "It is a pub. The food is fine. Go there!", "It is a pub. The food is bad here. Go there!"


class Slow(Scorer):
    def __init__(self, asked_after=None, jitter=0.0, price=0.0):
        self.asked_after, self.jitter, self.price_per_text, self.seen = asked_after, jitter, price, []

    async def score(self, candidates):
        self.seen += [each.text for each in candidates]
        await asyncio.sleep(random.random() * self.jitter)
        return [0.1 if "bad" in each.text else 0.9 for each in candidates]


@pytest.mark.parametrize(
    ("text", "step", "steps"),
    [
        ("Dr. Li paid 3.50. Then\n\nshe left", "sentence", ["Dr. Li paid 3.50.", "Then\n", "she left"]),
        ("**Facts:**\n1. Cheap\n2. Near.\n", "sentence", ["**Facts:**\n1. Cheap\n", "2. Near."]),
        ("好。不好！", "sentence", ["好。", "不好！"]),
        ("a. b\n\nc\n", "line", ["a. b\n", "c\n"]),
        ("a; b;; c", ";", ["a;", "b;", "; c"]),
        ("A. B.", "reply", ["A. B."]),
    ],
)
def test_steps(text, step, steps):
    assert [text[start:end] for start, end in all_steps(text, step)] == steps


@pytest.mark.parametrize("streams", [True, False])
def test_only_the_failing_sentence_is_rewound(streams):
    model, scorer = Says({BAD: 0.99, GOOD: 0.01}, streams=streams), Slow()
    result = generate(chat(), model, per_sentence(scorer), seed=0)
    assert (result.text, result.satisfied, result.score, result.forced) == (GOOD, True, 0.9, [])
    assert sorted(scorer.seen) == sorted(SENTENCES[index] for index in (0, 2, 3, 4))
    assert not streams or [query.text.partition("assistant:")[2] for query in model.requests] == [
        "",
        "It is a pub. The food is fine",
    ]


replies = st.dictionaries(
    st.lists(st.sampled_from(SENTENCES), min_size=1, max_size=4).map(" ".join),
    st.integers(1, 9),
    min_size=1,
    max_size=6,
)


@given(replies, st.integers(0, 99), st.sampled_from([per_sentence, lambda scorer: scorer]))
def test_a_good_reply_is_unharmed_and_delays_never_change_the_text(weights, seed, wrap):
    plain, streamed = generate(chat(), Says(weights), seed=seed), []
    quick = generate(chat(), Says(weights), wrap(Slow("sentence")), seed=seed)
    options = {"seed": seed, "on_progress": lambda progress: streamed.append(progress.committed)}
    slow = generate(chat(), Says(weights, jitter=0.0002), wrap(Slow("sentence", jitter=0.002)), **options)
    assert (slow.text, slow.satisfied) == (quick.text, quick.satisfied)
    assert all(slow.text.startswith(text) and "bad" not in text for text in streamed)
    assert not quick.satisfied or (quick.text.strip() and "bad" not in quick.text)
    assert "bad" in plain.text or (quick.text, quick.usage.requests) == (plain.text, 1)


@pytest.mark.parametrize("wrap", [per_sentence, lambda scorer: scorer])
def test_drafting_runs_ahead_of_the_scorer(wrap):
    """The scorer answers about the third sentence only once the model has written the fourth."""
    written = asyncio.Event()

    class Model(Says):
        async def stream(self, query, how):
            async for step in super().stream(query, how):
                if step.token.text == " Bye":
                    written.set()
                yield step

    class Waiting(Slow):
        async def score(self, candidates):
            if candidates[0].text.endswith("fine."):
                await written.wait()
            return await super().score(candidates)

    model = Model({"It is a pub. It is bad.": 0.55, "It is a pub. Food is fine. Bye now.": 0.45})
    result = generate(chat(), model, wrap(Waiting("sentence")), temperature=0, seed=0, budget=Budget(max_seconds=5))
    assert (result.text.endswith("Bye now."), result.satisfied) == (True, True)


def test_sentences_are_streamed_once_they_pass():
    streamed = []
    model = Says({BAD: 0.99, GOOD: 0.01}, jitter=0.002)
    generate(
        chat(), model, per_sentence(Slow()), seed=0, on_progress=lambda progress: streamed.append(progress.committed)
    )
    assert {"It is a pub.", "It is a pub. The food is fine."} <= set(streamed)


def test_where_no_sentence_will_do_the_reply_ends_only_if_the_model_offered_that():
    endless = {f"It is a pub. It is bad {word}.": 1 for word in "abcdefghijklmnopqrstuvwxyz"}
    stuck = generate(chat(), Says(endless), per_sentence(Slow()), seed=0)
    assert (stuck.text, stuck.satisfied, stuck.finish_reason) == ("It is a pub.", False, "dead_end")
    assert ("It is bad" in stuck.reason, stuck.usage.requests <= 14) == (True, True)
    ended = generate(chat(), Says(endless | {"It is a pub.": 0.1}), per_sentence(Slow()), seed=0)
    assert (ended.text, ended.satisfied, ended.finish_reason) == ("It is a pub.", True, "eos")


def test_an_empty_reply_is_no_way_to_pass():
    result = generate(chat(), Says({"It is bad.": 0.99, "": 0.01}), per_sentence(Slow()), seed=0)
    assert (result.text, result.satisfied) == ("It is bad.", False)


@each_method
def test_every_method_meets_it_beside_other_constraints(method):
    model = Says({BAD: 0.9, GOOD: 0.05, GOOD.replace("pub", "bar"): 0.02, BAD.replace("pub", "bar"): 0.03})
    result = generate(chat(), model, per_sentence(Slow()) * Ban(["pub"]) * Keywords(["food"]), method=method, seed=0)
    assert (result.text, result.satisfied) == (GOOD.replace("pub", "bar"), True)


@pytest.mark.parametrize("scorer", [per_sentence(Slow()), Slow("sentence")])
def test_an_endpoint_that_cannot_continue_is_asked_again_until_a_reply_passes(scorer):
    model = Says({BAD: 0.6, GOOD: 0.4}, continues=False)
    results = [generate(chat(), model, scorer, seed=seed) for seed in range(6)]
    assert {each.text for each in results} == {GOOD}
    assert (6 < len(model.requests) < 30, any(query.tokens for query in model.requests)) == (True, False)


async def test_it_takes_products_and_hard_constraints_and_scores_the_worst_sentence():
    scorer = per_sentence(per_sentence(Count("words", at_most=4) * Slow()))
    assert scorer.name == "per_sentence(count) * per_sentence(Slow)"
    texts = [GOOD, "It is bad. Go there!", "This one has five words."]
    assert await scorer.score([Candidate(text) for text in texts]) == [0.9, 0.1, 0]


def test_a_scorer_that_raises_on_a_sentence_is_named():
    def fussy(text):
        raise KeyError(text)

    with pytest.raises(ScorerError, match="fussy"):
        generate(chat(), Says(GOOD), per_sentence(fussy))


@pytest.mark.parametrize(("step", "mark"), [("line", "\n"), ("sentence", ". "), (";", "; ")])
def test_mcts_branches_after_the_last_good_step(step, mark):
    start, scorer = f"One{mark}Two{mark}", Slow()
    model = Says({f"{start}So bad{mark}Four{mark}Five": 0.6, f"{start}Three{mark}Four{mark}Five": 0.4})
    result = generate(chat(), model, scorer, method=MCTS(step=step), temperature=0, seed=2)
    assert (result.satisfied, "Three" in result.text) == (True, True)
    assert [query.text.partition("assistant:")[2] for query in model.requests] == ["", f"{start}Three"]
    assert all(text.endswith((mark.strip() or mark, "Five")) for text in scorer.seen)


def test_it_goes_further_back_when_a_step_that_passed_leads_nowhere():
    model = Says({"One. Two. So bad.": 0.6, "One. Too. Fine.": 0.4})
    result = generate(chat(), model, Slow("sentence"), temperature=0, seed=0)
    assert (result.text, result.usage.requests) == ("One. Too. Fine.", 2)


def test_a_scorer_that_accepts_only_whole_replies_gets_them():
    model = Says({"One. Two. Three.": 0.6, "One. Two. Any questions?": 0.4})
    result = generate(
        chat(), model, lambda text: float("?" in text), method=MCTS(step="sentence"), temperature=0, seed=0
    )
    assert result.satisfied


def test_a_price_makes_a_scorer_slow_and_is_billed():
    scorer = Slow(price=0.25)
    result = generate(chat(), Says({BAD: 0.6, GOOD: 0.4}), scorer, temperature=0, seed=0)
    assert scorer.seen and all(text[-1] in ".!" for text in scorer.seen)
    assert (result.text, result.usage.scorer_cost) == (GOOD, 0.25 * len(scorer.seen))


def test_the_cap_on_calls_holds_for_a_cheap_scorer_and_leaves_one_for_the_text():
    scorer = Slow()
    result = generate(chat(), Says({BAD: 0.6, GOOD: 0.4}), scorer, seed=0, budget=Budget(max_scorer_calls=4))
    assert (len(scorer.seen), result.usage.scorer_calls, result.score is None) == (4, 4, False)


@pytest.mark.parametrize("step", ["", "sentences", 3])
def test_a_wrong_step(step):
    with pytest.raises(InputError, match="sentence, line"):
        MCTS(step=step)
    with pytest.raises(InputError, match="asked_after of Slow"):
        generate(chat(), Says(GOOD), Slow(step))


def test_the_example_that_checks_sums():
    wrong_sum = runpy.run_path(str(Path(__file__).parents[1] / "examples/checked_sums.py"))["wrong_sum"]
    model = Says({"So 83 - 47 = 46 pens, and 1 + 2 + 3 = 6.": 0.9, "So 83 - 47 = 36 pens, and 1 + 2 + 3 = 6.": 0.1})
    result = generate(chat(), model, checker(wrong_sum), temperature=0)
    assert ("= 36 pens" in result.text, result.satisfied, result.usage.requests) == (True, True, 2)
