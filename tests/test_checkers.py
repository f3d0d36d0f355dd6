"""Users' own checks, cheap and slow."""

import asyncio
import json
import threading

import pytest

from blackbox_mcts import (
    MCTS,
    Ban,
    Budget,
    Constraint,
    Count,
    Forbid,
    InputError,
    Length,
    Rerank,
    Sample,
    ScorerError,
    SearchContext,
    Violation,
    checker,
    generate,
    hard,
    when_finished,
)
from fake_server import FakeServer
from fakes import Listens, Says, chat, each_endpoint, each_method

each_after = pytest.mark.parametrize("after", ["token", "sentence", "line", "reply"])


def raises(kind):
    def check(text):
        if "bad" in text:
            raise kind("no bad")

    return check


def at(word):
    return lambda text: Violation(text.index(word), reason=f"no {word}") if word in text else None


WAYS_TO_FAIL = [
    lambda text: "bad" not in text,
    lambda text: "no bad" if "bad" in text else None,
    at("bad"),
    raises(ValueError),
    raises(AssertionError),
]


@each_after
@pytest.mark.parametrize("check", WAYS_TO_FAIL)
def test_every_way_to_fail(after, check):
    model = Says({"One.\nIt is bad.": 0.6, "One.\nIt is fine.": 0.4})
    result = generate(chat(), model, checker(check, after=after), temperature=0, seed=0)
    assert (result.text, result.satisfied) == ("One.\nIt is fine.", True)


@each_after
def test_any_other_error_or_answer_names_the_check(after):
    def fussy(text):
        return {"a": 1}[text]

    def vague(text):
        return 0.5

    for check, said in ((fussy, "fussy raised KeyError"), (vague, "vague returned 0.5")):
        with pytest.raises(ScorerError, match=said):
            generate(chat(), Says("Hi."), checker(check, after=after))


def test_wrong_arguments():
    async def slow(text):
        return None

    with pytest.raises(InputError, match="token, sentence, line, reply"):
        checker(str.isalpha, after="word")
    with pytest.raises(InputError, match="after="):
        checker(slow)


@pytest.mark.parametrize("check", [at("stunning"), lambda text: "stunning" not in text])
def test_a_checker_does_not_misspell_its_way_past_itself(check):
    model = Says({("A", " stun", "ning", "."): 0.81, ("A", " stun", "ing", "."): 0.09, ("A", " fine", "."): 0.1})
    for rule in (checker(check), Forbid("stunning")):
        results = [generate(chat(), model, rule, seed=seed) for seed in range(60)]
        assert {result.text for result in results if result.overruled} == {"A fine."}


@pytest.mark.parametrize("answer", ["it is wrong", Violation(0)])
def test_hard_refuses_a_reason_and_points_to_checker(answer):
    with pytest.raises(ScorerError, match="use checker"):
        generate(chat(), Says("Hi."), hard(lambda text: answer))


@each_endpoint
@pytest.mark.parametrize("rule", [hard, lambda check: checker(check, after="reply")])
def test_what_always_fails_ends_soon_with_the_whole_reply(endpoint, rule):
    replies, seen = {f"Take number {number} now, please.": 1 for number in range(30)}, []
    result = generate(chat(), Says(replies, **endpoint), rule(lambda text: bool(seen.append(text))), seed=0)
    assert (result.satisfied, result.text in replies, "<lambda>" in result.reason) == (False, True, True)
    assert (result.usage.requests <= 7, set(seen) <= set(replies), len(set(seen))) == (True, True, len(seen))


@each_method
@pytest.mark.parametrize("wrap", [lambda f: checker(f, after="reply"), lambda f: when_finished(checker(f)), hard])
def test_a_slow_check_sees_a_good_text_once_and_off_the_event_loop(method, wrap):
    seen = []

    def check(text):
        seen.append((text, threading.current_thread().name != "blackbox-mcts"))
        return True

    assert generate(chat(), Says("One. Two."), wrap(check), method=method).satisfied
    assert seen == [("One. Two.", True)]


@pytest.mark.parametrize(
    ("after", "parts"), [("sentence", ["One.", "Two.", "Three."]), ("line", ["One. Two.", "Three."])]
)
def test_an_async_check_is_given_each_part(after, parts):
    seen = []

    @checker(after=after)
    async def check(text):
        await asyncio.sleep(0)
        seen.append(text)

    assert (generate(chat(), Says("One. Two.\nThree."), check).satisfied, seen) == (True, parts)


@each_endpoint
@pytest.mark.parametrize("after", ["sentence", "reply"])
@pytest.mark.parametrize("check", WAYS_TO_FAIL[1:4])
def test_its_reason_reaches_the_model_on_every_endpoint(endpoint, after, check):
    stubborn = {f"It is {word} bad.": 1 for word in ("so", "very", "too", "quite", "plain", "just", "all", "real")}
    model = Listens(stubborn, "no bad", "It is fine.", **endpoint)
    result = generate(chat(), model, checker(check, after=after), seed=0)
    assert (result.text, result.usage.requests <= 4) == ("It is fine.", True)


def test_the_draft_that_failed_goes_with_the_reason():
    model = Listens("It is bad.", "no bad", "It is fine.")
    generate(chat("Well?"), model, checker(WAYS_TO_FAIL[1], after="reply"))
    assert [message["content"] for message in model.requests[1].prompt][:2] == ["Well?", "It is bad."]


def test_a_redraft_forks_at_the_likeliest_untried_token_over_all_drafts():
    model = Says(
        {
            "SELECT name FROM bands WHERE x": 0.40,
            "SELECT title FROM bands WHERE x": 0.28,  # The likeliest fork, which leads to the same fault.
            "SELECT title FROM gigs WHERE x": 0.02,
            "SELECT name FROM singers WHERE x": 0.1,  # Then the first draft has more to offer than the second.
            "SELECT name FROM bands WHERE y": 0.2,  # It lies after the span.
        }
    )
    result = generate(chat(), model, checker(at("bands"), after="reply"), temperature=0)
    forks = [query.text.partition("assistant:")[2] for query in model.requests]
    assert (result.satisfied, forks) == (True, ["", "SELECT title", "SELECT name FROM singers"])


def test_a_slow_check_can_redact_with_no_further_request():
    def names(text):
        return Violation(text.index("Ann"), end=text.index("Ann") + 3) if "Ann" in text else None

    shown, rule = [], checker(names, after="sentence", on_fail="redact")
    result = generate(chat(), Says("Hello there. I saw Ann and Ann. Bye now."), rule, on_progress=shown.append)
    assert (result.text, result.usage.requests) == ("Hello there. I saw [redacted] and [redacted]. Bye now.", 1)
    assert not any("Ann" in progress.committed for progress in shown)


def test_a_users_constraint_can_be_async_and_give_a_value():
    class Sum(Constraint):
        asked_after = "reply"

        async def violation(self, candidate):
            return None if "+" in candidate.text else Violation(0, reason="no sum")

        def value(self, candidate):
            return sum(map(int, candidate.text.split("+")))

    assert generate(chat(), Listens("7", "no sum", "3+4"), Sum()).value == 7


@each_endpoint
def test_a_reply_that_is_too_long_is_asked_for_again_shorter(endpoint):
    long = "Dear Sam. I hope this finds you well. " + "It has been a long week. " * 6 + "May I have Friday off?"
    result = generate(
        chat(), Listens(long, "at most 30 words", "May I have Friday off?", **endpoint), Count("words", at_most=30)
    )
    assert (result.text, result.finish_reason, result.usage.requests) == ("May I have Friday off?", "eos", 2)


@each_method
def test_a_cut_is_the_last_resort_and_is_marked(method, caplog):
    result = generate(chat(), Says("One two. Three four five."), Count("words", at_most=3), method=method)
    assert (result.text, result.finish_reason, result.overruled[-1].repair) == ("One two.", "length", "cut")
    assert "was cut" in caplog.text


def test_the_flags_for_words_are_hard_rules(cli):
    with FakeServer() as server:
        outcome = cli("generate", "red", "--url", server.url, "--max-words=3", "--json", "--seed=0")
    assert (outcome.status, outcome.json["scores"][0]["name"]) == (3, "count")
    assert len(outcome.json["text"].split()) <= 3


@pytest.mark.parametrize("scorer", [None, Length(min_words=50), lambda text: 0.3 + 0.4 * ("!" in text)])
def test_a_chat_runs_to_its_end_under_any_scorer(scorer):
    reply = (
        "".join(f" w{'abcdefghij'[n % 10]}{'abcdefghij'[n // 10 % 10]}{'abcdefg'[n // 100]}" for n in range(601)) + "!"
    )
    result = generate(chat(), Says(reply), scorer, method=MCTS(effort="low"), seed=0)
    assert (result.text, result.finish_reason, result.satisfied) == (reply, "eos", True)


def test_a_cut_chat_is_announced(cli):
    with FakeServer(
        routes={"/v1/chat/completions": {"choices": [{"message": {"content": "a"}, "finish_reason": "length"}]}}
    ) as server:
        outcome = cli("generate", "Hi", "--chat", "--url", server.url, "--api=openai-chat", "--max-tokens=1")
    assert (outcome.out, "was cut" in outcome.err) == ("a\n", True)


@pytest.mark.parametrize("method", [MCTS(), Sample(), Rerank(pool=8)], ids=lambda method: method.name)
@each_endpoint
def test_every_text_that_is_returned_is_checked(method, endpoint):
    model = Says({"So cheap.": 0.5, "So fair.": 0.5}, **endpoint)
    results = [generate(chat(), model, Ban(["cheap"]), n=2, method=method, seed=seed) for seed in range(5)]
    assert all(text.satisfied and text.text == "So fair." for result in results for text in result.alternatives)
    assert all(result.satisfied == (result.text == "So fair.") for result in results)


@pytest.mark.parametrize("scorer", [Ban(["cheap"]), lambda text: 0.9 if "fair" in text else 0.1])
def test_any_effort_works_where_a_reply_cannot_be_continued(scorer):
    model = Says({"So cheap.": 0.4, "So fair.": 0.6}, continues=False)
    assert generate(chat(), model, scorer, method=MCTS(effort="low"), seed=1).text == "So fair."


def test_without_log_probabilities_a_spent_budget_keeps_the_best_text():
    model = Says("It was late. Then a cheap end.", logprobs=False)
    result = generate(chat(), model, Ban(["cheap"]), budget=Budget(max_requests=2))
    assert (result.text, result.finish_reason) == ("It was late.", "budget")


def test_a_reply_that_ended_under_the_lower_default_limit_is_still_in_the_cache(tmp_path):
    options = {"cache": tmp_path / "cache", "seed": 0}
    replies = {"So cheap, so cheap.": 0.99, "So fair.": 0.01}
    before = generate(chat(), Says(replies), Ban(["cheap"]), max_tokens=512, **options)
    after = generate(chat(), model := Says(replies), Ban(["cheap"]), **options)
    assert (after.text, json.dumps(model.requests)) == (before.text, "[]")


def test_the_context_stays_small():
    members = {*dir(SearchContext), *SearchContext.__dataclass_fields__}
    assert len([name for name in members if not name.startswith("_")]) <= 23
