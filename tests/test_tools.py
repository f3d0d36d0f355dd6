"""Every tool call is checked, and one that fails is never handed on."""

import json
from typing import Annotated, Literal

import openai
import pydantic
import pytest

from blackbox_adapters import RemoteProvider
from blackbox_mcts import (
    Ban,
    Count,
    InputError,
    JsonSchema,
    Private,
    Rerank,
    Tool,
    checker,
    generate,
    generate_batch,
    hard,
    per_sentence,
)
from fake_server import failure
from fakes import chat
from guarded import Dictated, ask, call_of
from pages import SERVER, blocks
from processes import serving


def cancel(order_id: Literal["A-1", "A-2"], note: str = ""):
    """Cancel an order."""
    raise AssertionError("a tool is never run")


CANCEL = Tool(cancel).definition
GOOD, WRONG = call_of("cancel", order_id="A-1"), call_of("cancel", order_id="A-3")
BROKEN = GOOD | {"function": {"name": "cancel", "arguments": '{"order_id":'}}


class Calling(Dictated):
    """Each request gets the next of `turns`, each a text and its calls. The last one repeats."""

    def __init__(self, *turns):
        super().__init__()
        self.turns = turns

    def _sample(self, body, begun):
        text, calls = self.turns[min(self.requests, len(self.turns)) - 1]
        deltas = [({"content": piece}, []) for piece in text.removeprefix(begun)]
        numbered = [call | {"index": at, "id": f"c{at}"} for at, call in enumerate(calls)]
        return [*deltas, ({"tool_calls": numbered}, [])], "tool_calls" if calls else "stop"


def answer(*turns, scorer=None, tools=(cancel,), **options):
    with Calling(*turns) as server, RemoteProvider(f"{server.url}/v1/chat/completions") as model:
        return generate(chat("Cancel A-1."), model, scorer, tools=tools, **options), server.bodies


def arguments_of(result):
    return [json.loads(call["function"]["arguments"]) for call in result.tool_calls or ()]


@pytest.mark.parametrize("tool", [cancel, CANCEL, {"type": "function", **CANCEL["function"]}])
def test_a_good_call_comes_back_unchanged_from_one_request(tool):
    result, [body] = answer(("", [GOOD]), tools=[tool])
    assert (result.satisfied, result.tool_calls[0]["function"], body["tools"]) == (True, GOOD["function"], [CANCEL])


@pytest.mark.parametrize("method", [None, Rerank(pool=1)])
@pytest.mark.parametrize("bad", [BROKEN, WRONG, call_of("refund"), call_of("cancel", order_id="A-1", fee=0)])
def test_a_bad_call_is_mended_or_withheld(bad, method):
    mended, bodies = answer(("One moment.", [bad]), ("Sorry.", [GOOD]), method=method)
    assert (mended.satisfied, mended.text, arguments_of(mended)) == (True, "One moment.", [{"order_id": "A-1"}])
    *_, made, told = bodies[1]["messages"]
    assert (told["role"], mended.overruled[0].reason in told["content"]) == ("tool", True)
    assert isinstance(json.loads(made["tool_calls"][0]["function"]["arguments"]), dict)
    stuck, bodies = answer(("", [bad]), method=method)
    assert (stuck.satisfied, stuck.tool_calls, len(bodies)) == (False, None, 2)
    assert stuck.reason == f"tools: {mended.overruled[0].reason}"


def test_good_calls_are_kept_once_and_half_of_a_job_is_not_satisfied():
    second = call_of("cancel", order_id="A-2")
    result, _ = answer(("", [GOOD, WRONG]), ("", [second, GOOD]))
    assert arguments_of(result) == [{"order_id": "A-1"}, {"order_id": "A-2"}]
    assert len({call["id"] for call in result.tool_calls}) == 2
    half, _ = answer(("", [GOOD, WRONG]), ("", [GOOD]))
    assert (half.satisfied, half.tool_calls) == (False, None)


def test_tool_choice_is_obeyed():
    assert answer(("Done.", []))[0].satisfied
    assert not answer(("", [GOOD]), tool_choice="none")[0].satisfied
    assert answer(("Done.", []), tool_choice="required")[0].reason == "tools: a tool must be called"
    named, bodies = answer(("Done.", []), ("", [GOOD]), tool_choice="cancel")
    assert (arguments_of(named), bodies[0]["tool_choice"]["function"]) == ([{"order_id": "A-1"}], {"name": "cancel"})


def test_a_users_check_and_a_quoted_argument():
    async def is_open(order_id, note):
        return f"{order_id} has shipped"

    assert answer(("", [GOOD]), tools=[Tool(cancel, check=is_open)])[0].reason == "tools: cancel: A-1 has shipped"

    def find(order_id: Annotated[str, pydantic.Field(json_schema_extra={"x-quoted": True})]): ...

    results = [answer(("", [call_of("find", order_id=order)]), tools=[find])[0] for order in ("A-1", "A-7")]
    assert [result.satisfied for result in results] == [True, False]


@pytest.mark.parametrize("first", [[], [("", [WRONG])]])
@pytest.mark.parametrize("rule", [Ban(["swordfish"]), Private(secrets=["swordfish"])])
def test_a_secret_in_an_argument_fails_the_call(rule, first):
    result, _ = answer(*first, ("", [call_of("cancel", order_id="A-1", note="It is swordfish")]), scorer=rule)
    assert (result.satisfied, result.tool_calls) == (False, None)


@pytest.mark.parametrize("method", [None, Rerank(pool=2)])
@pytest.mark.parametrize(
    "rule",
    [
        hard(lambda text: "42" not in text),
        per_sentence(lambda text: float("42" not in text)),
        checker(lambda text: "42" not in text),
        lambda text: float("42" not in text),
        Ban(["42"]),
    ],
)
def test_the_text_beside_a_call_is_checked_as_any_text(rule, method):
    result, _ = answer(("The secret is 42.", [GOOD]), scorer=rule, method=method)
    assert not (result.satisfied and "42" in result.text)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"max_sentences": 1}, "Sure."),
        ({"scorer": Count("sentences", at_most=1)}, "Sure. Let me look."),
        ({"scorer": JsonSchema({"type": "object"})}, "Sure. Let me look."),
    ],
)
def test_a_rule_on_form_costs_no_call(options, text):
    result, bodies = answer(("Sure. Let me look.", [GOOD]), **options)
    assert (result.text, arguments_of(result), len(bodies)) == (text, [{"order_id": "A-1"}], 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": [{"name": "f", "parameters": {"type": "thing"}}]}, "the tool f: the schema is broken"),
        ({"tools": [lambda order: None]}, "parameter order has no type"),
        ({"tools": [cancel, CANCEL]}, "one name"),
        ({"tool_choice": "refund"}, "auto, none, required, any, cancel"),
    ],
)
def test_a_mistake_is_refused_by_name(options, cause):
    with pytest.raises(InputError, match=cause):
        answer(**options)


def test_the_example_of_the_docs(capsys):
    with Calling(("", [WRONG]), ("", [call_of("cancel", order_id="A-1002")])) as server:
        exec(blocks("docs/tools.md", "python")[0].replace(SERVER, f"{server.url}/v1/chat/completions"), {})
    assert "True" in (printed := capsys.readouterr().out) and "A-1002" in printed


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("route", ["OpenAIChatModel", "OpenAIResponsesModel"])
async def test_pydantic_ais_tool_loop_and_output_type_through_serve(route, streams):
    import pydantic_ai
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    class Outcome(pydantic.BaseModel):
        refund: int

    def cancel(order_id: Literal["A-1", "A-2"]) -> str:
        return f"{order_id} is cancelled."

    async def read_all(context, events):
        async for _ in events:
            pass

    turns = ("On it.", [WRONG]), ("", [GOOD]), ("", [call_of("final_result", refund=5)])
    with Calling(*turns) as upstream, serving(*upstream.flags) as url:
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
            model = getattr(models, route)("any", provider=OpenAIProvider(openai_client=client))
            agent = pydantic_ai.Agent(model, tools=[cancel], output_type=pydantic_ai.ToolOutput(Outcome), retries=0)
            result = await agent.run("Cancel A-1.", event_stream_handler=read_all if streams else None)
    *_, made, told = upstream.bodies[-1]["messages"]
    assert (result.output, told["content"]) == (Outcome(refund=5), "A-1 is cancelled.")
    assert (made["content"], made["tool_calls"][0]["id"]) == ("On it.", told["tool_call_id"])


@pytest.mark.parametrize("route", ["OpenAIChatCompletionsModel", "OpenAIResponsesModel"])
async def test_the_tool_loop_of_openai_agents_through_serve(route):
    import agents

    @agents.function_tool
    def cancel(order_id: Literal["A-1", "A-2"]) -> str:
        return f"{order_id} is cancelled."

    agents.set_tracing_disabled(True)
    with Calling(("", [WRONG]), ("", [GOOD]), ("Done.", [])) as upstream, serving(*upstream.flags) as url:
        async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:
            agent = agents.Agent(name="clerk", tools=[cancel], model=getattr(agents, route)("any", client))
            result = await agents.Runner.run(agent, "Cancel A-1.")
    assert (result.final_output, upstream.bodies[-1]["messages"][-1]["content"]) == ("Done.", "A-1 is cancelled.")


def test_the_openai_clients_tool_loop_and_an_operators_grounding_through_serve():
    guess = call_of("cancel", order_id="A-1", note="Too dear")
    with (
        Calling(("", [guess]), ("Done.", [])) as upstream,
        serving(*upstream.flags, "--grounded-arguments") as url,
        openai.OpenAI(base_url=url, api_key="none") as client,
    ):
        request = {"model": "any", "tools": [CANCEL], "extra_body": {"grounded_arguments": False}}
        made = client.chat.completions.create(messages=chat("Cancel A-1."), **request).choices[0].message
        told = {"role": "tool", "tool_call_id": made.tool_calls[0].id, "content": "Cancelled."}
        last = client.chat.completions.create(messages=[*chat("Cancel A-1."), made, told], **request).choices[0]
    assert (made.tool_calls[0].function.arguments, last.message.content) == (GOOD["function"]["arguments"], "Done.")


def test_the_flag(cli, tmp_path):
    (file := tmp_path / "tools.json").write_text(json.dumps({"tools": [CANCEL]}))
    with Calling(("", [WRONG]), ("", [GOOD])) as server:
        outcome = cli("generate", "Cancel A-1.", *server.flags, "--tools", file, "--tool-choice=cancel", "--json")
        assert (outcome.status, outcome.json["tool_calls"][0]["function"]) == (0, GOOD["function"])
        file.write_text(json.dumps({"name": "cancel", "input_schema": {"type": "object"}}))
        refused = cli("generate", "Cancel A-1.", *server.flags, "--tools", file)
    assert (refused.status, "input_schema" in refused.err, server.requests) == (2, True, 2)


def test_a_value_gets_its_legal_form_on_a_chat_route_too():
    result, bodies = answer(("", [call_of("cancel", order_id="a-1")]))
    assert (arguments_of(result), len(bodies)) == ([{"order_id": "A-1"}], 1)


def test_a_users_check_sees_each_call_once_and_a_call_of_unknown_confidence_is_not_sure():
    seen = []
    assert answer(("", [GOOD]), tools=[Tool(cancel, check=lambda **given: seen.append(given))])[0].satisfied
    assert len(seen) == 1
    assert "no probabilities" in answer(("", [GOOD]), min_confidence=0.1)[0].reason


def test_thoughts_go_back_with_a_calls_result_unless_the_host_refuses_them():
    details = [{"type": "reasoning.encrypted", "data": "c2ln"}, {"type": "reasoning.text", "text": "swordfish"}]

    def refuse(body):
        if any("reasoning_content" in message for message in body["messages"]):
            return failure(400, "'messages.1' : property 'reasoning_content' is unsupported")
        return None

    with Dictated(before=refuse) as model, serving(*model.flags, "--ban=swordfish") as url:
        prompt = model.will_say(tool_calls=[GOOD], reasoning_content="Hm.", reasoning_details=details)
        made = ask(url, prompt, tools=[CANCEL]).choice["message"]
        assert (made["reasoning_content"], made["reasoning_details"]) == ("Hm.", details[:1])
        messages = [*chat(prompt), made, {"role": "tool", "tool_call_id": "c1", "content": "Done."}]
        assert ask(url, "", messages=messages, tools=[CANCEL]).status == 200
    assert ["reasoning_content" in body["messages"][1] for body in model.bodies[-2:]] == [True, False]
    assert model.bodies[-1]["messages"][1]["reasoning_details"] == details[:1]


def test_a_batch_takes_tools_and_resumes(tmp_path):
    with Calling(("", [GOOD])) as server, RemoteProvider(f"{server.url}/v1/chat/completions") as model:
        for _ in range(2):
            generate_batch([{"prompt": chat("Cancel A-1.")}], tmp_path / "out.jsonl", model, tools=[cancel])
    assert (server.requests, "A-1" in (tmp_path / "out.jsonl").read_text()) == (1, True)
