"""Counts, edges, letter case, parts, and rules as data."""

import json
import math
import re
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_mcts import (
    Ban,
    Candidate,
    Count,
    EndsWith,
    Forbid,
    InputError,
    Keywords,
    LetterCase,
    Nth,
    Sample,
    StartsWith,
    Step,
    Token,
    Verdict,
    generate,
    hard,
    parse_rules,
)
from blackbox_mcts.testing import check_scorer
from fake_server import FakeServer
from fakes import Says, Table, chat, each_method

PLAN = "Here is a plan.\n\n- Buy flour.\n- Mix it well.\n\nDr. Lee says it's 3.5 hours' work. Enjoy!\n\n---\n\n你好"
SENTENCES = [
    f" {who} {does} {what}."
    for who in ("Ann", "Bob", "Cy", "Dee", "Eli")
    for does in ("likes", "paints", "sells")
    for what in ("old boats", "red hats", "tall green trees")
]


def talker(length=4):
    """Says `length` sentences and would then stop, but has another to offer whatever it has been made to say."""

    def logprobs(text):
        reply = text.partition("assistant:")[2]
        done = len(re.findall(r"[.?]", reply))
        words = re.findall(r" \w+|\.", SENTENCES[done * 7 % len(SENTENCES)])
        begun = re.split(r"[.?\n]", reply)[-1]
        word = next(
            (after for before, after in pairwise(words) if begun.rstrip(" []").endswith(before)),
            None,
        )
        word = word or (words[0] if words[0] not in begun else ".")
        stops = done >= length and reply.endswith(".")
        return {"": math.log(0.9), word: math.log(0.1)} if stops else {word: 0.0}

    return Table(logprobs)


def reply(rules, model=None, **options):
    return generate(chat(), model or talker(), rules, **{"temperature": 0, "max_tokens": 120, "seed": 0} | options)


@pytest.mark.parametrize(
    ("unit", "count"), [("words", 19), ("sentences", 6), ("lines", 5), ("paragraphs", 4), ("bullets", 2)]
)
def test_what_each_unit_counts(unit, count):
    verdicts = [Count(unit, exactly=count + more).check(Candidate(PLAN)) for more in (-1, 0, 1)]
    assert verdicts == [Verdict.DEAD, Verdict.MET, Verdict.UNMET]


def test_a_violation_has_a_place_and_a_reason_to_act_on():
    def found(rule):
        violation = rule.violation(Candidate(PLAN))
        return PLAN[violation.start :][:5], violation.reason

    assert found(Count("bullets", at_most=1)) == ("- Mix", "it has more than 1 bullets")
    assert found(Count("Bullet", at_least=3)) == ("", "it has 2 bullets, and needs 1 more")
    assert found(StartsWith("here was")) == ("is a ", "it must start with 'here was'")
    assert found(EndsWith("Bye.")) == ("", "it must end with 'Bye.'")
    assert found(LetterCase("upper")) == ("ere i", "'e' is not in upper case")
    assert found(Nth("paragraph", 3, Forbid(r"\d"))) == ("3.5 h", "'3' is forbidden")
    assert found(Nth("bullets", 2, StartsWith("Buy")))[0] == "Mix i"


RULES = [
    Count("words", at_least=3, at_most=30),
    Count(pattern=r"\[.+?\]", at_least=1),
    StartsWith("Ann"),
    EndsWith("trees."),
    LetterCase("lower"),
    Nth("sentences", 2, Keywords(["hats"])),
]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_keeps_a_scorers_contract(rule):
    check_scorer(rule)


@given(
    st.lists(st.sampled_from(["Go", " on", ".", " Dr", "\n", "\n\n", "- ", " 3", "?", " é"]), max_size=14), st.data()
)
def test_a_reply_that_follows_its_rules_is_never_touched(pieces, data):
    text = "".join(["So", *pieces])
    unit = data.draw(st.sampled_from(["words", "sentences", "lines", "paragraphs", "bullets"]))
    count = next(n for n in range(20) if Count(unit, exactly=n).check(Candidate(text)) is Verdict.MET)
    rules = Count(unit, exactly=count) * StartsWith(text) * EndsWith(text) * Nth("lines", 1, Ban(["x"]))
    result = reply(rules, Says(("So", *pieces)))
    assert (result.text, result.satisfied, result.forced, result.usage.requests) == (text, True, [], 1)


@each_method
def test_a_text_that_nears_a_limit_ends_at_a_whole_sentence(method):
    result = reply(Count("words", at_most=11), method=method)
    assert (result.text, result.satisfied, result.forced) == ("".join(SENTENCES[0:8:7]), True, [])


def test_a_reply_that_stays_too_long_is_cut_even_where_it_cannot_be_continued():
    text = "One is here. Two is here too. Three is the last."
    assert reply(Count("sentences", at_most=2), Says(text)).usage.requests == 2
    whole = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
    with FakeServer(routes={"/v1/chat/completions": whole}) as server:
        model = RemoteProvider(server.url, api="openai-chat")
        result = reply(Count("words", at_most=9) * EndsWith("Bye."), model)
    assert (result.text, result.satisfied, server.requests) == ("One is here. Two is here too. Bye.", True, 2)


def test_a_text_with_no_whole_sentence_within_the_limit_is_not_cut_to_fit():
    result = reply(Count("words", at_most=3), Says("This sentence goes on and on."))
    assert (result.satisfied, "more than 3 words" in result.reason) == (False, True)


@each_method
def test_a_text_that_would_end_too_soon_goes_on(method):
    result = reply(Count("sentences", exactly=7), method=method)
    assert (result.text.count("."), result.satisfied, result.forced) == (7, True, [])


def test_a_text_that_may_not_stop_does_not_repeat_itself():
    def looping(text):
        words = ["we", "go", "round", "and", "round", "the", "garden", "like", "a", "teddy", "bear"]
        said = text.partition("assistant:")[2].split()
        own = {f" {words[len(said) % len(words)]}": -1.0, f" x{len(said)}": -3.0}
        return own | {"": -0.5} if len(said) == 11 or len(said) >= 40 else own

    text = reply(Count("words", at_least=40), Table(looping)).text
    assert len(text.split()) >= 40
    assert text.count("round and round the garden like a teddy bear") == 1


@pytest.mark.parametrize(("unit", "opener"), [("bullets", "\n- "), ("paragraphs", "\n\n "), ("lines", "\n ")])
def test_what_is_owed_is_opened_after_a_sentence_and_the_model_fills_it(unit, opener):
    result = reply(Count(unit, exactly=3), talker(6))
    parts = ("\n" + result.text).split(opener)
    assert (result.satisfied, len(parts)) == (True, 3 + (unit != "paragraphs"))
    assert all(re.fullmatch(r"( ?\w+( \w+)+\.)+", part) for part in parts[1:])
    assert all(not result.text[start:end].strip("\n-") for start, end in result.forced)


def test_several_debts_are_spread_through_the_text_without_drafting_it_again_for_each():
    once = reply(None, talker(16))
    result = reply(Count("paragraphs", exactly=6), talker(16))
    assert max(part.count(".") for part in result.text.split("\n\n")) <= 4
    assert result.usage.generated_tokens <= 3 * once.usage.generated_tokens


def test_a_bullet_too_many_is_replaced_and_the_text_goes_on():
    model = Says({"- a\n- b\n- c\nDone.": 0.9, "- a\n- b\nThat is all.": 0.1})
    assert reply(Count("bullets", exactly=2), model).text == "- a\n- b\nThat is all."


def test_a_match_that_the_model_leaves_open_is_closed_after_its_words():
    result = reply(Count(pattern=r"\[.+?\]", at_least=2), talker(8))
    assert (result.satisfied, len(re.findall(r" \[ ?\w+( \w+)*\]", result.text))) == (True, 2)


@each_method
def test_a_start_and_an_end(method):
    result = reply(StartsWith("Dear all,") * EndsWith("Any questions?"), method=method, max_tokens=40)
    assert re.fullmatch(r" Dear all,.*\w\. Any questions\?", result.text)
    assert [result.text[start:end] for start, end in result.forced] == [" Dear all,", " Any questions?"]


def test_a_closing_line_gets_its_room_within_a_limit_and_takes_the_case_of_the_text():
    model = Says("it is late. we must go now. the door is shut.")
    result = reply(Count("words", at_most=9) * EndsWith("Good Night Now.") * LetterCase("lower"), model)
    assert result.text == "it is late. good night now."


@each_method
def test_the_model_writes_in_its_own_case_and_its_words_are_recased(method):
    result = reply(LetterCase("lower") * Keywords(["Straße"]), Says("We met Ann on the Straße."), method=method)
    assert (result.text, result.satisfied) == ("we met ann on the straße.", True)
    assert [result.text[start:end] for start, end in result.forced] == ["we", " ann", " straße"]


def test_recasing_costs_one_request_and_leaves_stop_strings_working():
    result = reply(LetterCase("upper"), Says("Große Freude. End of it."), stop="End")
    assert (result.text, result.usage.requests) == ("GROSSE FREUDE. ", 1)


def test_a_start_is_a_whole_word():
    assert reply(StartsWith("week"), Says({("Week", "ends"): 0.9, ("Week", " one"): 0.1})).text == "Week one"


def test_a_rule_for_the_nth_part():
    rules = Count("paragraphs", exactly=3) * Nth(
        "paragraphs", 2, StartsWith("However,") * Count("sentences", at_most=1)
    )
    _, second, _ = reply(rules, talker(9)).text.split("\n\n")
    assert re.fullmatch(r" ?However,[^.]+\.", second)


@given(st.integers(0, 99), st.integers(5, 40), st.integers(1, 3))
def test_satisfied_only_if_an_independent_check_agrees(seed, most, paragraphs):
    rules = (
        Count("words", at_least=most // 2, at_most=most) * Count("paragraphs", exactly=paragraphs) * EndsWith("Bye.")
    )
    result = reply(rules, seed=seed, temperature=1)
    parts = [part for part in result.text.split("\n\n") if part.strip()]
    follows = (
        most // 2 <= len(result.text.split()) <= most and len(parts) == paragraphs and result.text.endswith("Bye.")
    )
    assert result.satisfied == follows
    assert follows or most < 30


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        (Count("words", at_least=50) * Count("words", at_most=20), "at least 50 words and at most 20 words"),
        (Count("bullets", exactly=5) * Count("lines", at_most=3), "exactly 5 bullets and at most 3 lines"),
        (LetterCase("lower") * LetterCase("UPPERCASE"), "only lower case and only upper case"),
        (StartsWith("Yes") * StartsWith("No"), "'Yes' and a start of 'No'"),
        (EndsWith("Well, bye") * Forbid(","), "'Well, bye' and no match of ','"),
        (StartsWith("So sorry") * Ban(["sorry"]), "'So sorry' and a ban on sorry"),
        (StartsWith("a b c") * Count("words", at_most=2), "'a b c' and at most 2 words"),
        (Nth("lines", 4, StartsWith("x")) * Count("lines", exactly=2), "in line 4 and exactly 2 lines"),
        (Count("words", at_least=300), "at least 300 words cannot fit in 120 tokens"),
    ],
)
def test_rules_that_plainly_contradict_are_refused_before_any_request(rules, names):
    with pytest.raises(InputError, match=re.escape(names)):
        reply(rules, model := talker())
    assert not model.queries


def test_a_rule_that_runs_out_of_tokens_says_so_at_once():
    result = reply(Count("sentences", at_least=9), max_tokens=20, method=Sample())
    assert (result.satisfied, "--max-tokens" in result.reason, result.usage.generated_tokens <= 21) == (
        False,
        True,
        True,
    )


AS_DATA = [
    ({"rule": "count", "unit": "words", "at_most": 2}, "a b", "a b c"),
    ({"Rule": "Starts-With", "TEXT": "a"}, "A b", "b"),
    ({"rule": "ends_with", "text": "b"}, "a b\n", "ab"),
    ({"rule": "letter case", "case": "Lower"}, "a", "A"),
    ({"rule": "nth", "unit": "word", "n": 2, "rules": {"rule": "regex", "pattern": "b+"}}, "a bb", "b a"),
    ({"rule": "keywords", "words": "a, b"}, "b a", "a"),
    ({"rule": "ban", "words": ["a"]}, "b", "a"),
    ({"rule": "forbid", "pattern": ","}, "a", "a,"),
    ({"rule": "choice", "labels": ["a", "b"]}, "a", "c"),
    ({"rule": "json_schema", "schema": {"type": "integer"}, "source": None}, "1", "[]"),
]


@pytest.mark.parametrize(("data", "good", "bad"), AS_DATA)
def test_every_constraint_as_data(data, good, bad):
    for form in (data, [data], {"rules": [data]}, json.dumps([data])):
        assert [parse_rules(form).check(Candidate(text)) is Verdict.MET for text in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            [{"rule": "ban", "words": ["a"]}, {"rule": "python"}],
            "rule 2: there is no rule 'python'.*count, starts_with",
        ),
        ({"rule": "count", "max": 3}, "no field 'max'; its fields are unit, at_least, at_most"),
        ({"rule": "count", "unit": "pages", "at_most": 3}, "one of words, sentences"),
        ({"rule": "count", "unit": "words", "at_most": "3"}, "whole number"),
        ({"rule": "ends_with"}, "lacks the field 'text'"),
        (["no commas"], "names no kind"),
        ("[{", "not JSON"),
        ([], "empty"),
        ([{"rule": "forbid", "pattern": "x"}] * 101, "more than 100"),
    ],
)
def test_a_mistake_in_the_data_is_named(data, message):
    with pytest.raises(InputError, match=message):
        parse_rules(data)


VALUES = st.recursive(
    st.sampled_from([None, True, -1, 2, 1.5, "", "words", "lower", "(", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["rule", "type"]), inner),
)


@st.composite
def changed_rules(draw):
    rule = draw(st.sampled_from(AS_DATA))[0]
    names = [*rule, *(["pattern", "opener", "closer", "exactly"] if "at_most" in rule else [])]
    return rule | draw(st.dictionaries(st.sampled_from(names), VALUES, min_size=1, max_size=2))


@given(changed_rules(), st.none())
@example({"rule": "starts_with", "text": "Oh"}, "Oh")
@example({"rule": "keywords", "words": ["yak"]}, "yak")
def test_any_data_gives_one_of_our_errors_or_rules_that_are_enforced(data, must_have):
    try:
        result = reply(rules := parse_rules(data), max_tokens=8)
    except InputError as error:
        assert ("; " in str(error), must_have) == (True, None)
    else:
        assert result.satisfied == (rules.check(Candidate(result.text, chat=True)) is Verdict.MET)
        assert must_have is None or (result.satisfied and must_have in result.text)


def test_a_part_takes_only_hard_constraints():
    assert Nth("words", 1, hard(str.isdigit)).check(Candidate("12 monkeys")) is Verdict.MET
    with pytest.raises(InputError, match="hard constraint"):
        Nth("words", 1, lambda text: 0.5)


def test_the_flag_and_the_column(cli, tmp_path):
    (tmp_path / "rules.json").write_text('[{"rule": "starts_with", "text": "Oh"}]', encoding="utf-8-sig")
    (tmp_path / "bad.json").write_text('[{"rule": "start"}]')
    (tmp_path / "rows.csv").write_text('prompt,own\nred,"{""rule"": ""ban"", ""words"": [""Oh""]}"\nred,\n')
    (tmp_path / "rows.jsonl").write_text('{"prompt": "red", "own": [{"rule": "keywords", "words": ["yak"]}]}\n')
    with FakeServer() as server:
        flags = ["--url", server.url, "--rules", tmp_path / "rules.json"]
        bad = cli("generate", "red", *flags[:3], tmp_path / "bad.json")
        clash = cli("batch", tmp_path / "rows.csv", "--out", tmp_path / "a.jsonl", "--rules-column=own", *flags)
        assert (bad.status, "bad.json: rule 1" in bad.err, clash.status, server.requests) == (2, True, 2, 0)
        assert cli("generate", "red", *flags).out.startswith(" Oh ")
        assert (
            cli("batch", tmp_path / "rows.jsonl", "--out", tmp_path / "b.jsonl", "--rules-column=own", *flags).status
            == 0
        )
    assert re.fullmatch(r" Oh .*\byak\b.*", json.loads((tmp_path / "b.jsonl").read_text())["text"])


class TakesHints(Table):
    """Passes over the end when it is told that the text goes on, as llama-server does."""

    def __init__(self, logprobs, in_place_of_the_end=None):
        super().__init__(logprobs)
        self._in_place, self.hints = in_place_of_the_end, []

    async def capabilities(self, meter):
        return replace(await super().capabilities(meter), samples=True)

    async def stream(self, query, how):
        self.hints.append(query.hints)
        for _ in range(how.length):
            top = await self.next_tokens(query)
            token, *others = sorted(top.logprobs, key=top.logprobs.get, reverse=True)
            if token.eos and query.hints.goes_on:
                token = self._in_place or others[0]
            yield Step(token, logprob=top.logprobs.get(token, -9.0), top=top)
            if token.eos:
                return
            query = replace(query, tokens=(*query.tokens, token))


def test_a_reply_that_ends_too_soon_takes_one_more_request_and_ends_when_it_may():
    model = TakesHints(talker().logprobs)
    result = reply(Count("sentences", at_least=9), model)
    assert (result.text, result.satisfied) == (reply(Count("sentences", at_least=9)).text, True)
    assert result.text.count(".") == 9
    assert [(each.goes_on, each.avoids_repeats) for each in model.hints] == [(False, False), (True, True)]


def test_a_model_that_may_not_end_does_not_begin_another_turn():
    model = TakesHints(talker().logprobs, in_place_of_the_end=(start_of_a_turn := Token(b"", id=1)))
    result = reply(Count("sentences", at_least=7), model)
    assert (result.text.count("."), result.satisfied) == (7, True)
    assert not any(start_of_a_turn in query.tokens for query in model.queries)


def test_places_for_a_word_are_tried_only_while_that_is_cheap():
    short, long = (reply(Keywords(["zebra"]), TakesHints(talker(size).logprobs), max_tokens=400) for size in (4, 40))
    assert short.satisfied and long.satisfied
    assert (short.usage.requests > 6, long.usage.requests) == (True, 2)


def test_llama_server_lengthens_a_reply_in_few_requests(chat_url):
    with RemoteProvider(chat_url) as model:
        result = generate(chat("Say hello to Ann."), model, Count("sentences", at_least=9), temperature=0)
    assert result.satisfied and 1 < result.usage.requests <= 4
    assert not re.search(r"(user|system|assistant)\n", result.text)


def test_a_word_is_not_placed_where_it_would_pass_another_limit():
    rules = Count(pattern=r"\b[A-Z]\w+\b", at_most=2) * Count(pattern="Zoe", at_least=1, opener=" Zoe")
    result = reply(rules, Says("Ann met Bob by the old mill at noon."))
    assert result.satisfied and not result.overruled


def test_a_separator_does_not_open_the_reply():
    result = reply(Count(pattern=r"\*\*\*\s*\w", at_least=1, opener="\n\n***"), talker(1))
    assert result.satisfied and not result.text.startswith("*")
