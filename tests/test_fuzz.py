"""Whatever comes in, the outcome is a result or one of our own errors. Whole replies are fuzzed in `test_wire.py`."""

import contextlib
import json
import urllib.error
import urllib.request

import pytest
from aiohttp import web
from hypothesis import example, given, settings
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_mcts import Ban, Budget, Candidate, InputError, JsonSchema, ProviderError, Verdict, generate, parse_rules
from blackbox_mcts.batch.table import read_rows
from blackbox_mcts.text import partial_json
from fake_server import FakeServer
from fakes import Says, chat
from mutations import mutated
from processes import serving
from test_streams import EVENTS, ROUTES

TOP = [{"token": " it", "id": 1, "logprob": -0.5, "bytes": [32, 105, 116]}, {"token": "é", "id": 2, "logprob": -2.0}]
ENTRIES = [TOP[0] | {"top_logprobs": TOP}]
CALL = {"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
STREAMS = EVENTS | {
    "llamacpp": [
        {"content": " it", "tokens": [1], "stop": False, "tokens_predicted": 1, "completion_probabilities": ENTRIES},
        {"content": "", "stop": True, "stop_type": "eos", "tokens_predicted": 2, "tokens_evaluated": 5},
    ],
    "ollama": [
        {"response": " it", "done": False, "logprobs": ENTRIES},
        {"response": "", "done": True, "done_reason": "stop", "eval_count": 2, "prompt_eval_count": 5},
    ],
    "openai-chat": [
        {"choices": [{"delta": {"role": "assistant", "reasoning_content": "Hm"}}]},
        {"choices": [{"delta": {"content": " it"}, "logprobs": {"content": ENTRIES}}]},
        {"choices": [{"delta": {"tool_calls": [CALL]}, "finish_reason": "tool_calls"}]},
        {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 3}},
    ],
}


@pytest.fixture(scope="module")
def server():
    with FakeServer() as server:
        yield server


def text_from(server, name, events, share=1.0):
    is_sse = name != "ollama"
    body = "".join(f"data: {each}\n\n" if is_sse else f"{each}\n" for each in map(json.dumps, events)).encode()
    kind = "text/event-stream" if is_sse else "application/x-ndjson"
    routes = (*ROUTES, "/completion", "/api/generate", "/v1/chat/completions")
    server.routes = dict.fromkeys(
        routes, lambda _: web.Response(body=body[: int(share * len(body))], content_type=kind)
    )
    if name == "llamacpp":
        server.routes["/tokenize"] = {"tokens": [{"id": 5, "piece": "P"}]}
        server.routes["/props"] = {"total_slots": 1, "default_generation_settings": {"n_ctx": 99}}
    with RemoteProvider(server.url, api=name.split()[0], model="m") as model:
        return generate("P", model, Ban(["zebra"]), max_tokens=9, seed=0, budget=Budget(max_requests=8)).text


@pytest.mark.parametrize("name", STREAMS)
def test_the_streams_are_good_before_they_are_damaged(server, name):
    assert text_from(server, name, STREAMS[name]).strip().startswith("it")


@settings(max_examples=150)
@given(st.sampled_from(sorted(STREAMS)), st.data())
def test_a_stream_that_is_cut_at_any_byte_or_damaged(server, name, data):
    events, share = STREAMS[name], 1.0
    if data.draw(st.booleans()):
        share = data.draw(st.integers(0, 1000)) / 1000
    else:
        events = data.draw(mutated([events]).filter(lambda each: isinstance(each, list)))
    try:
        text_from(server, name, events, share).encode()
    except ProviderError as error:
        assert "RemoteProvider raised" not in str(error)  # How the search wraps an exception that nobody expected.


PIECES = [
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    '"',
    '"a"',
    "\\",
    "\\u",
    "d83d",
    "1",
    "-",
    ".",
    "e",
    "e999",
    "true",
    "nul",
    " ",
    "\n",
    "é",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_partial_json_is_read_alike_piece_by_piece_and_whole(pieces):
    text, reading, schema = "", partial_json.Reading(), JsonSchema({})
    for piece in pieces:
        reading = partial_json.read(text := text + piece, reading, finished=False)
        schema.check(Candidate(text))
    stepwise, whole = (partial_json.read(text, each, finished=True) for each in (reading, partial_json.Reading()))
    values = [each.whole.data if each.whole and not each.error else ... for each in (stepwise, whole)]
    assert values[0] == values[1]
    if schema.check(Candidate(text, finished=True)) is Verdict.MET:
        assert json.loads(text) == values[0]


SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^x", "maxLength": 5}}, "required": ["a"]}
RULES = [
    [{"rule": "count", "unit": "words", "at_most": 5}, {"rule": "forbid", "pattern": ","}],
    {"rules": [{"rule": "nth", "unit": "sentence", "n": 1, "rules": [{"rule": "starts_with", "text": "Oh"}]}]},
    [{"rule": "json_schema", "schema": SCHEMA}],
    [{"rule": "choice", "labels": ["a", "b"]}, {"rule": "ban", "words": ["c*"]}],
    [
        {"rule": "keywords", "words": "a,b"},
        {"rule": "letter_case", "case": "lower"},
        {"rule": "ends_with", "text": "."},
    ],
]


@settings(max_examples=200)
@given(mutated(RULES), st.sampled_from([None, None, None, -1, 9]), st.none())
@example(RULES[1], None, "Oh, a b.")
@example(RULES[4], None, "oh, a b.")
def test_a_damaged_rules_file_is_refused_or_enforced(data, cut, expected):
    try:
        rules = parse_rules(json.dumps(data)[:cut])
        result = generate(chat(), Says("Oh, a b."), rules, max_tokens=8, seed=0)
    except InputError:
        assert expected is None
    else:
        assert result.satisfied == (rules.check(Candidate(result.text, chat=True)) is Verdict.MET)
        assert expected is None or (result.satisfied, result.text) == (True, expected)


@settings(max_examples=200)
@given(st.sampled_from([".csv", ".tsv", ".txt", ".jsonl"]), st.lists(st.sampled_from([*'\t,;"\n\r\0 a{}', "text"])))
def test_any_file_gives_rows_or_a_refusal(tmp_path_factory, kind, pieces):
    (file := tmp_path_factory.getbasetemp() / f"fuzzed{kind}").write_text("".join(pieces))
    with contextlib.suppress(InputError):
        assert all(row["text"].strip() for row in read_rows(file, ["text"]))


MESSAGES = [
    {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "a", "content": "1"},
    {"role": "user", "content": "red"},
]
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
CALLS = {
    "completions": [
        {"prompt": ["red"], "n": 2, "stop": ["x"], "logprobs": 2, "seed": 1, "temperature": 0.5, "top_p": 0.9},
        {"prompt": "red", "stream": True, "stream_options": {"include_usage": True}, "keywords": ["a"], "regex": ".*"},
        {"prompt": "red", "rules": RULES[0], "choices": ["a"], "source": "a", "method": "vote", "answer": "(a)"},
    ],
    "chat/completions": [
        {"messages": MESSAGES, "tools": TOOLS, "tool_choice": "auto", "logprobs": True, "top_logprobs": 2},
        {"messages": chat(), "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
    ],
    "responses": [
        {
            "input": [{"role": "user", "content": [{"type": "input_text", "text": "red"}]}],
            "instructions": "Be brief.",
            "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}},
        },
        {
            "input": [
                {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "a", "output": "1"},
            ],
            "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
            "tool_choice": {"type": "function", "name": "f"},
            "reasoning": {"effort": "low"},
            "stream": True,
        },
    ],
}


@pytest.fixture(scope="module")
def url():
    reply = {"choices": [{"message": {"content": '{"a": "x"}'}, "finish_reason": "stop"}]}
    with (
        FakeServer(routes={"/v1/chat/completions": reply}) as model,
        serving("--url", model.url, "--api=openai", "--max-tokens=8") as url,
    ):
        yield url


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(sorted(CALLS)), st.data())
def test_a_damaged_request_is_served_or_refused_as_the_callers_fault(url, route, data):
    body = json.dumps(data.draw(mutated(CALLS[route]))).encode()
    try:
        with urllib.request.urlopen(f"{url}/{route}", body, timeout=30) as reply:
            assert b"server_error" not in reply.read()
    except urllib.error.HTTPError as error:
        assert (error.code, json.load(error)["error"]["type"]) == (400, "invalid_request_error")
