"""Hosted chat models, against mocks written from each service's source or documents."""

import json
import math

import pytest
from aiohttp import web

from blackbox_adapters import RemoteProvider
from blackbox_adapters.remote.endpoint import Endpoint
from blackbox_adapters.remote.services import service_by_host
from blackbox_mcts import (
    MCTS,
    Ban,
    Budget,
    InputError,
    JsonSchema,
    Keywords,
    ProviderError,
    Query,
    Rerank,
    Sample,
    Sampling,
    generate,
)
from fake_chat import LISTINGS, FakeChat
from fake_server import FakeServer, completion, failure
from fakes import Says, chat

START = "The old man walked down the long road and saw a"
STORY = {f"{START} tapestry of stars.": 0.7, f"{START} field of stars.": 0.3}
CLEAN = f"{START} field of stars."
CONTINUING = [name for name in LISTINGS if name != "openai"]
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def ask(server, scorer=None, prompt=None, *, provider=None, **options):
    with provider or RemoteProvider(f"{server.url}/v1/chat/completions") as model:
        return generate(prompt or chat(), model, scorer, **{"temperature": 0, "seed": 0} | options)


def begun(server):
    return [each["messages"][-1]["content"] for each in server.bodies if each["messages"][-1]["role"] == "assistant"]


@pytest.mark.parametrize("service", CONTINUING)
def test_a_reply_is_rewound_through_a_final_assistant_message(service):
    with FakeChat(STORY, service) as server:
        result = ask(server, Ban(["tapestry"]))
    checks = 2 * (service in ("ollama", "tgi", "openrouter"))
    assert (result.text, result.satisfied, result.usage.requests) == (CLEAN, True, 2 + checks)
    assert begun(server)[-1] == f"{START} field"


@pytest.mark.parametrize("service", LISTINGS)
def test_a_good_reply_is_one_request(service):
    with FakeChat(CLEAN, service) as server:
        assert (ask(server, Ban(["tapestry"])).text, server.requests) == (CLEAN, 1)


@pytest.mark.parametrize("service", ["vllm", "mistral"])
def test_without_log_probabilities_it_samples_again_from_the_kept_text(service):
    with FakeChat(STORY, service, logprobs=False) as server:
        assert ask(server, Ban(["tapestry"]), temperature=0.9, seed=4).text == CLEAN
    assert START in begun(server)


@pytest.mark.parametrize("service", ["ollama", "openrouter", "sglang"])
def test_a_server_that_does_not_honour_it_is_found_out_and_nothing_is_glued(service):
    with FakeChat(STORY, service, honours=False) as server:
        result = ask(server, Ban(["tapestry"]))
    assert (result.text, result.satisfied, len(begun(server))) == (CLEAN, True, 1)


def test_a_refused_prefill_falls_back_to_whole_replies():
    def before(body):
        return (
            failure(400, "This model does not support assistant message prefill.")
            if len(body["messages"]) > 1
            else None
        )

    with FakeChat(STORY, "openrouter", before=before) as server:
        assert ask(server, Ban(["tapestry"])).text == CLEAN


def test_a_string_prompt_is_a_users_message_once_deepseek_refuses_completions():
    with FakeChat(STORY, "deepseek") as server:
        result = ask(server, Ban(["tapestry"]), "Tell a story ", provider=RemoteProvider(server.url))
    assert (result.text, server.bodies[1]["messages"]) == (CLEAN, chat("Tell a story "))


def test_a_model_that_cannot_continue_is_hung_up_on_and_told_why():
    def replies(body):
        return CLEAN if "'tapestry' is banned" in body["messages"][-1]["content"] else f"A tapestry{' and so on' * 50}."

    with FakeChat(replies, pace=0.005) as server:
        result = ask(server, Ban(["tapestry"]))
    assert (result.text, result.prompt, server.requests, begun(server)) == (CLEAN, chat(), 2, [])
    assert server.generated_tokens < 60
    assert len({each["prompt_cache_key"] for each in server.bodies}) == 1


def test_under_a_soft_scorer_it_stops_at_the_first_good_reply():
    def starry(text):
        return 0.9 if "field" in text else 0.1

    with FakeChat(STORY) as server:
        results = [ask(server, starry, temperature=1, seed=seed) for seed in range(8)]
    assert ({each.text for each in results}, min(each.usage.requests for each in results)) == ({CLEAN}, 1)
    assert server.requests < 8 * 8


@pytest.mark.parametrize("service", CONTINUING)
def test_a_users_own_final_assistant_message_is_continued(service):
    prompt = [*chat(), {"role": "assistant", "content": f"{START} tapestry of"}]
    with FakeChat(STORY, service) as server:
        assert ask(server, None, prompt).text == " stars."


def test_and_where_it_cannot_be_the_model_is_asked_to_and_its_repeat_is_cut():
    with FakeChat(CLEAN) as server:
        assert ask(server, None, [*chat(), {"role": "assistant", "content": START}]).text == " field of stars."
    assert [each["role"] for each in server.bodies[0]["messages"]] == ["user", "assistant", "user"]


def refusing(*names, status=400, param=True):
    def before(body):
        name = next((name for name in names if name in body), None)
        return name and failure(
            status, f"Unsupported parameter: '{name}' is not supported.", param=name if param else None
        )

    return before


@pytest.mark.parametrize("method", [MCTS(), Rerank(pool=4)])
@pytest.mark.parametrize("param", [True, False])
def test_a_refused_field_is_dropped_or_renamed_and_never_sent_again(method, param):
    refused = "max_tokens", "temperature", "top_p", "logprobs"
    with FakeChat(CLEAN, "ollama", before=refusing(*refused, param=param)) as server:
        model = RemoteProvider(f"{server.url}/v1/chat/completions")
        assert ask(server, provider=model, method=method, temperature=0.5).text == CLEAN
        assert sum(any(name in body for name in refused) for body in server.bodies) == len(refused)
        assert ask(server, provider=model).usage.requests == 1
    assert (server.bodies[-1]["max_completion_tokens"], server.bodies[-1]["stream"]) == (2048 + 2048, True)


def test_a_field_of_the_users_own_is_not_dropped():
    with FakeChat(CLEAN, before=refusing("top_p")) as server, pytest.raises(ProviderError, match="top_p"):
        ask(server, provider=RemoteProvider(f"{server.url}/v1/chat/completions", extra_body={"top_p": 0.5}))


def test_a_403_is_not_always_about_the_key():
    with FakeChat(
        CLEAN,
        before=lambda body: (
            failure(403, "You are not allowed to request logprobs from this model") if "logprobs" in body else None
        ),
    ) as server:
        assert ask(server).text == CLEAN
    overflow = failure(403, "Input token count + max_tokens parameter must be less than the context length")
    with FakeChat(CLEAN, before=lambda _: overflow) as server, pytest.raises(InputError, match="too long"):
        ask(server)


def test_mistrals_name_for_the_seed_and_its_chunks():
    def before(body):
        if "seed" in body:
            detail = [{"type": "extra_forbidden", "loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]
            return web.json_response({"object": "error", "message": {"detail": detail}}, status=422)
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
        return {"content": [thought, {"type": "text", "text": "Yes."}]}, "stop"

    with FakeChat(CLEAN, "mistral", before=before) as server:
        result = ask(server)
    assert (result.text, result.reasoning, server.bodies[1]["random_seed"]) == ("Yes.", "Hm.", server.bodies[0]["seed"])


def test_a_least_length_is_learnt_and_the_probe_says_what_the_bill_will_be(cli):
    def before(body):
        too_short = failure(400, "integer below minimum value. Expected a value >= 16", param="max_completion_tokens")
        return too_short if body["max_completion_tokens"] < 16 else refusing("top_p")(body)

    with FakeChat(CLEAN, before=before) as server:
        found = cli("probe", "--url", server.url, "--json").json
    assert (found["api"], found["chat"]["continues"], found["refused_fields"]) == ("openai-chat", False, ["top_p"])
    assert ("whole new one" in found["bill"][1], "--price-cached" in found["bill"][-1]) == (True, True)
    with FakeChat(CLEAN, "mistral") as server:
        shown = cli("probe", "--url", server.url).out
    assert all(part in shown for part in ("chat continues              yes", "Hanging up does not stop"))


@pytest.mark.parametrize("method", [MCTS(), Rerank(pool=1)])
@pytest.mark.parametrize("service", ["openai", "deepseek"])
def test_thoughts_get_an_allowance_of_their_own(service, method):
    def before(body):
        room = body.get("max_tokens") or body["max_completion_tokens"]
        shown = {"reasoning_content": "Hm."} if service == "deepseek" else {}
        usage = {"completion_tokens": min(room, 102), "completion_tokens_details": {"reasoning_tokens": min(room, 100)}}
        return (
            (shown | {"content": "Yes."}, "stop", usage) if room > 100 else (shown | {"content": ""}, "length", usage)
        )

    with FakeChat(CLEAN, service, before=before) as server:
        enough, short = (ask(server, max_tokens=20, max_thinking_tokens=most, method=method) for most in (200, 50))
    assert (enough.text, enough.satisfied, enough.usage.reasoning_tokens) == ("Yes.", True, 120)
    assert (short.text, short.satisfied, "max_thinking_tokens" in short.reason) == ("", False, True)


def thinking_unseen(body):
    """Its thoughts take 18 tokens."""
    room = body["max_completion_tokens"] - 18
    usage = {"completion_tokens": 18 + min(room, 3), "completion_tokens_details": {"reasoning_tokens": 18}}
    return ({"content": "Yes, it is."}, "stop", usage) if room >= 3 else ({"content": "Yes,"}, "length", usage)


def test_an_answer_that_hidden_thoughts_cut_short_is_asked_for_again_or_called_that():
    with FakeChat(CLEAN, before=thinking_unseen) as server:
        again, streamed = (ask(server, max_tokens=20, on_progress=watch) for watch in (None, repr))
    assert (again.text, again.satisfied, again.usage.requests) == ("Yes, it is.", True, 2)
    assert (streamed.text, streamed.satisfied, "thoughts used up" in streamed.reason) == ("Yes,", False, True)


@pytest.mark.parametrize("method", [None, Rerank(pool=1)])
def test_a_model_that_refuses_top_p_is_given_room_to_think_at_once(method):
    with FakeChat(CLEAN, before=lambda body: refusing("top_p")(body) or thinking_unseen(body)) as server:
        result = ask(server, max_tokens=20, on_progress=repr, method=method, temperature=0.5)
    assert (result.text, result.usage.reasoning_tokens) == ("Yes, it is.", 18)


def test_an_answer_that_shown_thoughts_cut_short_is_not_streamed():
    def before(body):
        has_room = body["max_completion_tokens"] > 20
        return {
            "reasoning": "Let me see now.",
            "content": "Yes, it is." if has_room else "No",
        }, "stop" if has_room else "length"

    streamed = []
    with FakeChat(CLEAN, before=before) as server:
        result = ask(server, max_tokens=20, on_progress=lambda progress: streamed.append(progress.committed))
    assert (result.text, "No" in streamed) == ("Yes, it is.", False)


@pytest.mark.parametrize("method", [MCTS(), Sample(), Rerank(pool=3)])
@pytest.mark.parametrize("scorer", [None, Keywords(["stars"]), lambda text: 0.9])
@pytest.mark.parametrize(
    ("message", "finish", "reported", "cause"),
    [
        ({"refusal": "I can't help."}, "stop", "refusal", "I can't help."),
        ({"content": "Well"}, "content_filter", "content_filter", "filter"),
    ],
)
def test_a_refusal_or_a_filter_is_reported_and_not_worked_around(method, scorer, message, finish, reported, cause):
    with FakeChat(CLEAN, "vllm", before=lambda _: (message, finish)) as server:
        result = ask(server, scorer, method=method)
    assert (result.finish_reason, result.satisfied, cause in result.reason) == (reported, False, True)
    assert server.requests == (method.pool if isinstance(method, Rerank) else 1)


def test_a_reply_that_the_service_gave_up_on_is_asked_for_again():
    outcomes = iter([({"content": ""}, "insufficient_system_resource")])
    with FakeChat(CLEAN, "deepseek", before=lambda _: next(outcomes, None)) as server:
        assert (ask(server).text, server.requests) == (CLEAN, 2)


@pytest.mark.parametrize("scorer", [None, JsonSchema({"type": "object"}) * Keywords(["stars"]), lambda text: 0.1])
def test_a_tool_call_owes_nothing_and_is_cached(scorer, tmp_path):
    with FakeChat(CLEAN, before=lambda _: ({"content": None, "tool_calls": [CALL]}, "tool_calls")) as server:
        for _ in range(2):
            result = ask(server, scorer, request_fields={"tools": TOOLS}, cache=tmp_path / "cache")
            assert (result.tool_calls, result.finish_reason, result.satisfied) == ([CALL], "tool_calls", True)
    assert [body["tools"] for body in server.bodies] == [TOOLS]


def test_parts_calls_results_and_images_pass_through():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    prompt = [
        {"role": "user", "content": [{"type": "text", "text": "Where?"}, image]},
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "Cold."},
    ]
    with FakeChat(STORY, "vllm") as server:
        result = ask(server, Ban(["tapestry"]), prompt, provider=RemoteProvider(server.url))
    assert (result.text, [body["messages"][:3] for body in server.bodies]) == (CLEAN, [prompt] * 2)
    assert "Cold." in result._repr_html_()
    parts = [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]
    assert generate(parts, Says("Hi.")).prompt == chat("a\nb")
    with pytest.raises(InputError, match="message 1 "):
        generate([{"role": "user", "content": [{"text": "a"}]}], Says("Hi."))


def test_cached_tokens_have_their_price_and_a_dry_run_plans_with_it(cli, toy_scorer_flag):
    with FakeChat(CLEAN) as server:
        ask(server)
        usage = ask(
            server, prompt=chat("word " * 100), budget=Budget(price_in=1e6, price_out=0, price_cached=1e5)
        ).usage
    assert usage.cost == pytest.approx(usage.prompt_tokens - 0.9 * usage.cached_tokens)
    assert usage.cached_tokens == usage.prompt_tokens // 2
    with FakeServer() as server:
        flags = ["generate", "red " * 2000, "--url", server.url, toy_scorer_flag, "--dry-run", "--json"]
        plain, cached = (
            cli(*flags, "--price-in=1", "--price-out=4", *more).json for more in ([], ["--price-cached=0.02"])
        )
    assert (plain["expected"]["cached_tokens"], cached["largest"]["cached_tokens"]) == (0, 0)
    assert cached["expected"]["requests"] > plain["expected"]["requests"]
    assert cached["expected"]["cached_tokens"] == pytest.approx(cached["expected"]["prompt_tokens"] - 2000, rel=0.02)


def test_openrouter_is_not_sent_fields_that_would_only_exclude_upstreams():
    with FakeChat(CLEAN, "openrouter") as server:
        ask(server, provider=RemoteProvider(server.url, extra_body={"provider": {"require_parameters": True}}))
    assert not {"seed", "frequency_penalty", "presence_penalty"} & server.bodies[0].keys()


@pytest.mark.parametrize(
    ("url", "route", "header", "service"),
    [
        ("https://vm.eastus.cloudapp.azure.com", "/v1/chat/completions", "Authorization", None),
        ("https://own.openai.azure.com/", "/openai/v1/chat/completions", "Api-Key", "openai"),
        ("https://eu.api.openai.com/v1", "/v1/chat/completions", "Authorization", "openai"),
        ("https://api.deepseek.com/beta", "/beta/chat/completions", "Authorization", "deepseek"),
    ],
)
def test_what_a_hosts_name_says(url, route, header, service):
    endpoint = Endpoint(url, key="k", headers={}, proxy="")
    assert (endpoint.url("chat/completions").path, [*endpoint.headers], service_by_host(endpoint)) == (
        route,
        [header],
        service,
    )


@pytest.mark.parametrize("said", ["logprobs must be at most 5", "invalid request"])
async def test_a_refused_k_is_not_learnt_as_a_refused_n(said):
    with FakeServer(intercept=lambda _, __, body: failure(400, said) if body["logprobs"] > 5 else None) as server:
        async with RemoteProvider(server.url) as model:
            for _ in range(2):
                assert len(await model.sample(Query("red"), Sampling(4, length=2, seed=0))) == 4
    assert (server.bodies[-1]["n"], server.bodies[-1]["logprobs"]) == (4, 5)


async def test_an_end_token_is_learnt_from_a_reply_that_stops_and_is_never_text():
    def reply(_, __, body):
        tops = [{" a": -1.0, "[END]": -1.5, "<turn|>": -2.0, "<|tool|>": -3.0}]
        token = "[END]" if body["prompt"] == "stop" else " a"
        logprobs = {"tokens": [token], "token_logprobs": [tops[0][token]], "top_logprobs": tops}
        return completion("", logprobs, "stop") if token == "[END]" else completion(token, logprobs)

    with FakeServer(intercept=reply) as server:
        async with RemoteProvider(server.url) as model:
            [ended] = await model.sample(Query("stop"), Sampling(1, length=1, seed=0))
            top = await model.next_tokens(Query("go"))
    assert [step.token.eos for step in ended.steps] == [True]
    assert {(token.text, token.eos) for token in top.logprobs} == {(" a", False), ("", True)}


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
def test_a_template_gets_the_users_fields_and_a_begun_reply(owner):
    asked, ids = [], iter(range(1, 999))

    def tokenize(body):
        asked.append(body)
        return {"tokens": [next(ids), next(ids)]}

    meta = {"finish_reason": {"type": "stop"}, "output_token_logprobs": [[-0.1, 5, " yes"]]}
    routes = {"/v1/models": {"data": [{"id": "m", "owned_by": owner, "max_model_len": 9}]}, "/tokenize": tokenize}
    routes |= {"/generate": {"text": " yes", "meta_info": meta}, "/v1/completions": completion(" yes", None, "stop")}
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    with FakeServer(routes=routes) as server:
        prompt = [*chat(), {"role": "assistant", "content": "I say"}]
        assert ask(server, None, prompt, provider=RemoteProvider(server.url, extra_body=off)).text == " yes"
    templated, sent = [each for each in asked if "messages" in each][-1], server.bodies[0]
    assert templated["chat_template_kwargs"] == off["chat_template_kwargs"]
    if owner == "vllm":
        assert (templated["messages"], templated["continue_final_message"], sent["max_tokens"]) == (prompt, True, 7)
    else:
        assert (templated["messages"], asked[-1]["prompt"], sent["sampling_params"]["max_new_tokens"]) == (
            chat(),
            "I say",
            5,
        )


def sglang(generate_route):
    """SentencePiece: `was` is 7 after a space, and `ing` is 8 without one."""

    def tokenize(body):
        words = {"a was": [1, 7], "a ing": [1, 2, 8]}
        return {"tokens": [words[each] for each in body["prompt"]] if isinstance(body.get("prompt"), list) else [1]}

    models = {"data": [{"id": "m", "owned_by": "sglang"}]}
    return FakeServer(routes={"/v1/models": models, "/tokenize": tokenize, "/generate": generate_route})


async def test_sglangs_top_lists_get_their_spaces_back():
    top = [[-0.5, 7, "was"], [-1.0, 8, "ing"]]
    meta = {"finish_reason": {"type": "length"}, "output_token_logprobs": top[:1], "output_top_logprobs": [top]}
    with sglang({"text": " was", "meta_info": meta}) as server:
        async with RemoteProvider(server.url) as model:
            assert {token.text for token in (await model.next_tokens(Query("It"))).logprobs} == {" was", "ing"}


async def test_sglangs_samples_are_not_copies():
    def copies(body):
        settings = body["sampling_params"]
        word = f" w{settings['sampling_seed']}"
        meta = {"finish_reason": {"type": "length"}, "output_token_logprobs": [[math.log(0.01), 7, word]]}
        return [{"text": word, "meta_info": meta}] * settings["n"]

    with sglang(copies) as server:
        async with RemoteProvider(server.url) as model:
            spans = await model.sample(Query("It"), Sampling(4, length=1, seed=0))
    assert len({span.steps[0].token.text for span in spans}) == 4


async def test_tgis_count_of_the_prompt():
    body = json.dumps({"generated_text": " a", "details": {"finish_reason": "length", "generated_tokens": 1}})
    reply = web.Response(text=body, content_type="application/json", headers={"x-prompt-tokens": "41"})
    with FakeServer(routes={"/generate": reply}) as server:
        async with RemoteProvider(server.url, api="tgi") as model:
            await model.sample(query := Query("It"), Sampling(1, length=1, seed=0, needs_logprobs=False))
    assert query.meter.spent.prompt_tokens == 41
