"""Where a service departs from OpenAI's API. These are mocks of replies that users reported; see also test_replays."""

import asyncio
import gc
import json
import subprocess
import sys

import pytest
from aiohttp import web

import blackbox_adapters
from blackbox_adapters import PassingError, RemoteProvider
from blackbox_adapters.remote import faults, session
from blackbox_adapters.remote.suite import CAP
from blackbox_mcts import (
    Ban,
    InputError,
    JsonSchema,
    Meter,
    ProviderError,
    Query,
    Sample,
    Sampling,
    Token,
    generate,
    generate_batch,
)
from blackbox_mcts.provider import Hints
from fake_chat import FakeChat
from fake_server import FakeServer, completion, failure
from fakes import chat

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
OSLO = '{"city": "Oslo"}'
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


def chat_route(server, **options):
    return RemoteProvider(f"{server.url}/v1/chat/completions", **options)


def ask(server, scorer=None, **options):
    with chat_route(server) as model:
        return generate(chat(), model, scorer, seed=0, **options)


def sse(*choices):
    events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    return web.Response(text=events, content_type="text/event-stream")


def gateway(*, completions_are_chat):
    """It says `Hello there friend.` from its start to any chat, and goes on with it on a real completions route."""

    def complete(body):
        prompt = body["prompt"]
        if completions_are_chat:
            text, size = "Hello there friend.", len(prompt.split()) + 8
        else:
            text, size = "Hello there friend." if prompt == "Say:" else " again.", len(prompt.split()) + 1
        return completion(text, None, "stop") | {"usage": {"prompt_tokens": size, "completion_tokens": 4}}

    def answer(body):
        text = "Hello there friend." if "banned" not in str(body["messages"]) else "Hello again."
        return {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}

    listing = {"data": [{"id": "m", "owned_by": "openai"}]}
    return FakeServer(routes={"/v1/models": listing, "/v1/completions": complete, "/v1/chat/completions": answer})


@pytest.mark.parametrize("completions_are_chat", [True, False])
def test_a_gateways_completions_route_is_tested_before_a_rewind(completions_are_chat):
    with gateway(completions_are_chat=completions_are_chat) as server, RemoteProvider(server.url) as model:
        assert generate("Say:", model, Ban(["zebra"]), seed=0).usage.requests == 1
        result = generate("Say:", model, Ban(["there"]), seed=0)
    assert (result.text, result.satisfied) == ("Hello again.", True)
    assert ("messages" in server.bodies[-1]) == completions_are_chat


@pytest.mark.parametrize("streams", [True, False])
def test_geminis_filter_with_its_cause(streams):
    filtered = {"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}
    reply = sse({"delta": {"content": "First, take"}}, filtered) if streams else {"choices": [filtered]}
    with FakeChat("", "google", before=lambda _: reply if streams else web.json_response(reply)) as server:
        result = ask(server)
    assert (result.finish_reason, result.satisfied, server.requests) == ("content_filter", False, 1)


def call_part(index, id, name, arguments):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "parts",
    [
        [(0, "a", "weather", OSLO), (0, "b", "weather", '{"city": "Rome"}')],
        [(0, "", "weather", OSLO), (0, "", "weather", '{"city": "Rome"}')],
        [(0, "a", "weather", OSLO), (0, "b", "weather", '{"city":'), (0, None, None, ' "Rome"}')],
        [(0, "a", "weather", '{"city":'), (1, "b", "weather", '{"city": "Rome"}'), (0, "a", "weather", ' "Oslo"}')],
    ],
    ids=["one index", "no ids", "in pieces", "interleaved"],
)
def test_parallel_tool_calls_stay_apart(parts):
    events = [{"delta": {"tool_calls": [call_part(*part)]}} for part in parts]
    with FakeChat("", "google", before=lambda _: sse(*events, {"delta": {}, "finish_reason": "stop"})) as server:
        calls = ask(server, request_fields={"tools": TOOLS}).tool_calls
    assert [json.loads(call["function"]["arguments"])["city"] for call in calls] == ["Oslo", "Rome"]
    assert calls[0]["id"] != calls[1]["id"]


@pytest.mark.parametrize(("service", "refusals"), [("anthropic", 0), ("a gateway", 1)])
def test_claude_gets_one_sampler_and_no_room_for_thoughts(service, refusals):
    def before(body):
        if "temperature" in body and "top_p" in body:
            return failure(400, "`temperature` and `top_p` cannot both be specified for this model. Please use one.")
        return None

    with FakeChat("Yes.", service, before=before) as server, chat_route(server) as model:
        for temperature in (0.3, 0, 1):
            assert generate(chat(), model, temperature=temperature, top_p=0.8, max_tokens=50, seed=0).text == "Yes."
    sent = [(body.get("temperature"), body.get("top_p"), body["max_tokens"]) for body in server.bodies[refusals:]]
    assert sent == [(0.3, None, 50), (0, None, 50), (None, 0.8, 50)]


def test_mistral_gets_no_top_p_at_temperature_0():
    def before(body):
        if body["temperature"] == 0 and body.get("top_p", 1) != 1:
            return failure(400, "top_p must be 1 when using greedy sampling.", code="3054")
        return None

    with FakeChat(OSLO, "mistral", before=before) as server:
        assert (ask(server, JsonSchema(CITY)).value, server.requests) == ({"city": "Oslo"}, 1)


def test_offered_tools_are_left_out_with_one_notice_where_vllm_has_no_parser(caplog):
    def before(body):
        said = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
        return failure(400, said) if "tools" in body else None

    with FakeChat("Cold.", "vllm", before=before) as server, chat_route(server) as model:
        for _ in range(2):
            assert generate(chat(), model, request_fields={"tools": TOOLS}, seed=0).text == "Cold."
        with pytest.raises(ProviderError, match="start the server with a parser"):
            generate(chat(), model, request_fields={"tools": TOOLS, "tool_choice": "required"}, seed=0)
    assert caplog.text.count("takes no tools") == 1


def test_a_length_that_only_the_server_can_see_is_too_long_is_left_to_it():
    def answer(body):
        if 100 + body.get("max_tokens", 0) > 512:
            return failure(400, "Requested token count exceeds the model's maximum context length of 512 tokens.")
        return {"choices": [{"message": {"content": "And so on"}, "finish_reason": "length"}]}

    listing = {"data": [{"id": "m", "owned_by": "sglang", "max_model_len": 512}]}
    with FakeServer(routes={"/v1/models": listing, "/v1/chat/completions": answer}) as server:
        results = [ask(server, max_tokens=length) for length in (400, 450, 600)]
    assert {(result.text, result.finish_reason) for result in results} == {("And so on", "length")}
    assert [body.get("max_tokens") for body in server.bodies] == [400, 450, None, None]


@pytest.mark.parametrize(("delay", "seconds"), [("39s", 39), ("0.5s", 0.5), ("soon", None)])
def test_geminis_wait_is_read_from_its_error(delay, seconds):
    details = [{"@type": "type.googleapis.com/google.rpc.QuotaFailure"}, {"retryDelay": delay}]
    body = [{"error": {"code": 429, "message": "You exceeded your quota.", "details": details}}]
    assert faults.classify(429, {}, body, "here", str).retry_after == seconds


def test_a_refused_field_is_known_in_any_case():
    def before(body):
        return failure(400, "Logprobs is not enabled for this model") if "logprobs" in body else None

    with FakeChat("Yes.", "google", before=before) as server:
        assert (ask(server).text, server.requests) == ("Yes.", 2)


def form_of(body):
    """How a request carries its schema: the field, and whether the prompt has it too."""
    format = body.get("response_format", {})
    field = "strict" if format.get("json_schema", {}).get("strict") else format.get("type")
    return field, "JSON Schema" in str(body["messages"])


def knows_the_key_if_told(body):
    return OSLO if "city" in str(body["messages"]) + str(body.get("response_format")) else "It is Oslo."


async def first_request(service, schema):
    with FakeChat(OSLO, service) as server:
        async with chat_route(server) as model:
            await model.sample(Query(chat(), hints=Hints(schema=json.dumps(schema))), Sampling(1, length=20, seed=0))
    return server.bodies[0]


OPTIONAL = CITY | {"required": []}
LIST = {"type": "array", "items": CITY}


@pytest.mark.parametrize(
    ("service", "schema", "form"),
    [
        ("openai", CITY, ("strict", False)),
        ("openai", OPTIONAL, ("json_schema", False)),
        ("openai", CITY | {"allOf": [{"minProperties": 1}]}, ("json_schema", False)),
        ("openai", CITY | {"additionalProperties": True}, ("json_schema", False)),
        ("openai", CITY | {"properties": {"city": {"type": "object"}}}, ("json_schema", False)),
        ("anthropic", CITY, ("strict", False)),
        ("anthropic", OPTIONAL, (None, True)),
        ("deepseek", CITY, ("json_object", True)),
        ("deepseek", LIST, (None, True)),
        ("vllm", CITY, ("json_schema", False)),
    ],
)
async def test_a_schema_goes_in_the_best_form_that_the_service_has(service, schema, form):
    assert form_of(await first_request(service, schema)) == form


async def test_strict_mode_closes_every_object_and_nothing_else():
    stops = {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/City"}, {"type": "null"}]}}
    fixed = {"const": {"type": "object"}}
    schema = {"type": "object", "properties": {"not": stops, "if": fixed}, "required": ["not", "if"]}
    sent = (await first_request("openai", schema | {"$defs": {"City": CITY}}))["response_format"]["json_schema"]
    closed = {"additionalProperties": False}
    assert (sent["strict"], sent["schema"]) == (True, schema | closed | {"$defs": {"City": CITY | closed}})


@pytest.mark.parametrize("service", ["openai", "anthropic", "deepseek", "mistral", "groq"])
def test_a_first_reply_that_fits_its_schema_comes_back_for_one_request(service):
    with FakeChat(knows_the_key_if_told, service) as server:
        assert (ask(server, JsonSchema(CITY)).text, server.requests) == (OSLO, 1)


@pytest.mark.parametrize(("taken", "form"), [("json_object", ("json_object", True)), (None, (None, True))])
def test_a_form_that_is_refused_gives_way_to_the_next_and_is_not_tried_again(taken, form):
    def before(body):
        is_taken = body.get("response_format", {}).get("type") in (taken, None)
        return None if is_taken else failure(400, "This response_format type is unavailable now")

    with FakeChat(knows_the_key_if_told, "a gateway", before=before) as server, chat_route(server) as model:
        first, second = (generate(chat(), model, JsonSchema(CITY), seed=0) for _ in range(2))
    assert (first.text, second.text, second.usage.requests, form_of(server.bodies[-1])) == (OSLO, OSLO, 1, form)


def test_a_schema_that_is_accepted_and_ignored_is_then_put_in_words():
    with FakeChat(lambda body: OSLO if form_of(body)[1] else "It is Oslo.", "openai") as server:
        assert ask(server, JsonSchema(CITY)).text == OSLO
    assert list(map(form_of, server.bodies)) == [("strict", False), ("strict", True)]


async def test_a_rewind_keeps_the_words_that_its_reply_began_with():
    how = Sampling(1, length=20, seed=0)
    with FakeChat(OSLO, "deepseek") as server:
        async with chat_route(server) as model:
            meter = Meter()
            await model.sample(Query(chat(), hints=Hints(schema=json.dumps(CITY)), meter=meter), how)
            await model.sample(Query(chat(), tokens=[Token(b'{"')], meter=meter), how)
            await model.sample(Query(chat()), how)
    assert list(map(form_of, server.bodies)) == [("json_object", True), (None, True), (None, False)]


@pytest.mark.parametrize("in_a_stream", [True, False])
def test_a_sample_that_fails_groqs_check_is_not_a_refusal_of_the_schema(in_a_stream):
    error = {"message": "Failed to generate JSON.", "code": "json_validate_failed", "failed_generation": '{"town": 1}'}
    event = f"data: {json.dumps({'error': error | {'status_code': 400}})}\n\n"
    streamed = web.Response(text=event, content_type="text/event-stream")
    failures = iter([streamed if in_a_stream else failure(400, **error)])
    with FakeChat(OSLO, "groq", before=lambda _: next(failures, None)) as server:
        assert ask(server, JsonSchema(CITY)).text == OSLO
    assert [form_of(body)[0] for body in server.bodies] == ["strict", "strict"]


@pytest.mark.parametrize(("owner", "sent"), [("vllm", [1, 1, 1, 3]), ("a gateway", [3, 1, 2, 1, 1, 3])])
async def test_a_refusal_of_n_at_temperature_0_says_nothing_of_other_temperatures(owner, sent):
    def refuse(_, __, body):
        return (
            failure(400, "n must be 1 when using greedy sampling") if "n" in body and not body["temperature"] else None
        )

    with FakeServer(intercept=refuse, routes={"/v1/models": {"data": [{"id": "m", "owned_by": owner}]}}) as server:
        async with RemoteProvider(server.url) as model:
            for temperature in (0, 1):
                assert (
                    len(await model.sample(Query("red"), Sampling(3, length=2, seed=0, temperature=temperature))) == 3
                )
    assert [body.get("n", 1) for body in server.bodies] == sent


CALLERS = {
    "top_k": 7,
    "frequency_penalty": 0.5,
    "repetition_penalty": 1.2,
    "logit_bias": {"5": -100},
    "verbosity": "low",
}
SHARED = {"top_k": 7, "frequency_penalty": 0.5}


@pytest.mark.parametrize(
    ("api", "route", "place", "expected"),
    [
        ("sglang", "/generate", "sampling_params", SHARED | {"repetition_penalty": 1.2, "logit_bias": {"5": -100}}),
        ("ollama", "/api/generate", "options", SHARED | {"repeat_penalty": 1.2}),
        ("tgi", "/generate", "parameters", SHARED | {"repetition_penalty": 1.2}),
    ],
)
async def test_a_callers_sampling_fields_reach_a_native_route(api, route, place, expected):
    reply = {"text": "a", "meta_info": {}, "response": "a", "generated_text": "a"}
    with FakeServer(routes={route: reply}) as server:
        async with RemoteProvider(server.url, api=api) as model:
            await model.sample(Query("P", fields=CALLERS), Sampling(1, length=1, seed=0, needs_logprobs=False))
    assert expected.items() <= server.bodies[0][place].items()
    assert "verbosity" not in str(server.bodies)


@pytest.mark.parametrize(
    "said",
    [
        "prompt is too long: 210000 tokens > 200000 maximum",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
    ],
)
def test_an_overflow_in_other_words(said):
    with (
        FakeChat("", before=lambda _: failure(400, said)) as server,
        pytest.raises(InputError, match="shorten") as raised,
    ):
        ask(server)
    assert (raised.value.code, server.requests) == ("context_length_exceeded", 1)


def test_groqs_498_is_tried_again():
    failures = iter([failure(498, "Flex tier capacity exceeded")])
    with FakeChat("Yes.", "groq", before=lambda _: next(failures, None)) as server:
        assert (ask(server).text, server.requests) == ("Yes.", 2)


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
async def test_a_model_that_is_swapped_under_one_name_has_another_identity(owner):
    async def identity(path):
        server.routes["/v1/models"] = {
            "data": [{"id": "m", "owned_by": owner, "root": path if owner == "vllm" else "m"}]
        }
        server.routes["/model_info"] = {"model_path": path}
        async with RemoteProvider(server.url) as model:
            return (await model.capabilities(Meter())).identity

    with FakeServer() as server:
        old, new, named_after_its_path, unstated = [await identity(path) for path in ("org/old", "org/new", "m", None)]
    assert len({old, new, unstated}) == 3
    assert named_after_its_path == unstated  # So what earlier releases cached is still found.


def test_what_was_stored_without_the_weights_belongs_to_the_first_model_that_takes_it_up(tmp_path):
    def requests_for(path):
        server.routes["/v1/models"], sent = {"data": [{"id": "m", "owned_by": "vllm", "root": path}]}, server.requests
        with RemoteProvider(server.url, api="openai") as model:
            generate("red", model, seed=0, cache=tmp_path / "cache")
            if path != "org/new":
                generate_batch([{"prompt": "red"}], tmp_path / "out.jsonl", model)
        return server.requests - sent

    with FakeServer() as server:
        assert requests_for(None) == 2
        settings = tmp_path / "out.jsonl.state/settings.json"
        settings.write_text(json.dumps(json.loads(settings.read_text()) | {"format": 2}))
        assert [requests_for(path) for path in ("org/old", "org/new", "org/old")] == [0, 1, 0]


def test_a_fault_that_outlasts_its_attempts_is_a_public_error():
    with FakeServer(intercept=lambda *_: failure(429, headers={"Retry-After": "0"})) as server:  # noqa: SIM117
        with pytest.raises(PassingError) as raised:
            generate("red", RemoteProvider(server.url), seed=0)
    assert (raised.value.status, raised.value.retry_after, "PassingError" in blackbox_adapters.__all__) == (
        429,
        0,
        True,
    )


COLLECTED_AS_THE_LOOP_ENDS = """
import asyncio, gc, sys
from blackbox_adapters import RemoteProvider
from blackbox_mcts import Meter

async def main(turns):
    providers = [RemoteProvider(sys.argv[1])]
    await providers[0].capabilities(Meter())

    def collect(turns):
        if turns:
            asyncio.get_running_loop().call_soon(collect, turns - 1)
        else:
            providers.clear()
            gc.collect()

    collect(turns)

for turns in range(12):
    asyncio.run(main(turns))
    gc.collect()
"""


def test_an_unclosed_provider_may_be_collected_at_any_turn_of_a_loops_end():
    with FakeServer() as server:
        command = [sys.executable, "-W", "error", "-c", COLLECTED_AS_THE_LOOP_ENDS, server.url]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")


async def test_a_collected_provider_closes_its_connections_while_the_loop_goes_on():
    with FakeServer() as server:
        others, model = set(session._open_sessions), RemoteProvider(server.url)
        await model.capabilities(Meter())
        [opened] = session._open_sessions - others
        del model
        gc.collect()
        await asyncio.sleep(0)
        await opened._closer
    assert (opened.http.closed, opened in session._open_sessions) == (True, False)


def test_the_probe_says_which_jobs_work_and_what_it_cost(cli):
    def replies(body):
        if "sea" in body["messages"][0]["content"]:
            return "It is deep and blue." if "banned" in str(body["messages"]) else "It is wide and blue."
        return '{"capital": "Paris"}' if "response_format" in body else "Paris"

    with FakeChat(replies) as server:
        found = cli("probe", "--url", server.url, "--json").json
        assert found["requests"] == server.requests
        shown = cli("probe", "--url", server.url).out
    verdicts = {name: outcome["works"] for name, outcome in found["jobs"].items()}
    working = dict.fromkeys(["ban", "schema", "choice", "hang-up"], True)
    assert verdicts == working | {"tool call": False, "ppl-mcts": False, "overflow": None}
    assert all(words in shown for words in ("it avoided 'wide'", "not tried", "It stops at $0.05"))


def test_the_probe_keeps_to_its_cap_on_a_model_that_only_thinks(cli):
    spent = []

    def before(body):
        spent.append(length := body["max_completion_tokens"])
        usage = {"completion_tokens": length, "completion_tokens_details": {"reasoning_tokens": length}}
        return {"content": ""}, "length", usage | {"prompt_tokens": 200}

    with FakeChat("", before=before) as server:
        found = cli("probe", "--url", server.url, "--json").json
    billed = (sum(spent) * CAP.price_out + len(spent) * 200 * CAP.price_in) / 1e6
    assert 0.02 < billed <= CAP.max_cost
    assert found["cost"] == pytest.approx(billed, abs=0.001)


def test_transformers_serve_is_not_taken_for_the_publisher_of_its_model():
    listing = {"data": [{"id": "google/gemma", "owned_by": "google", "status": {"value": "loaded"}}]}
    routes = {"/v1/models": listing, "/openapi.json": {"paths": {"/load_model": {"post": {}}}}}
    with FakeServer(routes=routes) as server, RemoteProvider(server.url) as model:
        generate("red", model, method=Sample(), max_tokens=2, seed=0)
    assert json.loads(server.bodies[0]["generation_config"])["do_sample"]
