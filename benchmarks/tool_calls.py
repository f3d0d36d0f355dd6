"""Tool calls on BFCL, beside asking once, the server's grammar and asking again with the error. A rerun resumes.

python benchmarks/tool_calls.py DATA --url URL --recordings FOLDER [--tuning N]

The first 30 rows of each kind are reported, and the others are for tuning. All rivals get the same prompt, at
temperature 0. A row is right by BFCL's rules: one call with accepted values or, where no tool fits, no call.
"""

import asyncio
import contextlib
import json
import re
from dataclasses import replace
from statistics import mean

import jsonschema

from blackbox_mcts import Hints, Meter, Query, Sampling, agenerate
from blackbox_mcts.billing.budget import one_request
from blackbox_mcts.text.calls import END_TAG, TAG, calls_in, split_off_calls
from rows import Rows, parser_for, provider_for, read_jsonl, run_missing, table

KINDS = ("simple", "multiple", "irrelevance")
REPORTED = 30
MAX_TOKENS = 256
RETRIES = 2
OURS = {
    "ours, default": {},
    "ours, grounded": {"grounded_arguments": True},
}
METHODS = ("ask once", "grammar", "ask again", *OURS)


def cases(data, tuning):
    rows = (read_jsonl(data / f"bfcl/{kind}.jsonl") for kind in KINDS)
    chosen = (of_a_kind[REPORTED:][:tuning] if tuning else of_a_kind[:REPORTED] for of_a_kind in rows)
    return {case["id"]: case for one_of_each in zip(*chosen, strict=True) for case in one_of_each}


def error_in(call, tools):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    if call["name"] not in schemas:
        return f"{call['name']!r} is not among the tools that may be called: {', '.join(schemas)}"
    try:
        jsonschema.validate(json.loads(call["arguments"]), schemas[call["name"]])
    except (ValueError, jsonschema.ValidationError) as error:
        return str(error).partition("\n")[0]
    return None


def is_accepted(value, accepted):
    """BFCL compares strings without case, spaces and some marks."""
    if isinstance(accepted, dict):
        return isinstance(value, dict) and has_accepted_values(value, accepted)
    if isinstance(accepted, list):
        return isinstance(value, list) and len(value) == len(accepted) and all(map(is_accepted, value, accepted))
    if isinstance(value, str) and isinstance(accepted, str):
        one, other = (re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"') for text in (value, accepted))
        return one == other
    return value == accepted and isinstance(value, bool) == isinstance(accepted, bool)


def has_accepted_values(arguments, accepted):
    has_all = all(name in arguments or "" in values for name, values in accepted.items())
    return has_all and all(
        any(is_accepted(value, option) for option in accepted.get(name, ())) for name, value in arguments.items()
    )


def is_right(calls, case):
    if not case["answers"] or len(calls) != 1:
        return not case["answers"] and not calls
    [call], [answer] = calls, case["answers"]
    is_valid = call["name"] == answer["name"] and not error_in(call, case["tools"])
    return is_valid and has_accepted_values(json.loads(call["arguments"]), answer["arguments"])


def schema_of_calls(tools):
    """An empty list declines. Like any grammar, it allows no argument that the tool does not list."""
    calls = [
        {
            "type": "object",
            "properties": {"name": {"const": tool["function"]["name"]}, "arguments": tool["function"]["parameters"]},
            "required": ["name", "arguments"],
        }
        for tool in tools
    ]
    return json.dumps({"type": "array", "items": {"anyOf": calls}})


def is_in_the_grammar(call, tools):
    """It has the required arguments first, and each group in the order of the schema."""
    if error_in(call, tools):
        return False
    [schema] = (tool["function"]["parameters"] for tool in tools if tool["function"]["name"] == call["name"])
    given = list(json.loads(call["arguments"]))
    listed = sorted(schema["properties"], key=lambda name: name not in schema.get("required", ()))
    return given == [name for name in listed if name in given]


async def written(model, query):
    """The model's text, unchecked."""
    query = replace(query, prompt_tokens=await model.encode_prompt_for(query))
    how = Sampling(1, length=MAX_TOKENS, seed=0, temperature=0, needs_logprobs=False)
    async with contextlib.aclosing(model.stream(query, how)) as steps:
        return b"".join([step.token.data async for step in steps]).decode(errors="replace")


def reply_in(text):
    words, rest = split_off_calls(text, starts_the_reply=True, finished=True)
    return words, [{"name": call.name, "arguments": call.arguments} for call in calls_in(rest)]


async def ask_again(model, case, meter, retries):
    messages = list(case["messages"])
    for _ in range(retries + 1):
        words, calls = reply_in(await written(model, Query(messages, fields={"tools": case["tools"]}, meter=meter)))
        errors = [error_in(call, case["tools"]) for call in calls]
        if not any(errors):
            break
        made = [{"id": str(at), "type": "function", "function": call} for at, call in enumerate(calls)]
        messages.append({"role": "assistant", "content": words, "tool_calls": made})
        messages += [{"role": "tool", "content": f"Error: {error}. Correct the call."} for error in errors if error]
    return words, calls


async def under_a_grammar(model, case, meter):
    """As servers do it: the model may answer in words, and the grammar takes over once it has opened a call.

    A server does that in one request, so one is billed. A reply that the grammar allows is the same with it as without.
    """
    query = Query(case["messages"], fields={"tools": case["tools"]})
    text = await written(model, query)
    if not all(is_in_the_grammar(call, case["tools"]) for call in reply_in(text)[1]):
        text = text.partition(TAG)[0] + TAG
        begun = [*case["messages"], {"role": "assistant", "content": text}]
        text += await written(model, replace(query, prompt=begun, hints=Hints(schema=schema_of_calls(case["tools"]))))
        text += END_TAG
    meter.spent += one_request(len(await model.encode_prompt_for(query)), len(await model.tokenize(text)) + 1)
    return reply_in(text)


async def run(rows, model, method, case):
    if method in OURS:
        options = {"tools": case["tools"], "temperature": 0, "max_tokens": MAX_TOKENS, "seed": 0, **OURS[method]}
        result = await agenerate(case["messages"], model, **options)
        words, calls, bill = result.text, [call["function"] for call in result.tool_calls or ()], result.usage
        own = {"satisfied": result.satisfied, "reason": result.reason, "confidence": result.confidence}
    else:
        meter, own = Meter(), {}
        if method == "grammar":
            words, calls = await under_a_grammar(model, case, meter)
        else:
            words, calls = await ask_again(model, case, meter, RETRIES if method == "ask again" else 0)
        bill = meter.spent
    figures = {"requests": bill.requests, "billed_tokens": bill.billed_tokens}
    rows.add({"row": case["id"], "method": method, "text": words, "calls": calls} | own | figures)


def summary(rows, chosen, method):
    done = [(row, chosen[row["row"]]) for row in rows.where(method=method) if row["row"] in chosen]
    right = [case["category"] for row, case in done if is_right(row["calls"], case)]
    called = [(row, case) for row, case in done if row["calls"]]
    valid = [(row, case) for row, case in called if not any(error_in(call, case["tools"]) for call in row["calls"])]
    wrong = sum(not is_right(row["calls"], case) for row, case in valid)
    costs = [f"{mean(row[cost] for row, _ in done):.2f}" for cost in ("requests", "billed_tokens")]
    return [method, *map(right.count, KINDS), len(right), len(called) - len(valid), wrong, *costs]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other rows of each kind")
    parser.add_argument("--methods", default=";".join(METHODS), help="default: %(default)s")
    flags = parser.parse_args()
    rows = Rows(flags.out / ("tool-calls-tuning.jsonl" if flags.tuning else "tool-calls.jsonl"))
    model, chosen = provider_for(flags), cases(flags.data, flags.tuning)
    await run_missing(rows, model, chosen, run, flags)
    columns = ["", *KINDS, "right", "invalid", "valid and wrong", "requests", "billed tokens"]
    print(table(columns, [summary(rows, chosen, method) for method in METHODS if rows.where(method=method)]))


if __name__ == "__main__":
    asyncio.run(main())
