"""Each wire format: recorded and documented replies, odd ones, and mutated ones."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_adapters import RemoteProvider
from blackbox_adapters.remote.api import Ask, Server
from blackbox_adapters.remote.detect import APIS
from blackbox_adapters.remote.endpoint import Endpoint
from blackbox_adapters.remote.faults import classify, error_in
from blackbox_adapters.remote.transport import Transport
from blackbox_mcts import (
    PPLMCTS,
    BlackboxError,
    InputError,
    Meter,
    ProviderError,
    Query,
    Sample,
    Sampling,
    Token,
    generate,
)
from blackbox_mcts.cli import flag_groups
from fake_server import FakeServer, completion, failure
from fakes import DATA, END
from mutations import mutated
from recordings import read_exchanges

RECORDED = {
    file.stem: json.loads(file.read_text(encoding="utf-8"))["reply"] for file in sorted((DATA / "replies").iterdir())
}
DOCUMENTED = {
    "sglang": {
        "text": " was",
        "meta_info": {
            "finish_reason": {"type": "length"},
            "prompt_tokens": 2,
            "output_token_logprobs": [[-1.2, 373, " was"]],
            "output_top_logprobs": [[[-1.2, 373, " was"], [-1.6, 318, " is"]]],
        },
    },
    "tgi": {
        "generated_text": " was",
        "details": {
            "finish_reason": "length",
            "tokens": [{"id": 373, "text": " was", "logprob": -1.2, "special": False}],
            "top_tokens": [[{"id": 373, "text": " was", "logprob": -1.2}, {"id": 318, "text": " is", "logprob": -1.6}]],
        },
    },
    "vllm": {
        "choices": [
            {
                "text": " was",
                "token_ids": [373],
                "logprobs": {
                    "tokens": [" was"],
                    "token_logprobs": [-1.2],
                    "top_logprobs": [{" was": -1.2, " is": -1.6}],
                },
            }
        ]
    },
    # Together writes one map, not a list of them, and no index.
    "openai": {
        "choices": [
            {"text": " was", "logprobs": {"tokens": [" was"], "token_logprobs": [-1.2], "top_logprobs": {" is": -1.6}}}
        ]
    },
    "logits": {"results": [{"logits": {" was": -101.2, " is": -101.6}, "logsumexp": -100}]},
}
TRANSPORT = Transport(
    Endpoint("http://127.0.0.1:1", key="", headers={}, proxy=None), concurrency=1, requests_per_minute=None, timeout=1
)


def api_of(recording):
    starts = {"llamacpp-completion": "llamacpp", "ollama-v1": "openai", "ollama": "ollama"}
    return next((api for start, api in starts.items() if recording.startswith(start)), "openai")


def read(api, body, length=1, **how):
    ask = Ask(queries=[Query("P")], how=Sampling(1, length=length, seed=0, **how), top_k=5)
    return TRANSPORT.read_reply(body, lambda body: APIS[api](TRANSPORT, Server()).read(body, ask))


def steps_of(api, body, **options):
    return read(api, body, **options).choices[0].span(with_fragments=api == "llamacpp").steps


def top_of(api, body):
    top = read(api, body).choices[0].top(with_fragments=api == "llamacpp")
    return {token.text: logprob for token, logprob in top.logprobs.items()}


def text_of(steps):
    return b"".join(step.token.data for step in steps).decode()


def legacy(token, logprob, top):
    return completion(token, {"tokens": [token], "token_logprobs": [logprob], "top_logprobs": [top]})


def test_the_command_line_offers_every_api():
    assert set(flag_groups.APIS) == {"auto", *APIS}


@pytest.mark.parametrize("api", DOCUMENTED)
def test_documented_replies(api):
    assert top_of(api, DOCUMENTED[api]) == pytest.approx({" was": -1.2, " is": -1.6})


@pytest.mark.parametrize(
    "name", ["llamacpp-completion-plain", "llamacpp-v1-plain", "llamacpppython-plain", "ollama-plain"]
)
def test_recorded_top_lists(name):
    assert top_of(api_of(name), RECORDED[name]["body"]) == pytest.approx(
        {" was": -1.68, " is": -2.12, ",": -2.32}, abs=0.01
    )


@pytest.mark.parametrize("name", [name for name in RECORDED if name.endswith("-eos")])
def test_recorded_ends(name):
    assert steps_of(api_of(name), RECORDED[name]["body"])[-1].token.eos


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("llamacpp-completion-utf8-span-emoji", "😀"),
        ("llamacpp-completion-utf8-no-entry", ""),
        ("llamacpppython-utf8-emoji", "😀"),
        ("llamacpppython-utf8-japanese", "、そ"),
        ("ollama-utf8-span-emoji", "😀"),
        ("ollama-utf8-span-japanese", "、その"),
    ],
)
def test_recorded_characters_of_several_tokens(name, text):
    steps = steps_of(api_of(name), RECORDED[name]["body"])
    assert text_of(steps) == text
    assert not any(step.token.eos for step in steps)


def test_two_tokens_with_one_key():
    assert top_of("openai", legacy("no", -0.3, {"no": -8.5, "yes": -1.5})) == {"no": -0.3, "yes": -1.5}


def test_fragments_whose_bytes_are_wrong():
    broken = {"token": "\ufffd", "bytes": [239, 191, 189], "logprob": -0.1}
    entries = [broken | {"top_logprobs": [broken, {"token": "e", "logprob": -2}]}, broken | {"top_logprobs": [broken]}]
    first, second = steps_of("ollama", {"response": "é", "logprobs": entries})
    assert text_of([first, second]) == "é"
    assert (list(first.top.logprobs), second.top) == ([Token(b"e")], None)


def test_fragments_as_escaped_text_are_joined_and_never_sent_alone():
    half, rest = ({"token": f"\\x{byte:x}", "bytes": [byte], "logprob": -0.5} for byte in (195, 169))
    assert text_of(steps_of("openai", completion("é", {"content": [half, rest]}))) == "é"
    first = {"token": "a", "logprob": -1, "top_logprobs": [half, {"token": "b", "logprob": -2}]}
    cut = completion("a\ufffd", {"content": [first, half]})
    assert text_of(steps_of("openai", cut)) == "a"
    assert top_of("openai", cut) == {"a": -1, "b": -2}


def test_the_entry_that_finishes_a_character():
    last = {"id": 8, "token": "\ufffd", "bytes": [169], "logprob": -0.1}
    entry = {"id": 8, "token": "é", "bytes": [195, 169], "logprob": -0.1, "top_logprobs": [last]}
    steps = steps_of("llamacpp", {"content": "é", "tokens": [7, 8], "completion_probabilities": [entry]})
    assert (text_of(steps), [step.token.id for step in steps], steps[0].top) == ("é", [7, 8], None)
    [choice] = read("llamacpp", {"content": "\ufffd", "tokens": [7], "stop_type": "limit"}).choices
    assert not choice.lacks_logprobs
    assert not choice.ended


def test_certainty_that_is_really_a_missing_value(caplog):
    real = {"token": " the", "logprob": -1.0, "top_logprobs": [{"token": " the", "logprob": -1.0}]}
    fake = {"id": 9, "token": " room", "bytes": list(b" room"), "logprob": 0.0, "top_logprobs": []}
    reply = completion(" the room", {"content": [real, fake]})
    assert [(step.logprob, step.top) for step in steps_of("openai", reply)][1] == (None, None)
    with FakeServer(intercept=lambda *_: reply) as server:
        result = generate("In", RemoteProvider(server.url), max_tokens=2)
    assert (result.text, result.logprob, caplog.text.count("no real log-probability")) == (" the room", None, 1)


def test_only_zero_and_minus_9999():
    entries = [
        {"token": "A", "logprob": 0, "top_logprobs": []},
        {"token": " room", "logprob": -9999, "top_logprobs": []},
    ]
    with FakeServer(intercept=lambda *_: completion("A room", {"content": entries})) as server:
        result = generate("P", RemoteProvider(server.url), method=Sample(), max_tokens=2)
        assert (result.text, result.logprob) == ("A room", None)
        with pytest.raises(ProviderError, match="no top lists"):
            generate("P", RemoteProvider(server.url), method=PPLMCTS())


def test_neutral_settings_are_spelt_out_except_for_tgi():
    def body(api):
        ask = Ask(queries=[Query("P")], how=Sampling(1, length=1, seed=0), top_k=5, listing=True)
        return APIS[api](TRANSPORT, Server()).request(ask)

    for sent in (
        body("openai"),
        body("vllm"),
        body("llamacpp"),
        body("ollama")["options"],
        body("sglang")["sampling_params"],
    ):
        assert (sent["temperature"], sent["top_p"]) == (1, 1)
    assert not {"temperature", "top_p", "top_k"} & body("tgi")["parameters"].keys()
    assert not {"top_k", "min_p"} & body("openai").keys()


async def test_a_server_that_truncates_by_default_is_told_not_to():
    def truncating(server, request, body):
        return legacy(" was", 0.0, {" was": 0.0}) if body.get("top_p", 0.5) < 1 else None

    with FakeServer(intercept=truncating) as server:
        assert len((await RemoteProvider(server.url).next_tokens(Query("red"))).logprobs) == 12


@pytest.mark.parametrize(("api", "how"), [("tgi", {"top_p": 0.9}), ("sglang", {"temperature": 0.7})])
def test_values_that_sampling_settings_changed_are_dropped(api, how):
    [step] = steps_of(api, DOCUMENTED[api], **how)
    assert (step.token.text, step.logprob, step.top) == (" was", None, None)


def test_a_short_unsorted_list_without_the_sampled_token():
    reply = legacy(" key", -9.1, {",": -3.1, " is": -1.6, ".": -2.2})
    assert top_of("openai", reply) == {",": -3.1, " is": -1.6, ".": -2.2, " key": -9.1}
    with FakeServer(intercept=lambda *_: reply) as server:
        assert generate("The", RemoteProvider(server.url), method=PPLMCTS(), max_tokens=1).text == " is"


@pytest.mark.parametrize("mark", ["Ġ", "▁"])
def test_vocabulary_spellings(mark):
    def spelt(word, logprob):
        return {"token": mark + word, "bytes": list((mark + word).encode()), "logprob": logprob}

    reply = completion(" room", {"content": [spelt("room", -0.4) | {"top_logprobs": [spelt("hall", -2)]}]})
    assert text_of(steps_of("openai", reply)) == " room"
    assert top_of("openai", reply) == {" room": -0.4, " hall": -2}


async def test_a_sampled_end_does_not_hide_the_top_list():
    replies = [RECORDED["llamacpppython-eos"]["body"], RECORDED["llamacpppython-eos-forced"]["body"]]
    routes = {
        "/v1/models": {"data": [{"id": "gpt2.gguf", "owned_by": "me"}]},
        "/v1/completions": lambda _: replies.pop(0),
    }
    with FakeServer(routes=routes) as server:
        top = await RemoteProvider(server.url).next_tokens(Query("Advertisements"))
    assert top.logprobs[END] == pytest.approx(-0.043, abs=0.001)
    assert Token(b"\n") in top.logprobs
    assert "logit_bias" in server.bodies[1]


@pytest.mark.parametrize(
    ("api", "prompt"), [("openai-chat", "Hi"), ("openai", [{"role": "user", "content": "Hi"}]), ("auto", "Hi")]
)
def test_no_tree_is_built_on_a_chat_route(api, prompt, caplog):
    routes = {
        "/v1/chat/completions": RECORDED["llamacpp-chat-n-samples"]["body"],
        "/v1/completions": lambda _: failure(404, "Not Found"),
    }
    with FakeServer(routes=routes) as server, RemoteProvider(server.url, api=api) as model:
        result = generate(prompt, model, lambda text: 0.9)
        assert (result.method, result.usage.requests) == ("rerank", server.requests)
        assert "rerank" in caplog.text
        assert all(body["messages"] == [{"role": "user", "content": "Hi"}] for body in server.bodies[1:])
        with pytest.raises(InputError, match="cannot continue"):
            generate(prompt, model, method=PPLMCTS())
    assert server.requests == result.usage.requests


@pytest.mark.parametrize(
    ("api", "owner", "route"),
    [
        ("vllm", "vllm", "/v1/completions"),
        ("sglang", "sglang", "/generate"),
        ("tgi", "m", "/generate"),
        ("ollama", "library", "/api/generate"),
        ("openai", "acme", "/v1/completions"),
    ],
)
def test_each_server_is_recognised_and_gets_ids_where_it_takes_them(api, owner, route):
    routes = {
        "/v1/models": {"data": [{"id": "m", "owned_by": owner}]},
        "/info": {"model_id": "m"},
        "/api/version": {"version": "0.24.0"},
        "/tokenize": {"tokens": [464, 2119]},
        route: DOCUMENTED.get(api, RECORDED["ollama-plain"]["body"]),
    }
    with FakeServer(routes=routes) as server, RemoteProvider(server.url) as model:
        assert generate("The room", model, method=Sample(), max_tokens=2).text == " was was"
        assert asyncio.run(model.capabilities(Meter())).identity.split()[0] == api
    sent = json.dumps(server.bodies[-1])
    assert ("[464, 2119, 373]" if api in ("vllm", "sglang") else "The room was") in sent


def test_vllm_continues_a_chat_from_the_ids_of_its_template():
    def tokenize(body):
        return {"tokens": [1, 5, 6] if "messages" in body else [373] * body["prompt"].count(" ")}

    with FakeServer(routes={"/tokenize": tokenize, "/v1/completions": DOCUMENTED["vllm"]}) as server:
        model = RemoteProvider(server.url, api="vllm", model="m")
        generate([{"role": "user", "content": "Hi"}], model, method=PPLMCTS(wave=1), max_tokens=2)
    assert [body["prompt"] for body in server.bodies[:2]] == [[1, 5, 6], [1, 5, 6, 373]]


def test_azure_gets_its_own_header_and_keeps_its_query():
    path = "/openai/deployments/d"
    with FakeServer(routes={f"{path}/chat/completions": RECORDED["llamacpp-chat-plain"]["body"]}) as server:
        generate("Hi", RemoteProvider(f"{server.url}{path}?api-version=1", api_key="k"), method=Sample())
    assert server.seen[-1][0] == f"{path}/chat/completions?api-version=1"
    assert server.seen[-1][1]["Api-Key"] == "k"
    assert "max_completion_tokens" in server.bodies[0]


@pytest.mark.parametrize("name", ["llamacpp-completion-overflow", "llamacpppython-overflow", "ollama-overflow"])
def test_recorded_overflows(name):
    reply = RECORDED[name]
    assert "shorten the prompt" in str(classify(reply["status"], {}, reply["body"], "here", str))


SAMPLES = [*DOCUMENTED.items(), *((api_of(name), reply["body"]) for name, reply in RECORDED.items())]
SAMPLES += [
    (api, json.loads(exchange["reply"]))
    for api, route in (("vllm", "/v1/completions"), ("sglang", "/generate"))
    for exchange in read_exchanges(api)
    if (exchange["path"], exchange["type"]) == (route, "application/json")
]


@pytest.mark.parametrize("api", APIS)
@settings(max_examples=150)
@given(data=st.data())
def test_a_mutated_reply_gives_a_valid_record_or_one_of_our_errors(api, data):
    body = data.draw(mutated([body for name, body in SAMPLES if name == api.removesuffix("-chat")]))
    assert isinstance(classify(200 if error_in(body) else 400, {}, body, "here", str), BlackboxError)
    try:
        reply = read(api, body)
    except ProviderError:
        return
    assert reply.generated() >= 0
    for choice in reply.choices:
        top, steps = choice.top(with_fragments=False), choice.span(with_fragments=False).steps
        values = [step.logprob for step in steps if step.logprob is not None] + list(
            top.logprobs.values() if top else ()
        )
        assert all(-9999 < value <= 0 for value in values)
        assert all(isinstance(step.token.data, bytes) and isinstance(step.token.id, int | None) for step in steps)
        text_of(steps)
