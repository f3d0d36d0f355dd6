"""Tool calls that a model writes as tokens: they are read, weighed, and repaired one argument at a time."""

import json
from dataclasses import replace
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_adapters.tool_prompts import CallFormat
from blackbox_mcts import Ban, Forbid, JsonSchema, Tool, generate
from fakes import Listens, Says, chat, each_method


def weather(city: str, unit: Literal["celsius", "kelvin"] = "celsius", days: int = 1):
    """The weather in a city."""


WEATHER = Tool(weather).definition
OSLO = {"city": "Oslo"}


class WritesCalls:
    async def capabilities_for(self, query):
        return replace(await self.capabilities(query.meter), writes_calls=True)


class Writes(WritesCalls, Says): ...


class WritesWhenTold(WritesCalls, Listens): ...


def hermes(*calls):
    bodies = (call if isinstance(call, str) else json.dumps(call) for call in calls)
    return "\n".join(f'<tool_call>\n{{"name": "weather", "arguments": {body}}}\n</tool_call>' for body in bodies)


def smollm2s(*calls):
    return f"<tool_call>{json.dumps([{'name': 'weather', 'arguments': call} for call in calls])}</tool_call>"


def answer(model, scorer=None, request="The weather in Oslo?", **options):
    return generate(chat(request), model, scorer, **{"tools": [WEATHER], "temperature": 0} | options)


def arguments_of(result):
    return [json.loads(call["function"]["arguments"]) for call in result.tool_calls or ()]


@each_method
@pytest.mark.parametrize("form", [hermes, smollm2s])
def test_calls_are_taken_out_of_the_text_by_every_method(form, method):
    result = answer(Writes("One moment." + form(OSLO, {"city": "Rome"})), method=method)
    assert (result.satisfied, result.text, result.finish_reason) == (True, "One moment.", "tool_calls")
    assert arguments_of(result) == [OSLO, {"city": "Rome"}]
    assert len({call["id"] for call in result.tool_calls}) == 2


@given(st.text("ab <>{[\n", max_size=12), st.text(max_size=12), st.sampled_from([hermes, smollm2s]), st.integers(1, 9))
def test_a_good_call_comes_back_unchanged_from_one_request_however_it_is_cut_into_tokens(words, city, form, size):
    reply = words + form({"city": city + "</tool_call>"})
    model, streamed = Writes(tuple(reply[at : at + size] for at in range(0, len(reply), size))), []
    result = answer(model, on_progress=lambda progress: streamed.append(progress.committed))
    assert (result.text, arguments_of(result), len(model.requests)) == (words, [{"city": city + "</tool_call>"}], 1)
    assert all(map(words.startswith, streamed))


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        ("<tool_call>[]</tool_call> No tool fits.", " No tool fits.", []),
        ("Use <b> or <tool>.", "Use <b> or <tool>.", []),
        ('{"name": "Ann", "age": 3}', '{"name": "Ann", "age": 3}', []),
        ('{"name": "weather", "arguments": {"city": "Oslo"}}', "", [OSLO]),
        (f"<think>Maybe <tool_call>.</think>\n{hermes(OSLO)}", "", [OSLO]),
        (hermes(json.dumps(json.dumps(OSLO))), "", [OSLO]),
        ('<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}]', "", [OSLO]),
    ],
)
def test_what_is_a_call_and_what_is_text(reply, text, calls):
    result = answer(Writes(reply))
    assert (result.satisfied, result.text.strip(), arguments_of(result)) == (True, text.strip(), calls)


def test_only_the_failing_argument_is_rewound():
    first, wrong, right = {"city": "Rome"}, OSLO | {"unit": "metric"}, OSLO | {"unit": "kelvin", "days": 2}
    model = Writes({hermes(first, wrong): 0.7, hermes(first, right): 0.3})
    result = answer(model)
    assert (arguments_of(result), [struck.text for struck in result.overruled]) == ([first, right], ['"metric"'])
    _, again = model.requests
    assert (again.prompt, again.text.endswith('"Oslo", "unit": "kelvin')) == (chat("The weather in Oslo?"), True)
    assert result.confidence["/1/arguments/unit"] == pytest.approx(0.3)


def test_a_value_gets_its_legal_form_for_no_request_and_broken_json_is_rewound():
    model = Writes(hermes(OSLO | {"unit": "Kelvin", "days": "2"}))
    assert (arguments_of(answer(model)), len(model.requests)) == ([OSLO | {"unit": "kelvin", "days": 2}], 1)
    assert arguments_of(answer(Writes({hermes('{"city": Oslo}'): 0.99, hermes(OSLO): 0.01}))) == [OSLO]


def test_a_function_gets_a_number_where_pydantic_would_also_take_a_string():
    model = Writes(hermes({"city": "007", "days": "2"}))
    assert (arguments_of(answer(model, tools=[weather])), len(model.requests)) == ([{"city": "007", "days": 2}], 1)


def test_a_demanded_call_that_is_cut_is_not_asked_for_again():
    model = Writes(hermes({"city": "Oslo " * 50}))
    result = answer(model, tool_choice="required", max_tokens=20)
    assert (result.satisfied, result.tool_calls, len(model.requests)) == (False, None, 1)
    assert "raise max_tokens" in result.reason


@pytest.mark.parametrize("wrong", [{"days": 2}, OSLO | {"unit": "metric"}])
def test_what_the_model_is_sure_of_is_never_swapped_and_it_is_told(wrong):
    unlikely = {"days": 2, "city": "Rome"} if "city" not in wrong else OSLO | {"unit": "kelvin"}
    before = {hermes(wrong): 0.99, hermes(unlikely): 0.01}
    assert arguments_of(answer(WritesWhenTold(before, "Correct the call", hermes(OSLO)))) == [OSLO]
    stuck = answer(model := Writes(before))
    assert (stuck.satisfied, stuck.tool_calls, stuck.finish_reason, len(model.requests)) == (False, None, "dead_end", 2)


def test_a_cut_call_and_a_guarded_one_are_not_handed_on():
    cut = answer(Writes(hermes(OSLO)), max_tokens=12)
    assert (cut.satisfied, cut.tool_calls, cut.text, "max_tokens" in cut.reason) == (False, None, "", True)
    guarded = answer(Writes(hermes(OSLO)), Ban(["Oslo"]))
    assert (guarded.satisfied, guarded.tool_calls) == (False, None)


@pytest.mark.parametrize("rule", [Ban(["tool"]), Forbid("<"), JsonSchema({"type": "integer"})])
def test_rules_on_the_text_do_not_read_a_calls_marks(rule):
    model = Writes(hermes(OSLO))
    assert (arguments_of(answer(model, rule)), len(model.requests), model.requests[0].hints.schema) == ([OSLO], 1, None)


def test_the_choice_to_call_and_each_argument_have_a_confidence():
    model = Writes({hermes(OSLO): 0.48, hermes({"city": "Rome"}): 0.32, "No.": 0.2})
    assert answer(model).confidence == pytest.approx({"/0/name": 0.8, "/0/arguments/city": 0.6})
    assert answer(model, min_confidence=0.5).satisfied
    unsure = answer(model, min_confidence=0.7)
    assert (unsure.tool_calls, unsure.reason.startswith("/0/arguments/city has a confidence of 0.6")) == (None, True)
    assert answer(Writes("No."), min_confidence=0.9).satisfied


def test_one_call_at_most_where_the_caller_says_so():
    result = answer(Writes(hermes(OSLO, {"city": "Rome"})), request_fields={"parallel_tool_calls": False})
    assert arguments_of(result) == [OSLO]


def test_an_optional_guess_is_left_out_only_under_the_setting():
    model = Writes(hermes(OSLO | {"days": 5, "unit": "kelvin"}))
    assert arguments_of(answer(model)) == [OSLO | {"days": 5, "unit": "kelvin"}]
    result = answer(model, request="Oslo, in kelvin?", grounded_arguments=True)
    assert (arguments_of(result), result.usage.requests) == ([OSLO | {"unit": "kelvin"}], 1)
    assert (result.overruled[0].text, "/0/arguments/days" in result.confidence) == ('{"days": 5}', False)


@pytest.mark.parametrize("said", ["", "Let me see."])
def test_for_a_required_guess_the_model_is_told_and_may_answer_in_words(said):
    model = WritesWhenTold(said + hermes({"city": "Rome"}), "does not give city", "Which city, 42?")
    result = answer(model, Ban(["42"]), request="The weather?", grounded_arguments=True)
    assert (result.satisfied, result.tool_calls) == (True, None)
    assert result.text == "".join(result.tokens) == f"{said}\n\nWhich city, [redacted]?".lstrip()
    assert [result.text[start:end] for start, end in result.forced] == ["[redacted]"]
    insisting = answer(Writes(hermes({"city": "Rome"})), request="The weather?", grounded_arguments=True)
    assert (insisting.tool_calls, insisting.reason) == (None, "tools: weather: the conversation does not give city")


@pytest.mark.parametrize(
    ("said", "value", "is_given"),
    [
        ("at 5% a year", 0.05, True),
        ("1.5 million or two", [1_500_000, 2], True),
        ("in Seattle", "Seattle, WA", True),
        ("on 3 May 2031 at 7 pm", "2031-05-03T19:00", True),
        ("Today is 2031-05-03. Book it tomorrow.", "2031-05-04", True),
        ("pounds to Japanese yen", ["GBP", "JPY"], True),
        ("on 3 May", "2022-05-03", False),
        ("order A-1002", "A-1003", False),
        ("write to John", "john@example.com", False),
        ("calculate the weather", "CA", False),
        ("the weather", "", False),
        ("room 12", {"room": 12, "floor": 3}, False),
    ],
)
def test_what_comes_from_the_conversation(said, value, is_given):
    tool = {"name": "weather", "parameters": {"type": "object", "properties": {"x": {}}, "required": ["x"]}}
    result = answer(Writes(hermes({"x": value})), request=said, tools=[tool], grounded_arguments=True)
    assert arguments_of(result) == ([{"x": value}] if is_given else [])


def test_an_optional_value_that_was_partly_asked_for_is_not_dropped_and_one_can_be_exempt():
    parameters = {"type": "object", "properties": {"before": {}, "note": {"x-quoted": False}}}
    options = {"tools": [{"name": "weather", "parameters": parameters}], "grounded_arguments": True}
    assert not answer(Writes(hermes({"before": "2022-05-03"})), request="before 3 May", **options).satisfied
    assert arguments_of(answer(Writes(hermes({"note": "Lovely"})), **options)) == [{"note": "Lovely"}]
    assert arguments_of(answer(Writes(hermes({"unlisted": ["Oslo", "Rome"]})), **options)) == [{}]


def test_a_templates_format_is_told_from_its_prompt():
    qwen = (
        'return a json object:\n<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>'
    )
    others = "<tool_call>\n<function=example>", '{"name": function name, "parameters": dictionary}'
    assert [CallFormat.of(prompt) for prompt in (qwen, *others)] == [CallFormat.HERMES, None, None]


@pytest.mark.parametrize("place", ["server", "local"])
def test_a_real_model_calls_a_tool_and_then_uses_its_result(place, chat_url, smollm2):
    earlier = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}
    example = [  # So small a model was not trained for tools.
        *chat("What is the weather in Rome?"),
        {"role": "assistant", "content": None, "tool_calls": [earlier]},
        {"role": "tool", "tool_call_id": "1", "content": "Sun."},
        {"role": "assistant", "content": "It is sunny in Rome."},
    ]
    question = chat("What is the weather in Oslo?")
    with RemoteProvider(chat_url) as remote:
        model, options = remote if place == "server" else smollm2, {"tools": [weather], "temperature": 0}
        asked = generate([*example, *question], model, tool_choice="weather", max_tokens=60, **options)
        assert arguments_of(asked)[0]["city"] == "Oslo"
        assert 0 < asked.confidence["/0/arguments/city"] <= 1
        made = {"role": "assistant", "content": None, "tool_calls": asked.tool_calls}
        told = {"role": "tool", "tool_call_id": asked.tool_calls[0]["id"], "content": "Hail, 17 degrees."}
        last = generate([*question, made, told], model, max_tokens=30, **options)
    assert (last.tool_calls, "hail" in last.text.lower() or "17" in last.text) == (None, True)
