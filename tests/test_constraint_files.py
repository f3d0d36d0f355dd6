"""Ban lists, schemas and rules, as people save them."""

import json

import pytest

from blackbox_mcts import InputError, parse_rules
from blackbox_mcts.cli.constraint_files import read_ban_list, read_rules, read_schema

PHRASES = ["swordfish", "project falcon", "well, well"]
SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}, "schema": {"type": "object"}}}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.json"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffswordfish\r\n\r\n project falcon \r\nwell, well"),
        ("a.txt", "\"swordfish\",\n'project falcon',\n“well, well”\n"),
        ("a.md", "- swordfish\n- project falcon\n- well, well\n"),
        ("a.txt", json.dumps(PHRASES)),
        ("a.json", json.dumps(PHRASES, indent=1)),
        ("a.json", json.dumps({"banned": PHRASES})),
        ("a.json", json.dumps([[phrase, 3] for phrase in PHRASES])),
        ("a.json", json.dumps(dict.fromkeys(PHRASES, 3))),
        ("a.jsonl", "\n".join(json.dumps({"count": 3, "Phrase": phrase}) for phrase in PHRASES)),
        ("a.csv", 'phrase,count\nswordfish,3\nproject falcon,2\n"well, well",1\n'),
        ("a.csv", "Our list\n\nid;Word\n1;swordfish\n2;project falcon\n3;well, well\n"),
        ("a.csv", 'phrase\nswordfish\nproject falcon\n"well, well"\n'),
        ("a.csv", 'swordfish\nproject falcon\n"well, well"\n'),
        ("a.txt", "phrase\tcount\nswordfish\t3\nproject falcon\t2\nwell, well\t1\n"),
    ],
)
def test_every_form_of_a_ban_list_gives_its_phrases(saved, name, content):
    assert read_ban_list(saved(content, name)) == PHRASES


def test_lines_that_only_look_like_something_else_are_phrases(saved):
    lines = ["[citation needed]", "word", "apolog*", "1,000", "'tis", "#ad"]
    assert read_ban_list(saved("\n".join(lines), "a.txt")) == lines


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "swordfish, tapestry", "one phrase or several"),
        ("a.txt", '"swordfish", "tapestry"', "one phrase or several"),
        ("a.txt", "'swordfish', 'tapestry'", "one phrase or several"),
        ("a.csv", "swordfish,3\ntapestry,2\n", 'a column named "phrase"'),
        ("a.txt", "swordfish\n".encode("utf-16-le"), "save it as UTF-8"),
        ("a.txt", "swordfish\n".encode("utf-16"), "save it as UTF-8"),
        ("a.csv", "phrase,count\nswordfish,3\nTotal,3\n", "line 3 .* a row of totals"),
        ("a.txt", "['swordfish']", "is not JSON"),
        ("a.txt", "\n \n", "no phrase"),
        ("a.json", "[]", "no phrase"),
        ("a.json", '["a", null]', "item 2"),
        ("a.json", '[["a", "b"]]', "item 1"),
        ("a.json", '{"a": "b"}', "no list of phrases"),
    ],
)
def test_a_ban_list_that_would_miss_its_phrases_is_refused(saved, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_ban_list(saved(content, name))


@pytest.mark.parametrize(
    "data",
    [
        SCHEMA,
        {"name": "order", "strict": True, "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"name": "order", "schema": SCHEMA}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "order", "schema": SCHEMA}}},
        {"format": {"type": "json_schema", "name": "order", "schema": SCHEMA}},
        {"name": "order", "description": "Places one.", "parameters": SCHEMA},
        {"name": "order", "input_schema": SCHEMA},
        [{"type": "function", "function": {"name": "order", "parameters": SCHEMA}}],
    ],
)
def test_a_schema_is_taken_out_of_its_wrappers(saved, data):
    assert read_schema(saved(json.dumps(data))) == SCHEMA


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"city": "string"}, "no keyword"),
        ({"city": {"type": "string"}}, "no keyword"),
        ({"title": "Order", "$defs": {"order": SCHEMA}}, "no keyword"),
        ({"name": "order", "schema": {}}, "no keyword"),
        ({"type": "function", "function": {"name": "order"}}, "no keyword"),
        ({"type": "object", "city": {"type": "string"}}, "'city' where it enforces nothing"),
        ({"properties": {"address": {"city": "string"}}}, "'city' where it enforces nothing"),
        ({"properties": {"city": {"max_length": 9}}}, "write 'maxLength'"),
        ({"type": "object", "requried": ["city"]}, "write 'required'"),
        ([{"parameters": SCHEMA}, {"parameters": SCHEMA}], "keep one"),
    ],
)
def test_a_schema_that_would_enforce_nothing_is_refused(saved, data, cause):
    with pytest.raises(InputError, match=cause):
        read_schema(saved(json.dumps(data)))


@pytest.mark.parametrize(
    "content",
    [
        '{"rule": "ban", "words": ["a"], "words": ["b"]}',
        '{"rule": "ban", "words": ["a"], "rule": "count", "unit": "words", "at_most": 8}',
        '[{"rule": "count", "unit": "words", "at_most": 8, "At-Most": 9}]',
    ],
)
def test_a_key_twice_is_refused(saved, content):
    with pytest.raises(InputError, match="twice"):
        read_rules(saved(content))


def test_a_whole_number_may_have_a_decimal_point(saved):
    rule = '{"rule": "count", "unit": "words", "at_most": 8.0}'
    assert parse_rules(read_rules(saved(rule))).identity == parse_rules(rule.replace(".0", "")).identity
