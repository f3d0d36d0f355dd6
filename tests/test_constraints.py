"""Hard constraints, in every method."""

import json
import math
import re
import time

import pytest
import regex
from hypothesis import example, given
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_mcts import (
    Ban,
    Budget,
    Candidate,
    JsonSchema,
    Keywords,
    Regex,
    Scorer,
    ScorerError,
    Verdict,
    generate,
    hard,
)
from blackbox_mcts.constraints.expressions import MATCH_SECONDS, in_time
from fake_server import FakeServer
from fakes import METHODS, Script, Table, each_method, toy_score

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string", "minLength": 1}, "age": {"type": "integer", "minimum": 18}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


@each_method
def test_a_character_of_several_tokens_under_a_regex(method):
    model, pattern = Script(b" \xf0\x9f", b"\x8c", b"\xa7"), Regex("^ [🌞🌧]$")
    whole = generate("Today's weather:", model, pattern, method=method, seed=0)
    assert (whole.text, whole.satisfied, whole.finish_reason) == (" 🌧", True, "stop")
    cut = generate("Today's weather:", model, pattern, method=method, max_tokens=2, seed=0)
    assert (cut.text.strip(), cut.satisfied) == ("", False)


@pytest.mark.parametrize(
    ("constraint", "text", "finished", "verdict"),
    [
        (Keywords(["art"]), " party", True, Verdict.UNMET),
        (Keywords(["art"]), " artist", True, Verdict.UNMET),
        (Keywords(["art"]), " art", False, Verdict.UNMET),
        (Keywords(["art"]), "art.", True, Verdict.UNMET),  # It continues the prompt's last word.
        (Keywords(["art"]), " ART,", False, Verdict.MET),
        (Keywords(["C++"]), " C++.", False, Verdict.MET),
        (Keywords(["picnic basket"]), " Picnic\nbasket", True, Verdict.MET),
        (Keywords(["猫"]), "黒い猫です", False, Verdict.MET),
        (Ban(["ant"]), " ant", False, Verdict.UNMET),
        (Ban(["ant"]), " antler", True, Verdict.MET),
        (Ban(["ant"]), " ant.", False, Verdict.DEAD),
        (Ban(["ant"]), " Ant", True, Verdict.DEAD),
        (Regex(r"\d\d"), " 1", False, Verdict.UNMET),
        (Regex(r"\d\d"), "  12", True, Verdict.DEAD),
        (JsonSchema(PERSON), ' {"name": "A', False, Verdict.UNMET),
        (JsonSchema(PERSON), ' {"name": 1', False, Verdict.DEAD),
        (JsonSchema(PERSON), '{"age":18,  "name":"A"}', True, Verdict.MET),
        (JsonSchema({"type": "number"}), "NaN", True, Verdict.DEAD),
    ],
)
def test_verdicts(constraint, text, finished, verdict):
    assert constraint.check(Candidate(text, prompt="A p", finished=finished)) is verdict


@given(st.lists(st.lists(st.sampled_from(["[", '["', '"', ",", "]", "/", "//", "./", "é", " ", "1"])).map("".join)))
def test_a_schema_judges_a_text_alike_whatever_it_read_before(texts):
    schema = {"type": "array", "items": {"type": "string"}}
    reused = JsonSchema(schema)
    for candidate in map(Candidate, ['["a', "/", *texts]):
        assert reused.check(candidate) is JsonSchema(schema).check(candidate)


@each_method
def test_a_banned_word_may_start_a_longer_one(method):
    assert generate("An", Script(" ant", "ler"), Ban(["ant"]), method=method).text == " antler"


@each_method
@pytest.mark.parametrize(
    "pattern", [r"\d{4}-\d\d-\d\d", r"(red|green)( \w{3,6}){2} end\.", r"\p{Hiragana}{3}。", "( 0){6}", r"(\w)\1"]
)
def test_a_pattern_is_met_although_the_top_list_has_nothing_legal(method, pattern):
    result = generate("red", Table(), Regex(pattern), method=method, max_tokens=16, seed=0)
    assert result.satisfied
    assert regex.fullmatch(pattern, result.text) or regex.fullmatch(pattern, result.text[1:])


@each_method
def test_a_text_does_not_end_while_a_keyword_is_owed(method):
    model = Table(lambda text: {"<|endoftext|>": -0.01, " so": -5.0})
    assert "zeppelin" in generate("It was", model, Keywords(["zeppelin"]), method=method, max_tokens=8, seed=0).text


def test_keywords_are_not_stuck_on_either_end(gpt2):
    keywords = Keywords(["river", "picnic basket"])
    result = generate("On Sunday we", gpt2, keywords, max_tokens=30, seed=0)
    starts = sorted(result.text.lower().index(word) / len(result.text) for word in keywords.words)
    assert result.satisfied
    assert 0.02 < starts[0] < starts[1] < 0.8
    assert not generate("On Sunday we", gpt2, keywords, max_tokens=1, seed=0).satisfied


class Avoids(Scorer):
    """A user's constraint, which can only say no."""

    async def score(self, candidates):
        return [float("doom" not in each.text) for each in candidates]

    def check(self, candidate):
        return Verdict.DEAD if "doom" in candidate.text else Verdict.MET if "out" in candidate.text else Verdict.UNMET


@each_method
def test_a_dead_end_is_left_by_backing_up_as_far_as_needed(method):
    def maze(text):
        depth = len(text.split())
        if depth == 1:
            return {" trap": math.log(0.999), " out": math.log(0.001)}
        return {" doom" if "trap" in text and depth == 9 else f" w{depth}": 0.0}

    result = generate("P", Table(maze), Avoids(), method=method, max_tokens=12, seed=0)
    assert (result.tokens[0], result.satisfied) == (" out", True)


@each_method
@pytest.mark.parametrize(
    "impossible",
    [Regex(r"\d{500}"), hard(lambda text: False), Regex("red") * Ban(["red"]), Regex(r"\d+") * Keywords(["cat"])],
    ids=lambda scorer: scorer.name,
)
def test_what_cannot_be_met_ends_after_a_bounded_cost(method, impossible):
    with FakeServer() as server, RemoteProvider(server.url) as model:
        result = generate("red", model, impossible, method=method, max_tokens=8, seed=0)
    assert not result.satisfied
    assert server.requests < 400


def test_a_keyword_is_there_under_a_tight_budget():
    with FakeServer() as server, RemoteProvider(server.url) as model:
        result = generate("Our new bakery", model, Keywords(["zeppelin"]), budget=Budget(max_requests=3), seed=0)
    assert result.satisfied
    assert server.requests <= 3


WORDS = st.sampled_from(["red", "Lamp", "fire", "re", "owl", "stone bird"])


@given(
    method=st.sampled_from(METHODS),
    keywords=st.lists(WORDS, min_size=1, max_size=2),
    ban=st.sampled_from(["blue", "road", "snow river"]),
    pattern=st.sampled_from([".*", r"(\w+ ){2,5}\w+", r"[a-l ]*", r".*\d"]),
    max_tokens=st.integers(1, 10),
    seed=st.integers(0, 99),
    must_succeed=st.just(False),
)
@example(METHODS[0], ["Lamp", "owl"], "blue", r"(\w+ ){2,5}\w+", 10, 0, True)
@example(METHODS[0], ["fire"], "road", r"(\w+ ){2,5}\w+", 10, 1, True)
def test_satisfied_only_if_an_independent_check_agrees(method, keywords, ban, pattern, max_tokens, seed, must_succeed):
    scorer = toy_score * Keywords(keywords) * Ban([ban]) * Regex(pattern)
    result = generate("red", Table(), scorer, method=method, max_tokens=max_tokens, min_score=0.3, seed=seed)
    words = f" {' '.join(re.findall(r'[a-z0-9]+', ('red' + result.text).lower())[1:])} "
    passes = (
        all(f" {word.lower()} " in words for word in keywords)
        and f" {ban} " not in words
        and any(re.fullmatch(pattern, form) for form in (result.text, result.text.removeprefix(" ")))
        and toy_score(result.text) >= 0.3
    )
    assert passes or not result.satisfied
    assert result.satisfied or not must_succeed
    assert len(result.tokens) <= max_tokens


@pytest.mark.parametrize(
    ("text", "count", "kept"),
    [
        (" Dr. Lee paid 3.5 euros. Then he left.", 1, " Dr. Lee paid 3.5 euros."),
        (" Really?! Yes. No.", 2, " Really?! Yes."),
        (' "Stop!" she said. He ran.', 1, ' "Stop!" she said.'),
        (
            " J. K. Rowling joined the U.S. Army at 5 p.m. on Monday. Odd.",
            1,
            " J. K. Rowling joined the U.S. Army at 5 p.m. on Monday.",
        ),
        (' He said "no." She left.', 1, ' He said "no."'),
        (" it rained. we left.", 1, " it rained."),
        ("晴れです。明日は雨。", 1, "晴れです。"),
        (" One.\n\nTwo.", 1, " One."),
    ],
)
def test_max_sentences(text, count, kept):
    result = generate("So", Script(*text), method=METHODS[1], max_sentences=count, max_tokens=100)
    assert (result.text, "".join(result.tokens), result.finish_reason) == (kept, kept, "stop")


def test_a_pattern_that_backtracks_without_end_is_stopped():
    with pytest.raises(ScorerError, match="time limit"):
        generate("P", Script("a" * 60, "!"), Regex("(a|aa|aaa)+(a?){9}\\1b"), max_tokens=3)


def test_a_quick_pattern_is_not_blamed_for_a_stall():
    stalls = [MATCH_SECONDS + 0.05]

    def count_words(timeout):
        matches = regex.compile(r"\w+").finditer("a b " * 1000, timeout=timeout)
        time.sleep(stalls.pop() if stalls else 0)
        return len(list(matches))

    assert in_time(count_words) == 2000


@pytest.mark.parametrize(
    "flags",
    [
        ["--regex", "(a"],
        ["--forbid", "a*"],
        ["--choices", "a"],
        ["--ban-file", "none.txt"],
        ["--source", __file__],
        ["--keywords", "sea,cheap room", "--ban", "CHEAP"],
        ["--keywords", ","],
        ["--json-schema", __file__],
        ["--json-schema", "none.json"],
    ],
)
def test_wrong_constraints_are_refused_before_any_request(cli, flags):
    with FakeServer() as server:
        outcome = cli("generate", "red", "--url", server.url, *flags)
    assert (outcome.status, outcome.err.count("\n"), server.seen) == (2, 1, [])


def test_the_flags_combine(cli, tmp_path):
    with FakeServer() as server:
        flags = ["--keywords", "lamp", "--keywords", "owl", "--ban", "red, blue", "--max-words", 40, "--json"]
        outcome = cli("generate", "red", "--url", server.url, *flags)
    assert outcome.status == 0
    assert [(each["name"], each["verdict"]) for each in outcome.json["scores"]] == [
        ("keywords", "met"),
        ("ban", "met"),
        ("count", "met"),
    ]


def test_bans_from_a_file_a_pattern_and_columns(cli, tmp_path):
    (words := tmp_path / "words.txt").write_bytes("\ufeffRed\r\n\r\nri*\r\n".encode())
    (rows := tmp_path / "rows.csv").write_text('prompt,ban,forbid\nred,"red,ri*",ir\n')
    with FakeServer() as server:
        flags = ["--url", server.url, "--max-tokens", 60]
        text = cli("generate", "red", *flags, "--ban-file", words, "--forbid", "ir").out
        cli("batch", rows, "--out", tmp_path / "out.jsonl", *flags, "--ban-column", "ban", "--forbid-column", "forbid")
    for each in text, json.loads((tmp_path / "out.jsonl").read_text())["text"]:
        assert (len(each.split()), {"red", "river", "bird", "fire"} & set(each.split())) == (60, set())
