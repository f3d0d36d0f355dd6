"""Draft, check, rewind."""

import asyncio
import itertools
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import (
    MCTS,
    PPLMCTS,
    Ban,
    Budget,
    Forbid,
    JsonSchema,
    Keywords,
    Method,
    Regex,
    Rerank,
    Sample,
    Scorer,
    ScorerError,
    Verdict,
    Violation,
    astream,
    checker,
    generate,
    hard,
    when_finished,
)
from fake_server import FakeServer
from fakes import Says, Table, chat, each_method, toy_score

STORY = "It was late. The rain kept on falling over the old harbour, and nobody came to the door for many hours"
WORDS = st.sampled_from(
    [" the", " order", " 4400", "-4400", "-17", ",", " very", " very", " ant", "ler", ".", "\n", "é"]
)
REPLIES = st.dictionaries(st.lists(WORDS, max_size=30).map(tuple), st.floats(0.1, 1), min_size=1, max_size=5)


def at(word):
    return lambda text: Violation(text.index(word), reason=f"no {word}") if word in text else None


@given(REPLIES, st.integers(0, 99), st.sampled_from([None, 0]), st.integers(1, 40), st.integers(0, 6))
def test_a_reply_that_breaks_no_rule_comes_back_unchanged_for_the_price_of_asking_once(replies, seed, heat, most, rule):
    options = {"seed": seed, "temperature": heat, "max_tokens": most}
    once = generate(chat(), Says(replies), method=Sample(), **options)
    own = [Keywords(["order"])] if re.search(r"\border\b", once.text) else []
    met = [
        None,
        Ban(["zeppelin", "very good"]),
        Forbid(r"\d{5}|§"),
        checker(at("§")),
        hard(lambda _: True),
        Regex("(?s).*") if once.finish_reason == "eos" else None,
    ]
    ours = generate(chat(), Says(replies), [*met, *own, None][rule], **options)
    assert (ours.text, ours.satisfied, ours.forced, ours.usage.requests) == (once.text, True, [], 1)
    assert ours.usage.billed_tokens <= once.usage.billed_tokens


@pytest.mark.parametrize("method", [MCTS(), Sample(), Rerank(pool=1)], ids=lambda method: method.name)
def test_a_rewind_keeps_the_clean_start_and_takes_a_listed_token_for_no_request(method):
    model = Says({f"{STORY}, a testament to it.": 0.95, f"{STORY}, a sign of it.": 0.05})
    result = generate(chat(), model, Ban(["testament to"]), method=method, seed=0)
    assert (result.text, result.forced, result.usage.requests) == (f"{STORY}, a sign of it.", [], 2)
    assert model.requests[1].text.endswith(", a sign")
    assert result.usage.generated_tokens <= len(result.tokens) + (6 if method.name == "rerank" else 4)


def test_it_goes_further_back_where_little_probability_is_left():
    replies = {"We saw a stunning view.": 0.9, "We saw a qat view.": 0.0001, "We saw the sea.": 0.1}
    assert generate(chat(), Says(replies), Ban(["stunning"]), temperature=0).text == "We saw the sea."


@each_method
@pytest.mark.parametrize(
    "evasion",
    [(" cheap", "xx", "."), (" che", "ep", "."), (" che", "."), (" cheep", "."), (" Cheap", "o", ".")],
    ids="".join,
)
def test_the_replacement_neither_respells_the_word_nor_stops_halfway(method, evasion):
    if method.name == "ppl-mcts" and evasion[0] != " cheap":
        pytest.skip("it never rewinds, so any listed token is the model's own choice")
    replies = {("So", " cheap", "."): 0.96, ("So", *evasion): 0.03, ("So", " fair", "."): 0.01}
    assert generate(chat(), Says(replies), Ban(["cheap"]), method=method, seed=0).text == "So fair."


def test_a_longer_word_may_replace_the_banned_one():
    replies = {("An", " ant", "."): 0.95, ("An", " antler", "."): 0.05}
    assert generate(chat(), Says(replies), Ban(["ant"]), seed=0).text == "An antler."


@each_method
def test_curly_apostrophes(method):
    assert (
        generate(chat(), Says({"I don’t mind.": 0.99, "Gladly.": 0.01}), Ban(["don't"]), method=method).text
        == "Gladly."
    )
    result = generate(chat(), Says("At six o’clock."), Keywords(["o'clock"]), method=method)
    assert (result.text, result.satisfied) == ("At six o’clock.", True)


@each_method
def test_a_latin_word_in_chinese_or_japanese(method):
    model = Says({("我推荐用", "Excel", "来做。"): 0.99, ("我推荐用", "表格", "来做。"): 0.01})
    assert generate(chat(), model, Ban(["Excel"]), method=method).text == "我推荐用[redacted]来做。"
    assert (
        generate(chat(), Says("毎朝Pythonを書きます。"), Keywords(["Python"]), method=method).text
        == "毎朝Pythonを書きます。"
    )


@each_method
@pytest.mark.parametrize("soft", [None, lambda text: 0.9])
def test_no_repetition_rule_touches_a_format(method, soft):
    schema = JsonSchema({"type": "object", "properties": {"grams": {"type": "integer"}}})
    model = Says({'{"grams": 1000000}': 0.999, '{"grams": 1000}': 0.001})
    assert generate(chat(), model, schema * soft if soft else schema, method=method, seed=0).value == {"grams": 1000000}


def test_a_checker_does_not_lose_the_right_answer_that_starts_like_the_wrong_one():
    def sums(text):
        wrong = (
            found
            for found in re.finditer(r"(\d+) \+ (\d+) = (\d+)\D", text)
            if int(found[1]) + int(found[2]) != int(found[3])
        )
        return next((Violation(found.start(3), reason="wrong sum") for found in wrong), None)

    model = Says({"So 12 + 9 = 20. Done.": 0.8, "So 12 + 9 = 21. Done.": 0.15, "So 12 + 9 = 31. Done.": 0.05})
    result = generate(chat(), model, checker(sums), temperature=0)
    assert (result.text, result.usage.requests) == ("So 12 + 9 = 21. Done.", 2)


def test_a_violation_at_the_end_makes_the_text_go_on():
    owed = checker(lambda text: None if text.endswith("!") else Violation(len(text)))
    assert generate(chat(), Says({"Hello": 0.9, "Hello there!": 0.1}), owed, temperature=0).text == "Hello there!"


def test_a_test_of_the_whole_text_never_sees_one_text_twice():
    model = Says({f"Take {number} now.": 0.5**number for number in range(6)})
    result = generate(chat(), model, hard(lambda text: "5" in text), seed=0)
    assert result.satisfied
    assert result.usage.requests <= 6


def test_a_scorer_with_only_a_violation_is_a_hard_constraint():
    class NoRain(Scorer):
        async def score(self, candidates):
            return [1.0] * len(candidates)

        def violation(self, candidate):
            return at("rain")(candidate.text)

    assert generate(chat(), Says({"Some rain.": 0.99, "Some sun.": 0.01}), NoRain()).text == "Some sun."


@pytest.mark.parametrize("found", [Violation(-1), Violation(99), Violation("0"), Violation(0, end=99), 0.5])
def test_a_violation_outside_the_text_names_its_scorer(found):
    def careless(text):
        return found if text else None

    with pytest.raises(ScorerError, match="careless"):
        generate(chat(), Says("Hello."), checker(careless))


@each_method
def test_a_reply_that_is_cut_at_a_violation_is_never_satisfied(method):
    result = generate(chat(), Says("I'm so sorry about it."), Ban(["sorry"]) * Keywords(["NW-7731"]), method=method)
    assert not result.satisfied
    assert "sorry" not in result.text


def test_what_cannot_be_met_gives_the_best_text_the_reason_and_status_3(cli, tmp_path):
    (tmp_path / "never.py").write_text("from blackbox_mcts import hard\nnever = hard(lambda text: False)\n")
    with FakeServer() as server:
        outcome = cli("generate", "red", "--url", server.url, "--scorer", f"{tmp_path}/never.py:never")
    assert (outcome.status, len(outcome.out.split()), "<lambda>: it is not met" in outcome.err) == (3, 30, True)
    assert server.generated_tokens <= 10 * 30


def test_text_of_our_own_is_listed():
    result = generate("Order", Says(" has been sent to you today."), Keywords(["NW-7731"]), seed=0)
    assert [result.text[start:end] for start, end in result.forced] == [" NW-7731"]
    assert result.to_dict()["forced"] == [list(result.forced[0])]


def test_a_keyword_goes_where_the_model_offered_it():
    model = Says({"We had some tea and then left.": 0.99, "We had some cake and then left.": 0.01})
    result = generate(chat(), model, Keywords(["cake"]), method=Sample(), seed=0)
    assert (result.text, result.forced) == ("We had some cake and then left.", [])


@pytest.mark.parametrize("hidden", ["-trigger", "y"])
def test_a_keyword_is_not_hidden_inside_another_word(hidden):
    replies = {("A", " nice", " day"): 0.99, ("A", " hair", hidden): 0.009, ("A", " hair", " cut"): 0.001}
    assert generate(chat(), Says(replies), Keywords(["hair"]), temperature=0).text == "A hair cut"


def test_under_lower_case_the_models_own_word_is_recased():
    result = generate(
        chat(), Says({"Once more.": 0.9, "once more.": 1e-9, "* * *": 0.1}), Forbid("[A-Z]"), temperature=0
    )
    assert result.text == "once more."


def test_a_ban_that_waits_for_the_end_stays_hard():
    result = generate(chat(), Says({"So cheap.": 0.99, "So fair.": 0.01}), when_finished(Ban(["cheap"])), seed=0)
    assert (result.text, result.scores[0].verdict) == ("So fair.", Verdict.MET)


def test_ppl_mcts_backs_out_of_a_token_whose_every_child_is_banned():
    model = Says({"so bad": 0.6, "so poor": 0.39, "fine": 0.01})
    assert generate(chat(), model, Ban(["bad", "poor"]), method=PPLMCTS(simulations=12)).text == "fine"


def test_a_scorers_timeout_is_its_own_error():
    class Slow(Scorer):
        async def score(self, candidates):
            return [0.1] * len(candidates)

        def reread(self, candidate):
            raise TimeoutError

    with pytest.raises(ScorerError, match="Slow raised TimeoutError"):
        generate("red", Table(), Slow())


@given(st.sets(st.sampled_from(["lamp", "red bird", "snow snow", "ri*"]), min_size=1), st.integers(0, 99))
async def test_a_stream_comes_early_never_takes_text_back_and_changes_nothing(words, seed):
    options = {"max_tokens": 40, "seed": seed}
    *updates, result = [each async for each in astream("red", Table(), Ban(words), **options)]
    texts = [*(update.committed for update in updates), result.text]
    assert all(later.startswith(earlier) for earlier, later in itertools.pairwise(texts))
    assert len(texts[-2].split()) >= 20
    assert result.text == generate("red", Table(), Ban(words), **options).text


def test_a_check_of_the_whole_text_holds_the_stream_back():
    updates = []
    generate(chat(), Says(STORY), checker(at("§")), on_progress=updates.append)
    assert {update.committed for update in updates} == {""}


class Stalls(Says):
    async def stream(self, query, how):
        async for step in super().stream(query, how):
            await asyncio.sleep(600 * (step.token.text == " hours"))
            yield step


@pytest.mark.parametrize("scorer", [None, Ban(["zeppelin"]), Keywords(["rain"])])
def test_a_deadline_returns_the_draft_up_to_its_last_sentence(scorer):
    updates = []
    result = generate(chat(), Stalls(STORY), scorer, budget=Budget(max_seconds=0.3), on_progress=updates.append)
    assert (result.text, result.finish_reason, result.satisfied) == ("It was late.", "budget", False)
    assert updates and all(result.text.startswith(update.committed) for update in updates)


def test_a_cap_returns_the_longest_clean_draft():
    model = Says({f"{STORY}. Then a stunning end.": 0.99, f"{STORY}. Then a quiet end.": 0.01})
    result = generate(chat(), model, Ban(["stunning"]), budget=Budget(max_requests=1), seed=0)
    assert (result.text, result.finish_reason, "budget" in result.reason) == (f"{STORY}.", "budget", True)


def test_the_default_length():
    def length(prompt, scorer=None):
        model = Says(STORY)
        generate(prompt, model, scorer, method=Sample(), seed=0)
        return model.lengths[0]

    assert (length("P"), length(chat()), length(chat(), Ban(["off"])), length(chat(), toy_score)) == (30, *[2048] * 3)


@pytest.mark.parametrize("method", [MCTS(temperature=2), Sample(), Rerank(pool=3)], ids=lambda method: method.name)
def test_temperature_and_top_p_override_the_methods(method):
    def texts(**options):
        model = Table(lambda text: {" a": math.log(0.6), " b": math.log(0.4)})
        return {generate("P", model, method=method, max_tokens=6, seed=seed, **options).text for seed in range(6)}

    assert texts(temperature=0) == texts(top_p=0.1) == {" a" * 6} != texts()


def test_n_gives_different_texts_even_at_temperature_0():
    result = generate(chat(), Says({"One.": 0.7, "Two.": 0.2, "Six.": 0.1}), n=3, temperature=0)
    assert [each.text for each in (result, *result.alternatives)] == ["One.", "Two.", "Six."]


def test_a_reply_that_a_soft_scorer_loves_costs_one_request():
    result = generate(chat(), Says(STORY), lambda text: 0.9999, max_tokens=120)
    assert (result.text, result.usage.requests) == (STORY, 1)


def test_a_users_method_cannot_change_its_context():
    class BestOfThree(Method):
        async def search(self, context):
            with pytest.raises(AttributeError):
                context.max_tokens = 1
            drafts = [await context.draft(context.root, seed=seed) for seed in range(3)]
            return [rating.prefix for rating in sorted(await context.rate(drafts), key=lambda each: -each.score)]

    updates = []
    result = generate("red", Table(), toy_score * Ban(["lamp"]), method=BestOfThree(), on_progress=updates.append)
    assert (result.method, "lamp" in result.text, len(result.tokens)) == ("BestOfThree", False, 30)
    assert {update.committed for update in updates} == {""}
