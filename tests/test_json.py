"""Typed answers: schemas, classes, quoting, confidence, thoughts and fences."""

import dataclasses
import enum
import json
import math
import pathlib
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_mcts import Candidate, InputError, JsonSchema, Keywords, Regex, ScorerError, TopTokens, Verdict, generate
from fake_server import FakeServer
from fakes import Says, Table, chat, each_method


def object_of(required=True, **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties) * required,
        "additionalProperties": False,
    }


TOTAL = object_of(total={"type": "integer"})
SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8)
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=8,
)


def schema_for(value, draw):
    """One of many schemas that `value` is valid under."""
    if isinstance(value, dict):
        own = object_of(draw(st.booleans())) | {
            "properties": {key: schema_for(each, draw) for key, each in value.items()}
        }
        own |= {"required": list(value)[:1], "minProperties": len(value)}
    elif isinstance(value, list):
        own = {
            "type": "array",
            "prefixItems": [*(schema_for(each, draw) for each in value), False],
            "minItems": len(value),
        }
    elif isinstance(value, str):
        own = {"type": "string", "minLength": len(value), "maxLength": len(value)}
    else:
        own = {"type": ["null", "boolean", "number"]}
    forms = [
        own,
        {"const": value},
        {"anyOf": [{"const": "other"}, own]},
        {"allOf": [own, True]},
        {"if": own, "else": False},
    ]
    return draw(st.sampled_from([own, *forms, {"oneOf": [own, {"not": own}]}]))


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return list(map(reversed_keys, value)) if isinstance(value, list) else value


@settings(max_examples=200)
@given(VALUES, st.data(), st.sampled_from([None, 0, 4, "\t"]), st.booleans(), st.booleans())
def test_a_valid_instance_comes_back_unchanged_however_it_is_written(value, data, indent, escapes, reverse):
    text = json.dumps(reversed_keys(value) if reverse else value, indent=indent, ensure_ascii=escapes)
    result = generate(chat(), Says(text), JsonSchema(schema_for(value, data.draw)), max_tokens=2000)
    assert (result.text, result.value, result.forced, result.usage.requests) == (text, value, [], 1)


@given(VALUES, st.data())
def test_a_reply_is_satisfied_if_and_only_if_an_independent_validator_accepts_it(said, data):
    schema = schema_for(data.draw(st.just(said) | VALUES), data.draw)
    is_valid, text = jsonschema.Draft202012Validator(schema).is_valid, json.dumps(said)
    result = generate(chat(), Says(text), JsonSchema(schema), max_tokens=len(text) + 60)
    if is_valid(said):
        assert (result.satisfied, result.text) == (True, text)
    elif result.satisfied:
        assert is_valid(json.loads(result.text))
    else:
        assert (bool(result.reason), result.value) == (True, None)


@given(
    st.lists(st.sampled_from([*'{}[]",:\\ -.e01u', "true", "null", '"a"', "\n", "d800", "é"]), max_size=12).map("".join)
)
def test_it_accepts_what_pythons_own_parser_does(text):
    try:
        json.dumps(json.loads(text), ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        assert JsonSchema({}).check(Candidate(text)) is not Verdict.MET
    else:
        assert JsonSchema({}).check(Candidate(text)) is Verdict.MET


@each_method
def test_optional_keys_in_another_order(method):
    schema = JsonSchema(object_of(False, count={"type": "integer"}, from_page={"type": "integer"}))
    assert generate(chat(), Says('{"from_page": 3, "count": 8}'), schema, method=method).value == {
        "from_page": 3,
        "count": 8,
    }


@each_method
def test_thoughts_are_kept_apart_and_have_their_own_allowance(method):
    thoughts = "Let me add, slowly: " + "one more and " * 20 + "42."
    model = Says({f'<think>{thoughts}</think>\n\n{{"total": 42}}': 0.999, '{"total": 13}': 0.001})
    result = generate(chat(), model, JsonSchema(TOTAL), method=method, max_tokens=12, seed=0)
    assert (result.text, result.reasoning, "".join(result.tokens)) == ('{"total": 42}', thoughts, result.text)


def test_thoughts_that_never_end_and_a_keyword_in_them():
    result = generate(chat(), Says("<think>" + "hm " * 50), max_thinking_tokens=20)
    assert (result.text, result.satisfied, "--max-thinking-tokens" in result.reason) == ("", False, True)
    result = generate(chat(), Says("<think>A pool?</think>A fine hotel."), Keywords(["pool"]))
    assert result.forced


def test_thoughts_are_paid_for_once_under_a_soft_scorer():
    model = Says({f"<think>Well now.</think>It is {word} today.": 1 for word in ("wet", "dry", "fine")})
    result = generate(chat(), model, lambda text: 0.9 if "fine" in text else 0.1, seed=0)
    assert (result.text, sum(not query.tokens for query in model.requests)) == ("It is fine today.", 1)


@pytest.mark.parametrize(
    "wrapped", ["```json\n{}\n```", "\n{}\n", "```\n{}```", "<think></think>\n```json\n{}\n```\nDone."]
)
@pytest.mark.parametrize("answer", ['{"total": 42}', "42"])
def test_a_fence_or_a_blank_line_is_no_part_of_the_answer(wrapped, answer):
    reply, schema = wrapped.format(answer), JsonSchema({"type": ["object", "integer"]})
    assert generate(chat(), Says(reply), schema).text == answer
    whole = {"choices": [{"message": {"content": reply}, "finish_reason": "stop"}]}
    with FakeServer(routes={"/v1/chat/completions": whole}) as server:
        assert generate(chat(), RemoteProvider(server.url, api="openai-chat"), schema).text == answer


@pytest.mark.parametrize("form", ["date-time", "time", "duration", "uri", "hostname", "date", "email", "uuid", "ipv4"])
def test_known_formats_are_enforced(form):
    schema = JsonSchema(object_of(at={"type": "string", "format": form}))
    assert schema.check(Candidate('{"at": "nonsense here"}')) is Verdict.DEAD
    result = generate(chat(), Says(('{"at":', ' "', "2031 x", '"}')), schema, max_tokens=60)
    assert (result.satisfied, result.value, "2031 x" in result.reason) == (False, None, True)


def test_an_unknown_format_is_a_note():
    assert JsonSchema({"format": "colour"}).check(Candidate('"x"')) is Verdict.MET


def test_prices_in_cents():
    schema = JsonSchema({"multipleOf": 0.01})
    assert {schema.check(Candidate(f"{cents / 100}")) for cents in range(1, 1001)} == {Verdict.MET}
    assert schema.check(Candidate("4.355")) is not Verdict.MET
    assert generate(chat(), Says('{"price": 4.35}'), JsonSchema(object_of(price={"multipleOf": 0.01}))).value == {
        "price": 4.35
    }


class Size(enum.Enum):
    SMALL = "small"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    lives: str


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (set[int], [1, 2]),
        (dict[Size, int], {"small": 1}),
        (Annotated[Cat | Dog, pydantic.Field(discriminator="kind")], {"lives": "one", "kind": "dog"}),
        (Cat | Dog | None, {"lives": "one", "kind": "dog"}),
        (pydantic.UUID4, "1b4e28ba-2fa1-41d2-883f-0016d3cca427"),
        (pathlib.Path, "/tmp/a"),
        (bytes, "abc"),
        (pydantic.SecretStr, "abc"),
        (pydantic.IPvAnyAddress, "::1"),
        (tuple[int, str], [1, "a"]),
    ],
    ids=str,
)
def test_ordinary_pydantic_types(kind, value):
    model, text = pydantic.create_model("One", field=(kind, ...)), json.dumps({"field": value})
    result = generate(chat(), Says(text), JsonSchema(model))
    assert (result.value, result.usage.requests) == (model.model_validate_json(text), 1)
    assert result.to_dict()["value"] == {"field": value}


def test_a_pattern_that_looks_ahead():
    schema = JsonSchema({"type": "string", "pattern": r"^(?=.*\d)\w+$"})
    assert generate(chat(), Says({'"abc"': 0.9, '"ab1"': 0.1}), schema).value == "ab1"


class Order(pydantic.BaseModel):
    item: str
    count: int
    note: str

    @pydantic.field_validator("count")
    @classmethod
    def is_even(cls, count):
        if count % 2:
            raise ValueError("pairs only")
        return count


@pytest.mark.parametrize(
    "schema", [Order, object_of(item={}, count={"multipleOf": 2}, note={})], ids=["class", "schema"]
)
def test_a_failing_field_is_rewound_alone_as_soon_as_it_closes(schema):
    def order(item, count):
        return json.dumps({"item": item, "count": count, "note": "a long note " * 9})

    model = Says({order("sock", 3): 0.6, order("sock", 4): 0.1, order("shoe", 2): 0.3})
    result = generate(chat(), model, JsonSchema(schema))
    assert (result.text, result.usage.requests) == (order("sock", 4), 2)
    assert result.usage.generated_tokens <= len(result.tokens) + 3


@dataclasses.dataclass
class Place:
    name: str = dataclasses.field(metadata={"x-quoted": True})


@dataclasses.dataclass
class Trip:
    to: Place
    days: int = 1

    def __post_init__(self):
        if self.days > 5:
            raise ValueError("too long")


def test_a_dataclass():
    replies = {
        json.dumps({"to": {"name": name}, "days": days}): days * share
        for name, share in (("Rome", 9), ("Oslo", 1))
        for days in (9, 2)
    }
    assert generate(chat("Off to OSLO."), Says(replies), JsonSchema(Trip)).value == Trip(Place("Oslo"), 2)


QUOTED = object_of(
    near={"type": ["string", "null"], "x-quoted": True}, food={"enum": ["Thai", "Greek", None], "x-quoted": True}
)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (None, {"near": "the Mill", "food": "Thai"}),
        ("A greek place.", {"near": None, "food": "Greek"}),
        ("", {"near": None, "food": None}),
    ],
)
def test_a_quoted_field_occurs_in_the_source_or_is_null(source, value):
    nears, foods = {"the Mill": 0.9, None: 0.1}, {"Thai": 0.8, "Greek": 0.15, None: 0.05}
    model = Says(
        {json.dumps({"near": near, "food": food}): nears[near] * foods[food] for near in nears for food in foods}
    )
    prompt = [{"role": "system", "content": "THAI food near The  Mill."}, *chat("Extract it.")]
    assert generate(prompt, model, JsonSchema(QUOTED, source=source)).value == value


def test_a_null_that_the_model_did_not_offer_is_listed_and_has_no_confidence():
    model = Says({'{"near": "Paris"}': 1, ('{"near":', " null", "}"): 1e-300})
    model._next['{"near":'].pop(" null")
    result = generate(chat(), model, JsonSchema(object_of(near=QUOTED["properties"]["near"])))
    assert (result.value, result.forced, result.confidence) == ({"near": None}, [(9, 13)], {"/near": 0.0})


def test_the_source_from_flags_and_from_a_column(cli, tmp_path):
    (schema := tmp_path / "schema.json").write_text(json.dumps({"enum": ["Thai", "Greek"], "x-quoted": True}))
    (source := tmp_path / "source.txt").write_text("greek")
    (rows := tmp_path / "rows.csv").write_text("prompt,text\nP,greek\nP,thai\n")
    with FakeServer(lambda text: {' "Thai"': -0.1, ' "Greek"': -3.0}) as server:
        flags = ["--url", server.url, "--json-schema", schema]
        assert cli("generate", "P", *flags, "--source", source, "--json").json["value"] == "Greek"
        assert cli("batch", rows, "--out", tmp_path / "out.jsonl", *flags, "--source-column", "text").status == 0
    assert [json.loads(line)["value"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == [
        "Greek",
        "Thai",
    ]


def test_confidence_is_the_product_of_a_values_tokens():
    model = Says(
        {
            '{"a/b": [12, true]}': 0.54,
            '{"a/b": [12, false]}': 0.06,
            '{"a/b": [13, true]}': 0.2,
            '{"a/b": [2, true]}': 0.2,
        }
    )
    result = generate(chat(), model, JsonSchema({}))
    assert result.confidence == pytest.approx({"/a~1b/0": 0.8 * 0.75, "/a~1b/1": 0.9})


@each_method
def test_when_tokens_run_out_an_object_is_never_padded(method):
    text = json.dumps({"name": "Giraffe", "near": "the old mill by the river", "eatType": "pub"})
    schema = JsonSchema(object_of(name={}, near={}, eatType={}))
    result = generate(chat(), Says(text), schema, method=method, max_tokens=12)
    assert (result.satisfied, result.value, result.finish_reason) == (False, None, "length")
    assert text.startswith(result.text)
    assert "--max-tokens" in result.reason


def test_a_model_that_offers_no_json_gets_it_listed_as_ours():
    result = generate(
        "red", Table(), JsonSchema(object_of(age={"type": "integer", "minimum": 18}, ok={"type": "boolean"}))
    )
    assert (result.value, result.forced) == ({"age": 18, "ok": False}, [(0, len(result.text))])


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (object_of(name={"maxLength": "20"}), "/properties/name/maxLength"),
        ({"type": "thing"}, "/type"),
        ({"pattern": "(a"}, "/pattern"),
        ({"$ref": "other.json"}, "other.json"),
        ({"$ref": "#/$defs/gone"}, "gone"),
        ([1], "broken"),
        ({"const": math.nan}, "broken"),
        (type("Plain", (), {}), "Plain has no JSON schema"),
    ],
)
def test_a_broken_schema_names_the_place(schema, words):
    with pytest.raises(InputError) as raised:
        JsonSchema(schema)
    assert words in str(raised.value)


@pytest.mark.parametrize("name", ["#/$defs/d{}", "#d{}"])
def test_a_schema_that_doubles_at_each_level_is_refused(name):
    levels = {f"d{at}": {"$anchor": f"d{at}", "allOf": [{"$ref": name.format(at + 1)}] * 2} for at in range(26)}
    with pytest.raises(InputError, match="too long to check"):
        JsonSchema({"$ref": "#/$defs/d0", "$defs": levels | {"d26": {"$anchor": "d26"}}})


def test_a_schema_that_doubles_at_each_depth_or_backtracks_is_stopped():
    with pytest.raises(ScorerError, match="too long to check"):
        generate(chat(), Says("[" * 60), JsonSchema({"items": {"allOf": [{"$ref": "#"}] * 2}}))
    with pytest.raises(ScorerError, match="time limit"):
        generate(chat(), Says(f'"{"a" * 60}!"'), JsonSchema({"pattern": r"^(?=a)(a|aa|aaa)+(a?){9}\1b"}))


@pytest.mark.parametrize(
    ("pattern", "replies", "text"),
    [
        (r"\d+", " 4 apples", " 4"),
        (r"\d+", " 4.", " 4"),
        (r"\d+(\.\d+)?", " 4. Then", " 4"),
        (r"\d+", "\n42\n", "42"),
        (r"\d+", {" 4th": 0.9, " 45": 0.1}, " 45"),
        (r"[a-z]+", {(" don", "'t"): 0.9, (" don", "e"): 0.1}, " done"),
        (r"[^,]+", {"Red, and blue.": 0.9, "Red and blue.": 0.1}, "Red and blue."),
        (r"[a-z ]+\.", {"a b c d e f g h i j k l m n.": 0.9, "a b c.": 0.1}, "a b c."),
    ],
)
def test_a_pattern_ends_where_the_model_leaves_a_full_match(pattern, replies, text):
    result = generate("So", Says(replies), Regex(pattern), temperature=0, max_tokens=8)
    assert (result.text, result.satisfied, result.forced) == (text, True, [])


def test_a_long_text_under_a_pattern_is_still_checked_at_each_token():
    start = "word " * 100
    result = generate(
        chat(), Says({f"{start}Oops and on.": 0.9, f"{start}end.": 0.1}), Regex(r"^[a-z ]+\.$"), temperature=0
    )
    assert (result.text, result.usage.generated_tokens) == (f"{start}end.", len(result.tokens))


def test_a_known_format_is_enforced_under_a_draft_that_is_older_than_it():
    schema = JsonSchema({"$schema": "http://json-schema.org/draft-04/schema#", "type": "string", "format": "uuid"})
    texts = '"123e4567-e89b-12d3-a456-426614174000"', '"not-a-uuid"'
    assert [schema.check(Candidate(text)) for text in texts] == [Verdict.MET, Verdict.DEAD]


def test_a_model_that_ignores_the_form_still_chooses_among_an_enums_values():
    class Model(Says):
        def _top(self, tokens):
            is_opened = b"".join(token.data for token in tokens).endswith(b': "')
            return TopTokens.from_strings({'express"}': 0.0}) if is_opened else super()._top(tokens)

    schema = JsonSchema({"properties": {"speed": {"enum": ["normal", "express"]}}})
    assert generate(chat(), Model(('{"speed":', " very", "}")), schema).value == {"speed": "express"}
