import asyncio
import json
import time

import aiohttp
import openai
import pytest

from fake_server import FakeServer, failure
from processes import serving, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of the completions route.


def client_of(url, key="none"):
    return openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def model():
    with FakeServer() as server:
        yield server


@pytest.fixture(scope="module")
def url(model, toy_scorer_flag):
    with serving("--url", model.url, "--api=openai", toy_scorer_flag, "--max-tokens=8") as url:
        yield url


@pytest.fixture
async def complete(url):
    async with client_of(url) as client:
        yield lambda **fields: client.completions.create(**{"model": "any", "prompt": "red", "seed": 0} | fields)


async def post(url, data, **options):
    async with aiohttp.ClientSession() as session, session.post(f"{url}/completions", data=data, **options) as reply:
        return reply.status, await reply.json()


@pytest.mark.slow
async def test_32_callers_get_the_same_text_streamed_and_whole(complete):
    async def streamed(seed):
        return "".join([chunk.choices[0].text async for chunk in await complete(seed=seed, stream=True)])

    wholes = await asyncio.gather(*(complete(seed=seed) for seed in range(32)))
    assert await asyncio.gather(*map(streamed, range(32))) == [each.choices[0].text for each in wholes]
    assert all(each.satisfied and "lamp" in each.choices[0].text for each in wholes)


async def test_usage_is_what_the_model_was_asked_for(complete, model):
    before = model.prompt_tokens, model.generated_tokens
    usage = (await complete()).usage
    assert (before[0] + usage.prompt_tokens, before[1] + usage.completion_tokens) == (
        model.prompt_tokens,
        model.generated_tokens,
    )


async def test_n_stop_and_our_own_fields(complete):
    assert len({choice.text for choice in (await complete(n=3)).choices}) == 3
    [stopped] = (await complete(stop="lamp", extra_body={"effort": "low"})).choices
    assert ("lamp" in stopped.text, stopped.satisfied) == (False, False)
    [worded] = (await complete(extra_body={"keywords": ["bird"], "ban": "red"})).choices
    assert {"bird", "red"} & set(worded.text.split()) == {"bird"}
    assert (await complete(extra_body={"regex": "( lamp){2}"})).choices[0].text == " lamp lamp"


async def test_the_models_and_the_health_route(url):
    async with client_of(url) as client:
        [listed] = (await client.models.list()).data
        assert await client.models.retrieve(listed.id) == listed
    async with aiohttp.ClientSession() as session, session.get(url.removesuffix("/v1") + "/health") as reply:
        assert await reply.json() == {"status": "ok"}


REMOTE_REFERENCE = {"type": "json_schema", "json_schema": {"schema": {"$ref": "file:///nowhere/schema.json"}}}


@pytest.mark.parametrize(
    "fields",
    [
        {"scorer": "mine.py:lamps"},
        {"classifier": "any/model"},
        {"cache": "file"},
        {"max_requests": 10**6},
        {"max_tokens": 8193},
        {"max_tokens": 0},
        {"n": 9},
        {"n": "2"},
        {"prompt": ["a"] * 21},
        {"prompt": ["a", "b"], "stream": True},
        {"prompt": None},
        {"regex": "("},
        {"effort": "most"},
        {"temperature": -1},
        {"keywords": "red", "ban": "red"},
        {"logprobs": 21},
        {"method": "best"},
        {"tools": [{"type": "web_search"}]},
        {"chat_template_kwargs": {"chat_template": "x"}},
        {"response_format": REMOTE_REFERENCE},
    ],
    ids=str,
)
async def test_a_wrong_field_is_a_400_and_costs_nothing(url, model, fields):
    before = model.requests
    status, body = await post(url, json.dumps({"prompt": "red"} | fields))
    assert (status, body["error"]["type"], model.requests) == (400, "invalid_request_error", before)


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"stop": ["a", 1]}, "stop[1] is not valid (Expected `str`, got `int`)"),
        ({"response_format": {"type": "json_schema"}}, "response_format is not valid (Object missing required field"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages[0].content[0] is not valid"),
        ({"chat_template_kwargs": {"x": True}}, "chat_template_kwargs is not valid (Invalid enum value 'x')"),
        ({"rules": json.loads("[" * 300 + "]" * 300)}, "rules is nested too deeply"),
    ],
    ids=lambda value: next(iter(value)),
)
async def test_a_wrong_shape_is_named_with_its_place(url, fields, place):
    status, body = await post(url, json.dumps({"prompt": "red"} | fields))
    assert (status, [body["error"]["param"]], body["error"]["message"][: len(place)]) == (400, list(fields), place)


async def test_malformed_and_oversized_bodies_harm_no_other_caller(url, complete):
    bodies = [b"{", b"[]", b"\xff", b"[" * 10**5, b'{"prompt": "\\ud800"}', b" " * (20 * 2**20 + 1)]
    good, *bad = await asyncio.gather(complete(), *(post(url, body) for body in bodies))
    assert [status for status, _ in bad] == [400] * 5 + [413]
    assert good.choices[0].text == (await complete()).choices[0].text


@pytest.mark.parametrize("header", [{"Origin": "https://page.example"}, {"Host": "page.example"}])
async def test_a_web_page_cannot_spend_through_a_server_with_no_key(url, header):
    assert (await post(url, '{"prompt": "red"}', headers=header))[0] == 403


def test_any_address_but_loopback_needs_a_key(cli):
    outcome = cli("serve", "--host=0.0.0.0")
    assert (outcome.status, "BLACKBOX_MCTS_SERVER_KEY" in outcome.err) == (2, True)


@pytest.fixture(scope="module")
def narrow(toy_scorer_flag):
    """One search at a time, one caller in the queue, a slow model and a key."""
    with FakeServer(delay=0.05) as model:
        flags = ["--url", model.url, "--api=openai", toy_scorer_flag, "--jobs=1", "--queue=1"]
        with serving(*flags, BLACKBOX_MCTS_SERVER_KEY="sesame") as url:
            yield model, url


async def test_the_key_and_a_full_queue(narrow):
    async def status(key):
        async with client_of(narrow[1], key) as client:
            try:
                await client.completions.create(model="any", prompt="red", max_tokens=12)
            except openai.APIStatusError as error:
                return error.status_code
            return 200

    assert await status("wrong") == 401
    assert sorted(await asyncio.gather(*map(status, ["sesame"] * 4))) == [200, 200, 429, 429]


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
async def test_a_caller_who_hangs_up_stops_the_spending(narrow, stream):
    model, url = narrow
    before, body = model.requests, json.dumps({"prompt": "red", "max_tokens": 500, "stream": stream})
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer sesame"}) as session:

        async def call():
            await (await session.post(f"{url}/completions", data=body)).read()

        caller = asyncio.create_task(call())
        await asyncio.to_thread(wait_until, lambda: model.requests > before + 3)
        assert caller.cancel()
    await asyncio.sleep(0.5)
    settled = model.requests
    time.sleep(0.5)
    assert model.requests == settled


async def test_the_models_failure_is_a_502_that_tells_the_caller_nothing_of_it(narrow, monkeypatch):
    model, url = narrow
    monkeypatch.setattr(model, "intercept", lambda *_: failure(402, "account 1234 has no credit"))
    status, body = await post(url, '{"prompt": "red"}', headers={"Authorization": "Bearer sesame"})
    assert (status, "1234" in str(body)) == (502, False)


@pytest.mark.slow
async def test_chat_with_a_real_model_a_label_and_a_schema():
    schema = {"type": "object", "properties": {"open": {"type": "boolean"}}, "required": ["open"]}
    wanted = {
        "type": "json_schema",
        "json_schema": {"name": "shop", "schema": schema | {"additionalProperties": False}},
    }
    ask = {"model": "any", "messages": [{"role": "user", "content": "Is the shop open?"}], "seed": 0, "max_tokens": 12}
    classifier = "--classifier=distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    with serving("--model=HuggingFaceTB/SmolLM2-135M-Instruct", "--effort=low", classifier) as url:
        async with client_of(url) as client:
            chat = client.chat.completions.create
            formed = await chat(**ask, response_format=wanted, extra_body={"label": "negative"})
            whole = await chat(**ask, extra_body={"label": "positive"})
            stream = await chat(**ask, extra_body={"label": "positive"}, stream=True)
            parts = [chunk.choices[0].delta.content async for chunk in stream]
    assert json.loads(formed.choices[0].message.content)["open"] in (True, False)
    assert ("".join(parts), whole.satisfied) == (whole.choices[0].message.content, True)


async def test_forbid_choices_and_a_source(complete):
    assert "r" not in (await complete(extra_body={"forbid": "r"})).choices[0].text
    chosen = await complete(extra_body={"choices": ["lamp", "river"]})
    assert (chosen.choices[0].value, list(chosen.probabilities)) == ("lamp", ["river", "lamp"])  # The scorer's say.
    schema = {"schema": {"enum": ["Thai", "Lamp lamp"], "x-quoted": True}}
    quoted = {"response_format": {"type": "json_schema", "json_schema": schema}, "source": "A lamp lamp place."}
    assert (await complete(extra_body=quoted)).choices[0].value == "Lamp lamp"


async def test_rules(complete):
    rules = [{"rule": "count", "unit": "words", "at_most": 3}, {"rule": "letter_case", "case": "lower"}]
    text = (await complete(extra_body={"rules": rules})).choices[0].text
    assert (text.islower(), len(text.split()) <= 3) == (True, True)
    with pytest.raises(openai.BadRequestError, match="starts_with"):
        await complete(extra_body={"rules": [{"rule": "rhyme"}]})


async def test_a_vote_gives_its_answer_and_shares(model):
    with serving("--url", model.url, "--api=openai", "--answer", r"^ (\w+)", "--max-tokens=3") as url:
        async with client_of(url) as client:
            reply = await client.completions.create(model="any", prompt="red", seed=0)
    assert reply.choices[0].value == reply.choices[0].text.split()[0] == next(iter(reply.probabilities))
