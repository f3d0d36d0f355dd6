"""`serve` in front of a chat model, as real clients call it."""

import asyncio
import itertools

import openai
import pydantic
import pytest

from fake_chat import FakeChat
from fake_server import failure
from fakes import chat
from processes import serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of the completions route.

START = "The old man walked down the long road, over the hill, past the mill and the church, and saw a"
CLEAN = f"{START} field of stars."
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


class City(pydantic.BaseModel):
    name: str


def replies(body):
    asked = str([each for each in body["messages"] if each["role"] != "assistant"][-1]["content"])
    if asked.startswith("count"):
        return " ".join(f"{asked[5:]}x{number}" for number in range(12))
    return {"city": '{"name": "Oslo"}', "Cold.": "It is cold."}.get(
        asked, {f"{START} tapestry of stars.": 0.7, CLEAN: 0.3}
    )


def before(body):
    asked = body["messages"][-1]["content"]
    if asked == "weather" and body.get("tools"):
        return {
            "tool_calls": [{"index": 0, "id": "c1", "function": {"name": "weather", "arguments": "{}"}}]
        }, "tool_calls"
    if body.get("reasoning_effort") == "banana":
        return failure(400, "Unsupported value for reasoning_effort", param="reasoning_effort")
    return {
        "refuse": ({"refusal": "No."}, "stop"),
        "filter": ({"content": "Well"}, "content_filter"),
        "long": failure(400, "sk-upstream: the context length of 10.1.2.3 is 9", code="context_length_exceeded"),
        "fail": failure(402, "no credit"),
    }.get(str(asked))


@pytest.fixture(scope="module")
def upstream():
    with FakeChat(replies, "vllm", before=before, pace=0.002) as server:
        yield server


@pytest.fixture(scope="module")
def url(upstream):
    flags = "--ban=tapestry", "--temperature=0", "--allowed-hosts=host.docker.internal"
    with serving("--url", f"{upstream.url}/v1/chat/completions", *flags, BLACKBOX_MCTS_API_KEY="sk-upstream") as url:
        yield url


@pytest.fixture
async def client(url):
    async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
        yield client


@pytest.fixture
def create(client):
    return lambda text="story", **fields: client.chat.completions.create(model="any", messages=chat(text), **fields)


async def texts_of(stream):
    return [chunk.choices[0].delta.content or "" async for chunk in await stream if chunk.choices]


async def test_checked_text_is_streamed_as_it_comes(create):
    parts = await texts_of(create(stream=True))
    assert ("".join(parts), len(parts) > 2) == (CLEAN, True)


async def test_with_nothing_to_mend_it_costs_one_request_which_has_the_callers_fields(create, upstream):
    sent, fields = upstream.requests, {"reasoning_effort": "low", "prompt_cache_key": "k", "presence_penalty": 0.5}
    reply = await create("city", **fields, user="me", tool_choice="none", extra_body={"top_k": 7})
    assert (reply.choices[0].message.content, upstream.requests) == ('{"name": "Oslo"}', sent + 1)
    assert (fields | {"top_k": 7, "max_tokens": 2048}).items() <= upstream.bodies[-1].items()
    assert reply.usage.prompt_tokens_details.cached_tokens == reply.usage.cached_tokens


async def test_one_callers_refused_value_is_not_held_against_the_next(create, upstream):
    assert (await create("city", reasoning_effort="banana")).satisfied
    await create("city", reasoning_effort="high")
    assert (upstream.bodies[-1]["reasoning_effort"], upstream.bodies[-1]["stream"]) == ("high", True)


@pytest.mark.parametrize("streams", [False, True])
async def test_a_round_of_tool_calls(client, upstream, streams):
    async def turn(messages):
        if not streams:
            return await client.chat.completions.create(model="any", messages=messages, tools=TOOLS)
        async with client.chat.completions.stream(model="any", messages=messages, tools=TOOLS) as stream:
            return await stream.get_final_completion()

    [first] = (await turn(chat("weather"))).choices
    [call] = first.message.tool_calls
    assert (first.finish_reason, call.id, call.function.name, call.function.arguments) == (
        "tool_calls",
        "c1",
        "weather",
        "{}",
    )
    second = await turn(
        [*chat("weather"), first.message, {"role": "tool", "tool_call_id": call.id, "content": "Cold."}]
    )
    assert second.choices[0].message.content == "It is cold."
    assert (
        upstream.bodies[-1]["messages"][1]["tool_calls"][0]["id"] == upstream.bodies[-1]["messages"][2]["tool_call_id"]
    )


async def test_parse_logprobs_and_a_method(client, create):
    parsed = await client.chat.completions.parse(model="any", messages=chat("city"), response_format=City)
    assert parsed.choices[0].message.parsed == City(name="Oslo")
    tokens = (await create(logprobs=True, top_logprobs=2)).choices[0].logprobs.content
    assert "".join(token.token for token in tokens) == CLEAN
    assert not any(token.top_logprobs for token in tokens)  # The banned word would be among them.
    assert (await create("count7", extra_body={"method": "vote"})).probabilities == {"11": 1}


async def test_the_responses_route(client):
    whole = await client.responses.create(model="any", instructions="Be brief.", input="story")
    assert (whole.output_text, whole.status, whole.usage.output_tokens > 20) == (CLEAN, "completed", True)
    parts = [{"role": "user", "content": [{"type": "input_text", "text": "story"}]}]
    async with client.responses.stream(model="any", input=parts) as stream:
        deltas = [event.delta async for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == (await stream.get_final_response()).output_text == CLEAN
    assert (await client.responses.parse(model="any", input="city", text_format=City)).output_parsed == City(
        name="Oslo"
    )
    cut = await client.responses.create(model="any", input="story", max_output_tokens=3)
    assert cut.incomplete_details.reason == "max_output_tokens"
    with pytest.raises(openai.BadRequestError, match="whole conversation"):
        await client.responses.create(model="any", input="story", previous_response_id=whole.id)


async def test_what_open_webui_sends_from_a_container(create):
    docker = {"Host": "host.docker.internal:8000"}
    assert "".join(await texts_of(create(stream=True, tools=TOOLS, extra_headers=docker))) == CLEAN
    assert (await create(max_tokens=1000, extra_headers=docker)).choices[0].message.content == CLEAN
    with pytest.raises(openai.PermissionDeniedError):
        await create(extra_headers=docker | {"Origin": "https://page.example"})


async def test_a_batch_of_prompts(client):
    reply = await client.completions.create(model="any", prompt=["count1", "count2"], max_tokens=2, logprobs=1)
    assert [(each.index, each.logprobs.tokens) for each in reply.choices] == [(0, ["1", "x"]), (1, ["2", "x"])]


async def test_a_refusal_and_a_filter_are_reported_as_such(create):
    [refused], [filtered] = [(await create(text)).choices for text in ("refuse", "filter")]
    assert (refused.message.refusal, refused.message.content, refused.satisfied) == ("No.", None, False)
    assert (filtered.finish_reason, filtered.satisfied) == ("content_filter", False)


@pytest.mark.parametrize(("text", "status"), [("long", 400), ("fail", 502)])
async def test_a_failure_is_not_retried_and_tells_nothing_of_the_upstream(create, upstream, text, status):
    sent = upstream.requests
    with pytest.raises(openai.APIStatusError) as caught:
        await create(text)
    assert (caught.value.status_code, upstream.requests) == (status, sent + 1)
    assert not any(secret in caught.value.response.text for secret in ("127.0.0.1", "10.1.2.3", "sk-upstream"))


@pytest.mark.slow
@pytest.mark.parametrize("service", ["vllm", "openai"])
async def test_200_streams_at_once_of_which_a_quarter_break(service):
    numbers = itertools.count()
    with (
        FakeChat(replies, service, pace=0.002, breaks=lambda _: next(numbers) % 4 == 0) as upstream,
        serving("--url", f"{upstream.url}/v1/chat/completions", "--temperature=0") as url,
    ):
        async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
            calls = (
                client.chat.completions.create(model="any", messages=chat(f"count{n}"), stream=True) for n in range(200)
            )
            texts = ["".join(parts) for parts in await asyncio.gather(*map(texts_of, calls))]
    assert texts == [replies({"messages": chat(f"count{n}")}) for n in range(200)]
    assert upstream.requests > 240
