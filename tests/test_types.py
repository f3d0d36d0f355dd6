"""The user's types decide what is valid, and a quote is found as a reader would find it."""

import dataclasses
import datetime
import json
from typing import Annotated, Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, NaiveDatetime, create_model

from blackbox_mcts import Candidate, Choice, InputError, JsonSchema, generate
from fakes import Says, chat


class Stop(BaseModel):
    name: str


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    closed: bool


class Named(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    first_name: str = Field(alias="firstName")
    age: int = Field(validation_alias=AliasChoices("age", "years"))


def holding(annotation):
    return create_model("Holder", v=annotation)


LEVEL = Annotated[Literal["low", "high"], BeforeValidator(lambda value: str(value).lower())]
PRICE = Annotated[float, BeforeValidator(lambda value: str(value).lstrip("$").replace(",", ""))]
TAGS = Annotated[list[str], BeforeValidator(lambda value: value.split(", ") if isinstance(value, str) else value)]
ACCEPTED = [
    (LEVEL, "High"),
    (PRICE, "$1,250.50"),
    (TAGS, "red, tall"),
    (TAGS, "red, tall, and a good deal longer than any number or date"),
    (datetime.datetime, "2031-03-14T09:30:00"),
    (NaiveDatetime, "2031-03-14T09:30:00"),
    (datetime.time, "09:30:00"),
    (int, "3"),
    (bool, "yes"),
    (int | None, None),
    (Named, {"first_name": "Ann", "years": 7}),
    (list[Stop], [{"name": "Mill", "zone": 2}]),
    (Stop | Closed, {"closed": True}),
    (tuple[int, str], [1, "a"]),
    (dict[int, list[str]], {"1": ["a", "b"]}),
]


def comes_back_as_pydantic_reads_it(annotation, reply):
    result = generate(chat(), Says(reply), JsonSchema(annotation))
    assert (result.text, result.satisfied, result.usage.requests) == (reply, True, 1)
    assert result.value == pydantic.TypeAdapter(annotation).validate_json(reply)


@pytest.mark.parametrize(("annotation", "value"), ACCEPTED)
def test_what_pydantic_accepts_comes_back_with_its_value(annotation, value):
    comes_back_as_pydantic_reads_it(annotation, json.dumps(value))


@given(st.lists(st.sampled_from(ACCEPTED), min_size=1, max_size=4), st.randoms(), st.sampled_from([None, 2]))
def test_so_does_any_model_of_such_fields_in_any_order(fields, rng, indent):
    model = create_model("Random", **{f"f{at}": annotation for at, (annotation, _) in enumerate(fields)})
    values = [(f"f{at}", value) for at, (_, value) in enumerate(fields)]
    reply = json.dumps(dict(rng.sample(values, len(values))), indent=indent)
    comes_back_as_pydantic_reads_it(model, reply)


@pytest.mark.parametrize(
    ("annotation", "reply", "place"),
    [
        (Stop, '{"name": [', "["),
        (Stop, '{"zone": 1}', "}"),
        (holding(int), '{"v": "2' + "0-" * 30, '"2'),
        (Closed, '{"open": 1, ', '"open'),
        (list[Stop | Closed], '[{"closed": "maybe"}, ', "}"),
        (holding(LEVEL), '{"v": "middle",', '"middle'),
    ],
)
def test_what_it_rejects_is_caught_at_its_place(annotation, reply, place):
    assert JsonSchema(annotation).violation(Candidate(reply, finished=False)).start == reply.index(place)


def test_a_validator_gets_its_context():
    def is_known(value, info):
        assert value in info.context
        return value

    model = holding(Annotated[str, pydantic.AfterValidator(is_known)])
    results = [
        generate(chat("It is A-1."), Says('{"v": "A-1"}'), JsonSchema(model, context=ids)) for ids in (["A-1"], ["B"])
    ]
    assert [result.satisfied for result in results] == [True, False]


def test_progress_has_the_object_so_far():
    seen = []
    generate(
        chat(), Says('{"a": 1, "b": [2, 3]}'), JsonSchema({}), on_progress=lambda progress: seen.append(progress.value)
    )
    assert [value for value in ({"a": 1}, {"a": 1, "b": [2]}) if value not in seen] == []


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    ("value", "source", "is_quoted"),
    [
        ("9-17 daily", "Open 9\N{EN DASH}17 daily.", True),
        ("late fee is small", "The **late fee** is small.", True),
        ("snake_case", "Use `snake_case`.", True),
        ("male", "The patient is female.", False),
        ("fem", "The patient is female.", False),
        ("150", "Take 150mg.", True),
        ("250", "It costs 1,250.", False),
        (150, "Take 150 mg.", True),
        (99, "Take 150 mg.", False),
        (15, "Take 150 mg.", False),
        (1250.5, "It costs $1,250.50.", True),
        (3, "Send three parcels.", True),
        (["Oslo", "Rome"], "From Oslo to Bergen.", False),
    ],
)
def test_a_quote_is_whole_words_and_numbers_of_the_source(value, source, is_quoted, typed):
    plain = {"properties": {"v": {"x-quoted": True}}}
    model = holding(Annotated[type(value), Field(json_schema_extra={"x-quoted": True})])
    rule, text = JsonSchema(model if typed else plain, source=source), json.dumps({"v": value})
    assert (rule.violation(Candidate(text)) is None) == is_quoted
    assert not is_quoted or not any(rule.violation(Candidate(text[:end], finished=False)) for end in range(len(text)))


def test_a_dataclass_keeps_its_mark_inside_another_type():
    @dataclasses.dataclass
    class City:
        name: str = dataclasses.field(metadata={"x-quoted": True})

    rule = JsonSchema(list[City], source="Oslo")
    assert [rule.violation(Candidate(f'[{{"name": "{name}"}}]')) is None for name in ("Oslo", "Rome")] == [True, False]


@pytest.mark.parametrize("schema", [{"type": "boolean"}, {"type": "object"}, {"x-quoted": "true"}])
def test_a_mark_that_cannot_work_is_refused(schema):
    with pytest.raises(InputError, match="x-quoted"):
        JsonSchema({"properties": {"v": {"x-quoted": True} | schema}})


@pytest.mark.parametrize(
    ("reply", "labels", "answer"),
    [
        ("A quick check shows that the answer is C.", "ABCD", "C"),
        ("I'd pick C.", "ABCD", "C"),
        ("I think the answer is C.", "ABCDEFGHIJ", "C"),
        ("It is not B, so the answer is D.", "ABCD", "D"),
        ("B is wrong, and so is A. The answer is C.", "ABCD", "C"),
        ("A is correct.", "ABCD", "A"),
        ("A", "ABCD", "A"),
        ("It isn't about billing but about shipping.", ["billing", "shipping"], "shipping"),
        ("Not safe.", ["safe", "unsafe"], None),
        ("Not safe.\n\nSo the answer is: unsafe", ["safe", "unsafe"], "unsafe"),
        ("Either billing or shipping.", ["billing", "shipping"], None),
    ],
)
def test_a_choice_is_the_label_that_the_reply_gives_as_its_answer(reply, labels, answer):
    result = generate(chat(), Says(reply), Choice(list(labels)))
    assert (result.value, result.satisfied) == (answer, answer is not None)
