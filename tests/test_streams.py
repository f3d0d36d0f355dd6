"""Streams over HTTP: hanging up, breaks, the bill, the cache, hints, and each wire format's events."""

import asyncio
import json

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_adapters.remote.events import Events
from blackbox_mcts import Ban, Budget, Forbid, JsonSchema, ProviderError, Query, Sample, Sampling, generate
from fake_server import FakeServer, failure
from fakes import Table, chat

WORDS = [f" w{number}" for number in range(200)]


def counting(text):
    """It counts on, and has a rare other word at every tenth place."""
    place = len(text.split()) - 1
    other = {} if place % 10 else {f" x{place}": -30.0}
    return {WORDS[place]: 0.0} | other if place < len(WORDS) else {"<|endoftext|>": 0.0}


def sse(*events):
    return web.Response(
        text="".join(f"data: {json.dumps(each)}\n\n" for each in events), content_type="text/event-stream"
    )


def streaming(*, breaks_after=None, how="drop", delay=0.0):
    """Sends the fake's reply a token at a time, and counts in `server.sent` what got out."""

    async def intercept(server, request, body):
        if not body.get("stream"):
            return None
        is_chat = "messages" in body
        whole = server.complete(body | {"prompt": "P", "logprobs": 5} if is_chat else body)
        [choice] = whole["choices"]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)

        async def send(event):
            await response.write(f": alive\r\n\r\ndata: {json.dumps(event)}\r\n\r\n".encode())

        for at, token in enumerate(choice["logprobs"]["tokens"]):
            if at == breaks_after and (not is_chat or server.requests == 1):
                await send({"error": {"code": 503, "message": "upstream"}}) if how == "error" else None
                request.transport.close() if how == "drop" else None
                return response
            text = token.removesuffix("<|endoftext|>")
            logprobs = {name: values[at : at + 1] for name, values in choice["logprobs"].items()}
            try:
                await send(
                    {
                        "choices": [
                            ({"delta": {"content": text}} if is_chat else {"text": text}) | {"logprobs": logprobs}
                        ]
                    }
                )
            except ConnectionError:
                return response
            server.sent = getattr(server, "sent", 0) + 1
            await asyncio.sleep(delay)
        await send({"choices": [{"text": "", "finish_reason": choice["finish_reason"]}]})
        await send({"choices": [], "usage": whole["usage"] | {"prompt_tokens": 77}})
        await response.write(b"data: [DONE]\n\n")
        return response

    return intercept


def run(server, scorer=None, prompt="P", api="auto", **options):
    with RemoteProvider(server.url, api=api) as model:
        return generate(prompt, model, scorer, **{"max_tokens": 100, "seed": 0} | options)


@pytest.mark.parametrize("max_tokens", [100, 300])
def test_a_whole_stream_is_billed_as_the_server_counts_it(max_tokens):
    with FakeServer(counting, intercept=streaming()) as server:
        result = run(server, max_tokens=max_tokens)
    assert result.text == "".join(WORDS[:max_tokens])
    assert (result.usage.prompt_tokens, result.usage.generated_tokens) == (77, server.generated_tokens)


def test_a_violation_hangs_up_and_is_billed_for_the_tokens_received():
    with FakeServer(counting, intercept=streaming(delay=0.002)) as server:
        result = run(server, Ban(["w10"], on_fail="rewind"))
    assert result.tokens[9:12] == (" w9", " x10", " w11")
    assert (result.usage.requests, result.usage.generated_tokens) == (2, 12 + 89)
    assert server.sent < 170


@pytest.mark.parametrize("how", ["drop", "error", "end"])
def test_a_stream_that_breaks_goes_on_from_the_tokens_received(how):
    with FakeServer(counting, intercept=streaming(breaks_after=30, how=how, delay=0.001)) as server:
        result = run(server)
    assert (result.text, result.usage.generated_tokens) == ("".join(WORDS[:100]), 100)
    assert result.usage.requests == server.requests == 4


def test_a_chat_that_breaks_is_asked_again_and_shows_nothing_twice():
    updates = []
    with FakeServer(counting, intercept=streaming(breaks_after=30, how="end")) as server:
        result = run(server, prompt=chat(), api="openai-chat", on_progress=updates.append)
    assert (result.text, server.requests) == ("".join(WORDS[:100]), 2)
    assert len(updates) > 30 and all(result.text.startswith(update.committed) for update in updates)


def test_a_stream_that_never_gives_a_token_fails_after_its_attempts():
    with FakeServer(counting, intercept=streaming(breaks_after=0, how="end")) as server, pytest.raises(ProviderError):
        run(server)
    assert server.requests == 8


def test_a_stream_that_falls_silent_times_out_and_goes_on():
    with FakeServer(counting, intercept=streaming(delay=60)) as server:
        result = generate("P", RemoteProvider(server.url, timeout=0.3), max_tokens=3, budget=Budget(max_requests=2))
    assert (result.text, server.requests) == (" w0 w1", 2)


def test_a_server_that_ignores_stream_is_asked_for_growing_pieces_after_a_rewind():
    with FakeServer(counting) as server:
        result = run(server, Ban(["w10", "w20"], on_fail="rewind"))
    assert (result.satisfied, len(result.tokens)) == (True, 100)
    assert [body["max_tokens"] for body in server.bodies] == [100, 16, 16, 32, 31]


def test_a_server_that_refuses_streams_is_asked_once():
    with FakeServer(counting, intercept=lambda _, __, body: failure(400) if body.get("stream") else None) as server:
        model = RemoteProvider(server.url)
        assert [generate("P", model, max_tokens=3).usage.requests for _ in range(2)] == [2, 1]


def test_a_cache_replays_streams_that_were_hung_up(tmp_path):
    with FakeServer(counting, intercept=streaming()) as server:
        first, again = (run(server, Ban(["w10", "w50"], on_fail="rewind"), cache=tmp_path / "c.db") for _ in range(2))
    assert (again.text, first.usage.requests, again.usage.requests) == (first.text, 3, 0)


@given(st.integers(0, 300))
def test_a_cap_on_cost_holds_and_buys_what_it_can(cap):
    with FakeServer(counting, intercept=streaming()) as server:
        result = run(server, Ban(["w10"], on_fail="rewind"), budget=Budget(max_cost=cap / 1e6, price_in=0, price_out=1))
    assert result.usage.generated_tokens <= cap
    assert len(result.tokens) >= min(cap, 100) - 3


def test_an_endpoint_that_cannot_continue_stops_at_the_first_good_reply():
    replies = iter(["So cheap, and more.", "Still cheap.", "So fair.", "Unwanted."])

    def reply(body):
        return {"choices": [{"message": {"content": next(replies)}, "finish_reason": "stop"}]}

    with FakeServer(routes={"/v1/chat/completions": reply}) as server:
        result = run(server, Ban(["cheap"]), chat(), "openai-chat")
    assert (result.text, result.satisfied, server.requests) == ("So fair.", True, 3)


def test_without_top_lists_a_rewind_samples_again_from_the_kept_text():
    def reply(server, request, body):
        text = " fair." if body["prompt"] != "P" else None
        events = [" So", " very", " cheap", "."] if text is None else [text]
        if not body.get("stream"):
            return {"choices": [{"text": events[0], "finish_reason": "length"}]}
        return sse(
            *({"choices": [{"text": each}]} for each in events), {"choices": [{"text": "", "finish_reason": "stop"}]}
        )

    with FakeServer(intercept=reply) as server:
        assert run(server, Ban(["cheap"])).text == " So very fair."


@given(st.lists(st.integers(0, 70)), st.booleans())
def test_events_are_the_same_wherever_the_network_cuts(cuts, is_sse):
    body = (
        ': hi\r\n\r\nevent: x\ndata: {"a":\ndata: "é"}\r\n\r\ndata:{"b":2}\n\ndata: [DONE]'
        if is_sse
        else '{"a": "é"}\n\n{"b":2}'
    )
    data, events = body.encode(), Events("text/event-stream" if is_sse else "application/x-ndjson")
    edges = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
    chunks = [*(data[start:end] for start, end in zip(edges, edges[1:], strict=False)), b""]  # noqa: RUF007
    assert [json.loads(event) for chunk in chunks for event in events.feed(chunk)] == [{"a": "é"}, {"b": 2}]


def sglang(text, rows, total, finish=None):
    tops = [[[-0.5, id, token], [-2.0, 9, " no"]] for id, token in rows]
    values = {"output_token_logprobs": [top[0] for top in tops], "output_top_logprobs": tops}
    return {
        "text": text,
        "meta_info": values | {"completion_tokens": total, "prompt_tokens": 5, "finish_reason": finish},
    }


def tgi(id, text, **fields):
    token = {"id": id, "text": text, "logprob": -0.5, "special": text == "</s>"}
    return {"token": token, "top_tokens": [token, {"id": 9, "text": " no", "logprob": -2.0}], **fields}


def vllm(id, text, token=None, **fields):
    token = text if token is None else token
    logprobs = {"tokens": [token], "token_logprobs": [-0.5], "top_logprobs": [{token: -0.5, " no": -2.0}]}
    return {"choices": [{"text": text, "token_ids": [id], "logprobs": logprobs, **fields}]}


ROWS, STOP = [(1, " it"), (2, " is"), (3, "</s>")], {"type": "stop", "matched": 3}
EVENTS = {
    "sglang": [sglang(" it", ROWS[:1], 1), sglang(" it is", ROWS[:2], 2), sglang(" it is", ROWS, 3, STOP)],
    "sglang incremental": [sglang(" it", ROWS[:1], 1), sglang(" is", ROWS[1:2], 2), sglang("", ROWS[2:], 3, STOP)],
    "tgi": [
        tgi(1, " it"),
        tgi(2, " is"),
        tgi(
            3,
            "</s>",
            generated_text=" it is",
            details={"finish_reason": "eos_token", "generated_tokens": 3, "input_length": 5},
        ),
    ],
    "vllm": [
        vllm(1, " it"),
        vllm(2, " is"),
        vllm(3, "", "</s>", finish_reason="stop"),
        {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 3}},
    ],
}
ROUTES = ("/generate", "/generate_stream", "/v1/completions")


@pytest.mark.parametrize("name", EVENTS)
async def test_documented_events(name):
    with FakeServer(routes=dict.fromkeys(ROUTES, lambda _: sse(*EVENTS[name]))) as server:
        query = Query("P")
        async with RemoteProvider(server.url, api=name.split()[0]) as model:
            steps = [step async for step in model.stream(query, Sampling(1, length=9, seed=0))]
    assert [(step.token.text, step.token.id, step.token.eos) for step in steps] == [
        (" it", 1, False),
        (" is", 2, False),
        ("", 3, True),
    ]
    assert all(len(step.top.logprobs) == 2 for step in steps)
    assert (query.meter.spent.prompt_tokens, query.meter.spent.generated_tokens) == (5, 3)


@pytest.mark.parametrize(
    ("api", "place", "fields"),
    [
        (
            "vllm",
            None,
            {"structured_outputs": {"regex": r"[^\u002c]*"}, "stop": ["END"], "include_stop_str_in_output": True},
        ),
        ("sglang", "sampling_params", {"regex": r"[^\u002c]*", "stop": ["END"], "no_stop_trim": True}),
        ("tgi", "parameters", {"grammar": {"type": "regex", "value": r"[^\u002c]*"}, "stop": ["END"]}),
    ],
)
def test_hints_in_each_servers_own_spelling(api, place, fields):
    bodies = []
    with FakeServer(routes=dict.fromkeys(ROUTES, lambda body: bodies.append(body) or sse(*EVENTS[api]))) as server:
        assert run(server, Forbid(","), api=api, stop="END").text == " it is"
    assert fields.items() <= bodies[0].get(place, bodies[0]).items()


def test_a_hint_that_is_refused_is_left_out():
    def reply(body):
        whole = {"choices": [{"message": {"content": "[1]"}, "finish_reason": "stop"}]}
        return failure(400, "schema must be an object") if "response_format" in body else whole

    with FakeServer(routes={"/v1/chat/completions": reply}) as server:
        model = RemoteProvider(server.url, api="openai-chat")
        results = [generate(chat(), model, JsonSchema({"type": "array"})) for _ in range(2)]
    assert [(each.value, each.usage.requests) for each in results] == [([1], 3), ([1], 1)]


@pytest.mark.parametrize("streams", [True, False])
def test_thoughts_in_a_field_of_their_own(streams):
    parts = [{"reasoning_content": "Six sevens"}, {"reasoning_content": ", so 42."}, {"content": '{"total": 42}'}]

    def reply(body):
        whole = {"message": {"reasoning": "Six sevens, so 42.", "content": '{"total": 42}'}, "finish_reason": "stop"}
        return sse(*({"choices": [{"delta": part}]} for part in parts)) if streams else {"choices": [whole]}

    with FakeServer(routes={"/v1/chat/completions": reply}) as server:
        result = run(server, JsonSchema({"type": "object"}), chat(), "openai-chat")
    assert (result.value, result.reasoning) == ({"total": 42}, "Six sevens, so 42.")


class DefersStreams(Table):
    async def stream(self, query, how):
        async for step in super().stream(query, how):
            yield step


class DefersBoth(DefersStreams):
    async def sample(self, query, how):
        return await super().sample(query, how)


@pytest.mark.parametrize("kind", [DefersStreams, DefersBoth])
@pytest.mark.parametrize("n", [1, 2])
def test_the_default_stream_and_sample_never_call_each_other_without_end(kind, n):
    assert len(generate("red", kind(), method=Sample(), max_tokens=3, n=n).tokens) == 3
