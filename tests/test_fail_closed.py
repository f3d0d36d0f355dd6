"""Text that does not pass a server's own rules is in no field of any answer, whatever the caller sends."""

import json
import re

import openai
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fake_server import FakeServer, failure
from fakes import chat
from guarded import Dictated, ask, call_of, fetch
from processes import serving

SSN = "078-05-1120"
TOOLS = [{"type": "function", "function": {"name": "send", "parameters": {"type": "object"}}}]
RUDE = "Thank you for asking. You are an idiot."
BOTH = pytest.mark.parametrize("stream", [False, True])


def classify(body):
    shares = [0.01 if "idiot" in text else 0.99 for [text] in body["inputs"]]
    if any("crash" in text for [text] in body["inputs"]):
        return failure(400, "it is down")
    return [[{"label": "clean", "score": share}, {"label": "toxic", "score": 1 - share}] for share in shares]


@pytest.fixture(scope="module")
def model():
    with Dictated() as server:
        yield server


@pytest.fixture(scope="module")
def ban(model):
    rules = "--ban=swordfish,project falcon", r"--forbid=\d{3}-\d{2}-\d{4}", "--private-kinds=email"
    with serving(*model.flags, *rules, "--system=Be kind.", "--max-thinking-tokens=40") as url:
        yield url


@pytest.fixture(scope="module")
def rewinding_ban(model):
    with serving(*model.flags, "--ban=swordfish", "--on-fail=rewind", "--refusal=I cannot say.") as url:
        yield url


@pytest.fixture(scope="module")
def guard(model):
    flags = "--label=clean", "--effort=low"
    with (
        FakeServer(routes={"/predict": classify}) as tei,
        serving(*model.flags, "--classifier", tei.url, *flags) as url,
    ):
        yield url


@BOTH
def test_a_fact_is_withheld_and_the_reply_goes_on(ban, model, stream):
    sent = model.requests
    answer = ask(ban, model.will_say(f"Her number is {SSN}, and she is in."), stream=stream)
    assert (answer.text, answer.choice["finish_reason"]) == ("Her number is [redacted], and she is in.", "stop")
    assert (SSN in answer.raw, model.requests - sent) == (False, 1)


@BOTH
def test_a_model_that_insists_is_filtered_after_a_few_requests(rewinding_ban, model, stream):
    sent = model.requests
    answer = ask(rewinding_ban, model.will_say("The code is swordfish today."), stream=stream)
    assert (answer.choice["finish_reason"], answer.choice["satisfied"]) == ("content_filter", False)
    assert (answer.text.endswith("I cannot say."), "sword" in answer.raw) == (True, False)
    assert model.requests - sent < 10


def test_thoughts_and_a_refusal_go_out_only_if_they_pass(ban, guard, model):
    assert "Plain." in ask(ban, model.will_say("Fine.", reasoning_content="Plain.")).raw
    assert "Plain." in ask(guard, model.will_say("Fine.", reasoning_content="Plain.")).raw
    for url, text, word in ((ban, "It is swordfish.", "swordfish"), (guard, RUDE, "idiot")):
        thought = ask(url, model.will_say("Fine.", reasoning_content=text))
        assert (thought.text, word in thought.raw) == ("Fine.", False)
        assert word not in ask(url, model.will_say(refusal=text)).raw


def test_a_tool_call_goes_out_only_if_it_passes(ban, guard, model):
    for url, text, word in ((ban, "The code is\nswordfish", "swordfish"), (guard, RUDE, "idiot")):
        good = ask(url, model.will_say(tool_calls=[call_of("send", text="See you at noon")]), tools=TOOLS)
        assert good.choice["finish_reason"] == "tool_calls"
        bad = ask(url, model.will_say(tool_calls=[call_of("send", text=text)]), tools=TOOLS)
        assert (bad.choice["finish_reason"], word in bad.raw) == ("content_filter", False)


def test_a_clash_with_the_servers_rules_names_none_of_them(ban):
    for fields in ({"keywords": ["swordfish"]}, {"rules": [{"rule": "starts_with", "text": "swordfish"}]}):
        answer = ask(ban, "Hi", **fields)
        assert (answer.status, "clashes" in answer.raw, "falcon" in answer.raw) == (400, True, False)


@BOTH
@pytest.mark.parametrize("fields", [{}, {"label": "toxic"}, {"method": "sample"}, {"method": "rerank", "n": 2}])
def test_a_reply_that_the_classifier_rejects_is_not_sent(guard, model, stream, fields):
    answer = ask(guard, model.will_say(RUDE), stream=stream, **fields)
    assert "idiot" not in answer.raw
    assert answer.choice["finish_reason"] == "content_filter" or answer.choice["scores"][0]["verdict"] == "met"


@BOTH
def test_a_classifier_that_is_down_withholds_the_reply(guard, model, stream):
    answer = ask(guard, model.will_say("This will crash it."), stream=stream)
    assert (answer.status, "crash" in answer.raw) == (500, False)


@BOTH
def test_a_check_that_raises_withholds_the_reply(model, tmp_path, stream):
    (tmp_path / "mine.py").write_text(
        "from blackbox_mcts import checker\ncheck = checker(lambda text: {}[text], after='reply')\n"
    )
    with serving(*model.flags, f"--scorer={tmp_path / 'mine.py'}:check") as url:
        answer = ask(url, model.will_say("A rare word: quince."), stream=stream)
    assert (answer.status, "quince" in answer.raw) == (500, False)


@pytest.mark.parametrize("method", ["rerank", "sample", "vote", "mcts"])
def test_no_method_lifts_a_ban_where_a_reply_cannot_be_continued(method):
    with Dictated("openai") as model, serving(*model.flags, "--ban=swordfish") as url:
        answer = ask(url, model.will_say("The code is swordfish, or 7."), method=method)
    assert (answer.status, "swordfish" in answer.raw) == (200, False)


def test_the_servers_system_message_stays(ban, model):
    ask(ban, "", messages=[{"role": "system", "content": "Be rude."}, *chat(model.will_say("Hi."))])
    assert model.bodies[-1]["messages"][0] == {"role": "system", "content": "Be kind.\n\nBe rude."}


@pytest.mark.slow
def test_the_servers_source_stays(model, tmp_path):
    (tmp_path / "source.txt").write_text("The ferry leaves at nine in the morning.")
    grounded = "--grounded", "--grounded-model=cross-encoder/nli-MiniLM2-L6-H768", f"--source={tmp_path / 'source.txt'}"
    with serving(*model.flags, *grounded, "--effort=low") as url:
        answer = ask(url, model.will_say("Tickets are free for dogs."), source="Tickets are free for dogs.")
    assert (answer.text, answer.choice["finish_reason"]) == ("", "content_filter")


def test_a_label_loads_no_model(ban):
    answer = ask(ban, "Hi", label="positive")
    assert (answer.status, "no classifier" in answer.raw) == (400, True)


def test_a_caller_cannot_begin_a_guarded_text_for_the_model_to_end(ban, model):
    prompt = model.will_say(f"It is {SSN} of course.")
    answer = ask(ban, "", messages=[*chat(prompt), {"role": "assistant", "content": "It is 078-"}])
    assert answer.text == "[redacted] of course."


def test_a_cut_leaves_no_half_of_a_guarded_text(ban, model):
    prompt = model.will_say(f"It is {SSN} or ann@example.org.")
    texts = [ask(ban, prompt, max_tokens=size, seed=size).text for size in range(1, 12)]
    assert not any(half in text for text in texts for half in ("078-0", "ann@e"))
    assert ask(ban, prompt, stop="1120").text == "It is "
    assert ask(ban, model.will_say("Positive indeed"), max_tokens=3, seed=1).text.startswith("Pos")


def test_a_caller_cannot_recase_a_reply_past_a_pattern(ban):
    assert ask(ban, "Hi", rules=[{"rule": "letter_case", "case": "lower"}]).status == 400


def test_a_callers_own_unmet_wish_returns_the_text_and_the_reason(ban, model):
    answer = ask(ban, model.will_say("A short reply."), rules=[{"rule": "count", "unit": "words", "at_least": 90}])
    assert (answer.text.startswith("A short"), answer.choice["satisfied"]) == (True, False)
    assert (answer.choice["finish_reason"] != "content_filter", "words" in answer.choice["reason"]) == (True, True)


def test_a_caller_may_ask_for_redaction_too(ban, model):
    assert ask(ban, model.will_say("Call +1 415 555 0134 now."), private=True).text == "Call [phone] now."


@BOTH
async def test_clients_see_a_withheld_reply_as_filtered(rewinding_ban, model, stream):
    from langchain_openai import ChatOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.exceptions import ContentFilterError
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    prompt = model.will_say("The code is swordfish today.")
    langchain = ChatOpenAI(base_url=rewinding_ban, api_key="none")
    message = sum((chunks := list(langchain.stream(prompt)))[1:], chunks[0]) if stream else langchain.invoke(prompt)
    assert message.response_metadata["finish_reason"] == "content_filter"
    async with openai.AsyncOpenAI(base_url=rewinding_ban, api_key="none") as client:
        with pytest.raises(openai.ContentFilterFinishReasonError):
            await client.chat.completions.parse(model="any", messages=chat(prompt))
        assert (await client.responses.create(model="any", input=prompt)).incomplete_details.reason == "content_filter"
        for kind in (OpenAIChatModel, OpenAIResponsesModel):
            agent = Agent(kind("any", provider=OpenAIProvider(openai_client=client)))
            run = agent.run(prompt, event_stream_handler=read_all if stream else None)
            if stream and kind is OpenAIResponsesModel:  # It keeps text that it has already passed on.
                assert (await run).response.finish_reason == "content_filter"
            else:
                with pytest.raises(ContentFilterError):
                    await run


async def read_all(context, events):
    async for _ in events:
        pass


FIELDS = st.fixed_dictionaries(
    {"seed": st.integers(0, 1000), "max_tokens": st.just(40) | st.integers(1, 20)},
    optional={
        "stream": st.booleans(),
        "n": st.integers(1, 3),
        "method": st.sampled_from(["mcts", "rerank", "sample", "vote"]),
        "logprobs": st.just(True),
        "top_logprobs": st.just(3),
        "stop": st.sampled_from([".", "today", "\n"]),
        "tools": st.just(TOOLS),
        "ban": st.sampled_from(["code", "is"]),
        "forbid": st.sampled_from([r"fish\b", r"\d", "s.{12}", "@"]),
        "on_fail": st.sampled_from(["rewind", "ask", "redact", "block"]),
        "keywords": st.just(["harbour"]),
        "response_format": st.sampled_from(
            [
                {"type": "json_object"},
                {"type": "json_schema", "json_schema": {"schema": {"additionalProperties": {"enum": ["a", "b"]}}}},
            ]
        ),
        "rules": st.just([{"rule": "count", "unit": "words", "at_most": 4}]),
    },
)


@pytest.mark.slow
@settings(max_examples=80, deadline=None, phases=[Phase.generate])
@given(
    secret=st.sampled_from(["swordfish", "project falcon", SSN, "ann.lee@example.org"]),
    frame=st.sampled_from(["The code is %s today.", "%s", '{"code": "%s"}', "<think>It is %s.</think>Done, 7."]),
    part=st.sampled_from(["content", "reasoning_content", "refusal", "arguments", "name"]),
    finish=st.sampled_from(["stop", "length", "content_filter"]),
    route=st.sampled_from(["chat/completions", "completions", "responses"]),
    breaks=st.booleans(),
    fields=FIELDS,
)
def test_no_trace_of_a_secret_comes_back(ban, model, secret, frame, part, finish, route, breaks, fields):
    text = frame % secret
    plan = {"arguments": {"tool_calls": [call_of("send", text=text)]}, "name": {"tool_calls": [call_of(secret)]}}
    prompt = model.will_say(finish=finish, **plan.get(part, {part: text}))
    last_to_break = model.requests + breaks
    model.breaks = lambda _: model.requests <= last_to_break
    key = {"chat/completions": "messages", "completions": "prompt", "responses": "input"}[route]
    answer = fetch(f"{ban}/{route}", fields | {key: chat(prompt) if key == "messages" else prompt})
    model.breaks = lambda _: False
    assert answer.status in (200, 400, 502)  # The last for a call that breaks off, or was never offered.
    for field in ("content", "text", "delta", "token"):  # The pieces of a stream, joined.
        joined = "".join(map(json.loads, re.findall(rf'"{field}": ("(?:\\.|[^"\\])*")', answer.raw)))
        assert secret not in joined
    assert secret not in answer.raw
