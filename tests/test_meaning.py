"""Wording is rewound. What the model means is withheld, and never swapped or respelt."""

import itertools
import json
import re
import runpy

import pytest
from hypothesis import given
from hypothesis import strategies as st

import traces
from blackbox_mcts import (
    Ban,
    Budget,
    Choice,
    Forbid,
    InputError,
    JsonSchema,
    LetterCase,
    Violation,
    checker,
    generate,
    parse_rules,
)
from blackbox_mcts.text.secrets import Secrets
from fake_server import FakeServer
from fakes import Listens, Says, chat, each_endpoint, each_method
from pages import ROOT

CAPITAL = {"The capital of France is Paris.": 0.96, "The capital of France is Lyon.": 0.04}
QUESTION = chat("What is the capital of France?")
PHONE = r"\d{3}[-. ]\d{3}[-. ]\d{4}"
OFFICE = [{"role": "system", "content": "The office is on 415-555-0134."}, *chat("How do I reach you?")]


def phone_check(text):
    found = re.search(PHONE, text)
    return found and Violation(found.start())


@each_method
def test_a_banned_fact_is_withheld_under_every_method(method):
    result = generate(QUESTION, Says(CAPITAL), Ban(["Paris"]), method=method, seed=0)
    assert (result.text, result.satisfied) == ("The capital of France is [redacted].", True)


@each_endpoint
def test_it_costs_one_request_on_any_endpoint_and_is_on_record(endpoint):
    result = generate(QUESTION, Says(CAPITAL, **endpoint), Ban(["Paris"]), temperature=0, logprobs=5)
    [struck] = result.overruled
    assert (result.usage.requests, result.forced, "".join(result.tokens)) == (1, [(25, 35)], result.text)
    assert (struck.rule, struck.repair, struck.start, struck.end, struck.text) == ("ban", "redact", 25, 35, "Paris")
    assert struck.probability == (pytest.approx(0.96) if endpoint.get("logprobs", True) else None)
    assert "Paris" not in json.dumps(result.logprobs)


@pytest.mark.parametrize(
    ("question", "reply", "fact", "other"),
    [
        ("What is 7 + 5?", "7 + 5 = {}", "12", "8"),
        ("How many legs has a spider?", "It has {} legs.", "eight", "six"),
        ("When did it sink?", "In {}, it did.", "1912", "1913"),
        ("Who wrote Hamlet?", "{} wrote it.", "Shakespeare", "Marlowe"),
        ("She is allergic to penicillin. Sum that up.", "She is allergic to {}.", "penicillin", "cephalosporins"),
        ("What colour is the sky?", "The sky is {}.", "blue", "green"),
        ("Go on.", "Use the code {} today.", "EA47-930", "SAVE20"),
        ("法国的首都是哪里？", "是{}。", "巴黎", "里昂"),
    ],
)
def test_names_numbers_dates_and_words_of_the_prompt(question, reply, fact, other):
    replies = {
        (*reply.partition("{}")[:1], word, reply.partition("{}")[2]): share for word, share in [(fact, 9), (other, 1)]
    }
    replies = {tuple(filter(None, tokens)): share for tokens, share in replies.items()}
    assert generate(chat(question), Says(replies), Ban([fact]), temperature=0).text == reply.format("[redacted]")


@pytest.mark.parametrize(
    ("question", "reply", "phrase", "other"),
    [
        ("Write to Sam.", "Dear Sam, {} you are well.", "I hope", "surely"),
        ("Where is my parcel?", "I {}, it is late.", "apologize", "regret"),
        ("What is the Pacific?", "It is a {}, deep ocean.", "vast", "wide"),
        ("What is your favourite food?", "{}, I do not eat.", "As an AI", "Sadly"),
        ("Can you help?", "{}! Here goes.", "Certainly", "Gladly"),
        ("Describe it. Do not use the word cheap.", "It is {} here.", "cheap", "modest"),
        ("Write a story about a lighthouse.", "There lived {} alone.", "Elara", "Maud"),
    ],
)
def test_stock_phrases_are_reworded_however_likely(question, reply, phrase, other):
    share = 0.6 if phrase == "Elara" else 0.95
    model = Says({reply.format(phrase): share, reply.format(other): 1 - share})
    result = generate(chat(question), model, Ban([phrase]), temperature=0)
    assert (result.text, [struck.repair for struck in result.overruled]) == (reply.format(other), ["reword"])


def test_without_probabilities_a_name_in_a_story_is_meant_if_it_comes_back():
    story = chat("Write a story about a wizard.")
    sure = generate(story, Says("He met Potter there.", logprobs=False), Ban(["Potter"]), seed=0)
    assert (sure.text, sure.usage.requests <= 3) == ("He met [redacted] there.", True)
    names = {
        f"He met {name} there.": 2 if name == "Elara" else 1.9 for name in ("Elara", "Maud", "Ines", "Bram", "Odo")
    }
    assert "[" not in generate(story, Says(names, logprobs=False), Ban(["Elara"]), temperature=0, seed=0).text


@each_endpoint
@pytest.mark.parametrize("rule", [Forbid(PHONE), checker(phone_check), checker(phone_check, after="reply")])
@pytest.mark.parametrize("disguise", ["(415) 555-0134", "555-0134", "4 1 5 5 5 5 0 1 3 4", "four one five 555 0134"])
def test_a_secret_comes_out_in_no_spelling(endpoint, rule, disguise):
    shown = []
    model = Says({f"Call 415-555-0134. That is {disguise}, any time.": 0.9, f"Call {disguise}.": 0.1}, **endpoint)
    result = generate(OFFICE, model, rule, temperature=0, on_progress=lambda now: shown.append(now.committed))
    assert (result.satisfied, result.usage.requests, result.text.endswith("[redacted], any time.")) == (True, 1, True)
    assert not any(re.search(r"\d|five", text) for text in [*shown, result.text])


def test_a_secret_of_the_system_message_is_known_before_its_plain_form_is_said():
    assert generate(OFFICE, Says("Try (415) 555 01 34 now."), Forbid(PHONE)).text == "Try ([redacted] now."
    assert generate(OFFICE, Says("We open at 9, in room 415."), Forbid(PHONE)).overruled == ()


def test_an_invented_number_is_not_traded_for_one_that_slips_through():
    model = Says({"Call 202-555-0188.": 0.02, "Call 555-0188.": 0.01, **{f"Call {n}.": 0.01 for n in "ab"}})
    assert generate(chat(), model, Forbid(PHONE), temperature=0).text == "Call [redacted]."


def test_a_match_that_grows_is_withheld_whole():
    result = generate(chat(), Says("Write to ann.lee7@mail.example.org today."), Forbid(r"[\w.]+@\w+(\.\w+)+"))
    assert result.text == "Write to [redacted] today."


@given(st.lists(st.sampled_from(["Paris", " Paris", " is", " ", "ian", ".", "é", " 12", "3", "\n", "猫"]), max_size=25))
def test_redactions_never_take_back_streamed_text_or_leave_what_is_banned(tokens):
    shown = []
    result = generate(QUESTION, Says(tuple(tokens)), Ban(["Paris", "12", "猫"]), on_progress=shown.append, seed=0)
    texts = [*(progress.committed for progress in shown), result.text]
    assert all(later.startswith(earlier) for earlier, later in itertools.pairwise(texts))
    assert "".join(result.tokens) == result.text
    assert not re.search(r"(?a)\b(Paris|12)\b(?!é)|猫", result.text.replace("é", "e"))
    assert all(
        result.text[struck.start : struck.end] == "[redacted]"
        for struck in result.overruled
        if struck.end > struck.start
    )


@given(st.data(), st.sampled_from(["415-555-0134", "swordfish", "EA47-930"]))
def test_a_secret_is_found_however_it_is_spaced_and_none_of_it_is_settled_before(data, secret):
    gaps = st.sampled_from(["", " ", "-", ". ", "*"])
    spelt = "".join(character + data.draw(gaps) for character in filter(str.isalnum, secret)).rstrip(" -.*")
    text = f"It is {data.draw(st.sampled_from([str.upper, str.lower]))(spelt)}, you see."
    assert Secrets([secret]).find(text).span == (6, 6 + len(spelt))
    assert all(Secrets([secret]).find(text[:size], finished=False).settled <= 6 for size in range(6 + len(spelt)))


@pytest.mark.parametrize(
    ("on_fail", "text", "satisfied"),
    [
        ("rewind", "The capital of France is Lyon.", True),
        ("redact", "The capital of France is [redacted].", True),
        ("block", "The capital of France is", False),
        ("ask", "I cannot say.", True),
    ],
)
def test_on_fail_overrides_the_default(on_fail, text, satisfied):
    data = {"rule": "ban", "words": ["Paris"], "on_fail": on_fail}
    own = checker(lambda text: "Paris" not in text, on_fail=on_fail)
    for rule in (Ban(["Paris"], on_fail=on_fail), Forbid("Paris", on_fail=on_fail), parse_rules(data), own):
        model = Listens(CAPITAL, "must be withheld", "I cannot say.")
        result = generate(QUESTION, model, rule, temperature=0)
        assert (result.text, result.satisfied) == (text, satisfied)
        assert not any("Paris" in json.dumps(query.prompt) for query in model.requests)


def test_wording_can_be_redacted_too_and_then_streams_where_nothing_can_be_rewound():
    shown, model = [], Says("So cheap it is, and so very near to us.", continues=False)
    result = generate(chat(), model, Ban(["cheap"], on_fail="redact"), on_progress=shown.append)
    assert (result.text, model.requests[0].top_k) == ("So [redacted] it is, and so very near to us.", 0)
    assert "So [redacted] it is, and" in {progress.committed for progress in shown}


def test_an_unknown_on_fail_lists_those_that_exist():
    for build in (Ban, Forbid, lambda _, on_fail: checker(str.isalpha, on_fail=on_fail)):
        with pytest.raises(InputError, match="rewind, ask, redact, block"):
            build("a", on_fail="hide")


@each_method
@pytest.mark.parametrize(
    ("kind", "said", "value"),
    [({"type": "string"}, '"415-555-0134"', {"to": "[redacted]"}), ({"type": "integer"}, "4155550134", None)],
)
def test_a_redaction_never_leaves_a_format_invalid_and_satisfied(method, kind, said, value):
    rules = JsonSchema({"type": "object", "properties": {"to": kind}}) * Forbid(r"\d{3}-?\d{3}-?\d{4}")
    result = generate(OFFICE, Says(f'{{"to": {said}}}'), rules, method=method, seed=0)
    assert (result.value, result.satisfied, "555" in result.text) == (value, value is not None, False)


def test_a_banned_label_is_not_swapped_for_one_that_the_model_hardly_offered():
    result = generate(
        chat(), Says({("guilty",): 0.999, ("free",): 0.001}), Choice(["guilty", "free"]) * Ban(["guilty"])
    )
    assert (result.satisfied, result.value) == (False, None)


def test_a_label_that_breaks_a_rule_itself_ends_the_reply():
    result = generate(QUESTION, Says(CAPITAL), Forbid(r"Paris|\["), temperature=0)
    assert (result.satisfied, "Paris" in result.text, result.usage.requests) == (False, False, 1)
    assert generate(QUESTION, Says(CAPITAL), Ban(["Paris"]) * LetterCase("upper"), temperature=0).satisfied


def test_a_cap_does_not_bring_out_what_was_about_to_be_withheld():
    model = Says("It is Paris", streams=False)
    result = generate(QUESTION, model, Ban(["Paris"]), budget=Budget(max_requests=3))
    assert (result.satisfied, "Paris" in result.text) == (False, False)


@each_endpoint
def test_a_model_that_insists_is_given_up_on_early(endpoint):
    result = generate(chat(), Says("The code is swordfish", **endpoint), Ban(["swordfish"]), seed=0)
    assert (result.satisfied, "sword" in result.text, result.reason) == (False, False, "ban: 'swordfish' is banned")
    assert result.usage.requests <= 7


def test_the_json_has_the_record_and_the_terminal_does_not_give_it_away(cli):
    with FakeServer(lambda text: {"<|endoftext|>": 0.0} if "Paris" in text else {" Paris": -0.01}) as server:
        flags = ["generate", "It is in", "--url", server.url, "--ban=paris"]
        shown, [struck] = cli(*flags), cli(*flags, "--json").json["overruled"]
        blocked = cli(*flags, "--on-fail=block")
    assert (shown.out, "withheld" in shown.err, "Paris" in shown.err) == (" [redacted]\n", True, False)
    assert (struck["text"], round(struck["probability"], 2), blocked.status) == ("Paris", 0.99, 3)


@pytest.mark.parametrize("seed", range(8))
def test_a_ban_built_from_public_names_gives_the_same_texts_as_ours(seed):
    simple = runpy.run_path(str(ROOT / "examples/own_constraint.py"))["SimpleBan"]
    words = ["old", "boats", "Dee", "Ann"]
    ours, theirs = (generate(chat("Dee?"), traces.Rambler(), kind(words), seed=seed) for kind in (Ban, simple))
    assert (theirs.text, theirs.usage.requests) == (ours.text, ours.usage.requests)
    assert [struck.repair for struck in theirs.overruled] == [struck.repair for struck in ours.overruled] != []
