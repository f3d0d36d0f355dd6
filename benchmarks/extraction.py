"""Six fields from restaurant descriptions, through a llama-server. A rerun resumes.

python benchmarks/extraction.py DATA --url URL [--only NAME ...] [--tuning N]

The row for `instructor` needs `pip install instructor`.
"""

import asyncio
import contextlib
import json
import random
from statistics import mean
from typing import Literal

import openai
import pydantic

from blackbox_adapters import RemoteProvider
from blackbox_mcts import JsonSchema, agenerate
from rows import Rows, for_each, parser_for, read_jsonl, table

REPORTED = 100
MAX_TOKENS = 160  # For the rivals, whose own default has no end.


class Systems:
    def __init__(self, url, schema):
        self._url, self._schema, self._model = url, schema, RemoteProvider(url)

    async def grammar(self, messages, text):
        wanted = {"type": "json_schema", "json_schema": {"name": "facts", "schema": self._schema}}
        reply = await self._client().chat.completions.create(**self._call(messages), response_format=wanted)
        with contextlib.suppress(ValueError):
            return {"value": json.loads(reply.choices[0].message.content)} | bill_of([reply])
        return {"value": None} | bill_of([reply])

    async def mcts(self, messages, text):
        return await self._ours(messages, JsonSchema(self._schema))

    async def quoted(self, messages, text):
        fields = {
            name: own | {"x-quoted": name != "familyFriendly"} for name, own in self._schema["properties"].items()
        }
        return await self._ours(messages, JsonSchema(self._schema | {"properties": fields}, source=text))

    async def instructor(self, messages, text):
        """With the server's grammar, which is its best mode here."""
        import instructor
        from instructor.core import InstructorError

        kinds = {"name": str, "near": str | None}
        fields = {
            name: (kinds.get(name) or Literal[*own["enum"]], ...) for name, own in self._schema["properties"].items()
        }
        client, replies, value = instructor.from_openai(self._client(), mode=instructor.Mode.JSON_SCHEMA), [], None
        client.on("completion:response", lambda reply: replies.append(reply.model_copy(deep=True)))
        with contextlib.suppress(InstructorError):
            facts = await client.create(**self._call(messages), response_model=pydantic.create_model("Facts", **fields))
            value = facts.model_dump()
        return {"value": value} | bill_of(replies)

    async def _ours(self, messages, schema):
        result = await agenerate(messages, self._model, schema)
        usage = {"requests": result.usage.requests, "billed_tokens": result.usage.billed_tokens}
        return {"value": result.value, "confidence": result.confidence, "forced": result.forced} | usage

    def _client(self):
        return openai.AsyncOpenAI(base_url=f"{self._url}/v1", api_key="unused")

    def _call(self, messages):
        return {"model": "any", "messages": list(messages), "temperature": 0, "max_tokens": MAX_TOKENS}


def bill_of(replies):
    billed = sum(each.usage.completion_tokens + each.usage.prompt_tokens / 4 for each in replies)
    return {"requests": len(replies), "billed_tokens": billed}


def is_right(value, name, fields):
    said, truth = (value or {}).get(name, ""), fields.get(name)
    return said == truth or (isinstance(said, str) and isinstance(truth, str) and said.casefold() == truth.casefold())


def auroc(rows):
    """How often a right value has more confidence than a wrong one."""
    pairs = [
        (row["confidence"][f"/{name}"], right)
        for row in rows
        if row.get("confidence")
        for name, right in row["right"].items()
    ]
    rights, wrongs = ([share for share, right in pairs if right is side] for side in (True, False))
    return f"{mean((a > b) + (a == b) / 2 for a in rights for b in wrongs):.2f}" if pairs else ""


async def main():
    names = ["grammar", "mcts", "quoted", "instructor"]
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other rows")
    flags = parser.parse_args()
    task, cases = json.loads((flags.data / "e2e/task.json").read_text()), read_jsonl(flags.data / "e2e/test.jsonl")
    order = random.Random(0).sample(range(len(cases)), len(cases))
    rows, systems = (
        Rows(flags.out / f"extraction{'-tuning' * bool(flags.tuning)}.jsonl"),
        Systems(flags.url, task["schema"]),
    )

    async def extract(row):
        text, fields = cases[row]["text"], cases[row]["fields"]
        for name in (name for name in flags.only if not rows.where(row=row, method=name)):
            own = await getattr(systems, name)(
                [{"role": "user", "content": task["prompt"].replace("{text}", text)}], text
            )
            right = {field: is_right(own["value"], field, fields) for field in task["schema"]["properties"]}
            rows.add({"row": row, "method": name, "right": right} | own)

    await for_each(zip(order[REPORTED:][: flags.tuning] if flags.tuning else order[:REPORTED]), extract, flags.jobs)
    lines = []
    for name in flags.only:
        own = rows.where(method=name)
        shares = (mean(mean(row["right"].values()) for row in own), mean(all(row["right"].values()) for row in own))
        costs = (mean(row[key] for row in own) for key in ("requests", "billed_tokens"))
        lines.append([name, *(f"{share:.3f}" for share in shares), *(f"{cost:.1f}" for cost in costs), auroc(own)])
    print(table(["", "values right", "rows all right", "requests", "billed tokens", "AUROC"], lines))


if __name__ == "__main__":
    asyncio.run(main())
