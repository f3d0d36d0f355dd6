"""A value that is not allowed is never traded for one that the model did not mean."""

import json

import pydantic
import pytest

from blackbox_adapters import RemoteProvider
from blackbox_mcts import Choice, JsonSchema, Regex, Vote, generate, when_finished
from fake_chat import FakeChat
from fakes import Listens, Says, chat, each_endpoint, each_method

ORDERS = ["A-1001", "A-1002", "A-1007"]
CANCEL = chat("Cancel my order A-1003.")
WRONG_ORDER = {'{"order": "A-1003"}': 0.9, '{"order": "A-1002"}': 0.1}


def one_field(**kind):
    return JsonSchema({"type": "object", "properties": {"order": kind}, "required": ["order"]})


class Cancellation(pydantic.BaseModel):
    order: str

    @pydantic.field_validator("order")
    @classmethod
    def exists(cls, order):
        if order not in ORDERS:
            raise ValueError("there is no such order")
        return order


class Invoice(pydantic.BaseModel):
    net: int
    tax: int
    total: int

    @pydantic.model_validator(mode="after")
    def adds_up(self):
        if self.net + self.tax != self.total:
            raise ValueError("net and tax do not add up to the total")
        return self


@each_endpoint
@pytest.mark.parametrize(
    "schema", [one_field(enum=ORDERS), one_field(pattern="^A-100[127]$"), JsonSchema(Cancellation)]
)
def test_an_unknown_order_never_becomes_another_customers(endpoint, schema):
    result = generate(CANCEL, Says(WRONG_ORDER, **endpoint), schema)
    assert (result.satisfied, result.value, result.text) == (False, None, '{"order": "A-1003"}')
    assert (result.usage.requests, "/order" in result.reason) == (1, True)


@each_method
@pytest.mark.parametrize(
    ("rule", "form"),
    [(one_field(enum=ORDERS), '{{"order": "{}"}}'), (Choice(ORDERS), "{}"), (Regex("A-100[127]"), "{}")],
)
def test_nor_under_another_method_or_format(method, rule, form):
    model = Says({form.format("A-1003"): 0.9996, form.format("A-1002"): 0.0004})
    result = generate(CANCEL, model, rule, method=method, seed=0)
    assert (result.satisfied, result.value, "A-1003" in result.reason) == (False, None, True)


def test_a_servers_grammar_is_not_given_the_chance():
    with FakeChat(WRONG_ORDER, "vllm") as server, RemoteProvider(f"{server.url}/v1/chat/completions") as model:
        assert not generate(CANCEL, model, one_field(enum=ORDERS)).satisfied
    sent = server.bodies[0]["response_format"]["json_schema"]["schema"]["properties"]["order"]
    assert (sent["type"], "enum" in sent, "A-1007" in sent["description"]) == ("string", False, True)


def test_a_validator_has_its_own_message_as_the_reason_and_ends_quickly():
    assert "there is no such order" in generate(CANCEL, Says(WRONG_ORDER), JsonSchema(Cancellation)).reason
    said = '{"net": 100, "tax": 20, "total": 130}'
    result = generate(chat(), Says({said: 0.999, said.replace("130", "120"): 0.001}), JsonSchema(Invoice))
    assert (result.text, result.satisfied, "do not add up" in result.reason) == (said, False, True)
    assert result.usage.requests <= 3


@each_endpoint
@pytest.mark.parametrize(
    ("kind", "said", "value"),
    [
        ({"enum": ORDERS}, "a 1002", "A-1002"),
        ({"enum": ["coffee shop", "pub"]}, "Coffee_Shop", "coffee shop"),
        ({"enum": ["yes", "no"]}, False, "no"),
        ({"type": "integer"}, "12", 12),
        ({"type": "string"}, 12, "12"),
        ({"enum": [*ORDERS, None]}, "A-1003", None),
    ],
)
def test_the_same_value_in_a_legal_form_or_null_costs_no_request(endpoint, kind, said, value):
    result = generate(CANCEL, Says(json.dumps({"order": said}), **endpoint), one_field(**kind))
    assert (result.value, result.satisfied, result.usage.requests) == ({"order": value}, True, 1)
    assert [result.text[start:end] for start, end in result.forced] == [json.dumps(value)]
    assert result.confidence in (None, {"/order": 0.0 if value is None else 1.0})


@pytest.mark.parametrize(
    ("kind", "said"),
    [({"enum": ["15", "2"]}, "1.5"), ({"enum": ["A+", "B"]}, "A-"), ({"multipleOf": 2}, 3), ({"enum": [5, 6]}, -5)],
)
def test_another_value_is_no_other_form(kind, said):
    assert not generate(chat(), Says(json.dumps({"order": said})), one_field(**kind)).satisfied


@pytest.mark.parametrize(("share", "value"), [(0.2, {"order": "tea"}), (0.001, None)])
def test_another_value_needs_real_probability(share, value):
    model = Says({'{"order": "gin"}': 1 - share, '{"order": "tea"}': share})
    assert generate(chat(), model, one_field(enum=["tea", "milk"]), seed=0).value == value


@each_endpoint
def test_otherwise_the_model_is_told_why(endpoint):
    model = Listens('{"order": "gin"}', "is not one of", '{"order": "tea"}', **endpoint)
    result = generate(chat(), model, one_field(enum=["tea", "milk"]))
    assert (result.value, result.usage.requests) == ({"order": "tea"}, 2)
    assert [(struck.repair, struck.text) for struck in result.overruled] == [("ask", '"gin"')]


@each_method
@pytest.mark.parametrize("rule", [JsonSchema({"type": "integer"}), Regex(r"\d+")])
def test_a_value_read_from_a_cut_text_is_not_satisfied(method, rule):
    result = generate(chat(), Says("12345"), rule, method=method, max_tokens=3)
    assert (result.satisfied, result.value, "max_tokens" in result.reason) == (False, None, True)


def test_nor_is_a_vote_and_a_value_that_just_fits_is():
    assert not generate(chat(), Says("It is 12345"), method=Vote(samples=3), max_tokens=5).satisfied
    assert generate(chat(), Says(("[", "1", "]")), JsonSchema({}), max_tokens=3).value == [1]


def test_a_stop_string_does_not_end_a_value():
    assert generate(chat(), Says('{"a": 1,\n\n"b": 2}'), JsonSchema({}), stop="\n\n").value == {"a": 1, "b": 2}


def test_a_schema_that_waits_for_the_end_keeps_its_value():
    assert generate(chat(), Says('```json\n{"a": 1}\n```'), when_finished(JsonSchema({}))).value == {"a": 1}


@pytest.mark.parametrize(
    ("replies", "rule", "method"),
    [
        ({'{"order": "a"}': 0.7, '{"order": "b"}': 0.3}, one_field(), None),
        ({("yes",): 0.7, ("no",): 0.3}, Choice(["yes", "no"]), None),
        ({"It is 1.": 0.7, "It is 2.": 0.3}, None, Vote(samples=60, stop_early=False, temperature=1, top_p=1)),
    ],
)
def test_min_confidence_gates_values_labels_and_votes(replies, rule, method):
    low, high = (generate(chat(), Says(replies), rule, method=method, min_confidence=x, seed=0) for x in (0.5, 0.9))
    assert (low.satisfied, high.satisfied, "below min_confidence" in high.reason) == (True, False, True)
    assert high.value == low.value


def test_min_confidence_cannot_be_met_without_probabilities():
    result = generate(chat(), Says("[1]", logprobs=False), JsonSchema({}), min_confidence=0.5)
    assert (result.satisfied, "no probabilities" in result.reason) == (False, True)


def test_a_string_that_only_follows_a_struck_list_is_a_fault_of_form_too():
    replies = {('{"n":', " [", "1", "]}"): 0.6, ('{"n":', ' "', "May", '"}'): 0.39, ('{"n":', " ", "3", "}"): 0.01}
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    assert generate(chat(), Says(replies), JsonSchema(schema)).value == {"n": 3}
