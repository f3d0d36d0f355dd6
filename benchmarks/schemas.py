"""Whether real schemas are taken, invalid instances rejected, and valid ones left alone.

python benchmarks/schemas.py SUITE BENCH

SUITE is a clone of json-schema-org/JSON-Schema-Test-Suite, and BENCH one of guidance-ai/jsonschemabench.
"""

import argparse
import json
import random
import re
from pathlib import Path

from blackbox_mcts import BlackboxError, Candidate, JsonSchema, LogitProvider, Step, Token, TopTokens, Verdict, generate
from rows import RESULTS, Rows, table

PROMPT = [{"role": "user", "content": "Write the instance."}]


class Sure(LogitProvider):
    """Says one text, in tokens that cross the edges of JSON's own."""

    def __init__(self, text):
        self._tokens = [Token(piece.encode()) for piece in re.findall(r" ?\w{1,6}|\s+|[^\w\s]{1,3}", text)]

    async def next_tokens(self, query):
        return TopTokens({Token(b"", eos=True): 0.0})

    async def stream(self, query, how):
        for token in [*(() if query.tokens else self._tokens), Token(b"", eos=True)]:
            yield Step(token, logprob=0.0, top=TopTokens({token: 0.0}))


def reversed_keys(value):
    if isinstance(value, dict):
        return {key: reversed_keys(value[key]) for key in reversed(value)}
    return list(map(reversed_keys, value)) if isinstance(value, list) else value


def groups(suite, bench):
    folder = suite / "tests/draft2020-12"
    files = [
        *(file for file in folder.glob("*.json") if file.name != "format.json"),
        *folder.glob("optional/format/*.json"),
    ]
    for file in sorted(files):
        for number, group in enumerate(json.loads(file.read_bytes())):
            yield "test suite", f"{file.relative_to(folder)} {number}", group
    files = sorted((bench / "maskbench/data").glob("*.json"))
    random.Random(0).shuffle(files)
    with_instances = ((file.name, group) for file in files if (group := json.loads(file.read_bytes())).get("tests"))
    for _, (name, group) in zip(range(300), with_instances, strict=False):
        yield "jsonschemabench", name, group


def try_out(group):
    own = {"valid": 0, "changed": [], "invalid": 0, "accepted": [], "refused": None, "remote": False}
    try:
        schema = JsonSchema(group["schema"])
    except BlackboxError as error:
        return own | {"refused": str(error), "remote": "not present in a registry" in str(error)}
    for number, test in enumerate(group["tests"]):
        own["valid" if test["valid"] else "invalid"] += 1
        for text in {json.dumps(data, ensure_ascii=False) for data in (test["data"], reversed_keys(test["data"]))}:
            if not test["valid"]:
                own["accepted"] += [number] * (schema.check(Candidate(text)) is Verdict.MET)
                continue
            result = generate(PROMPT, Sure(text), schema, max_tokens=100_000)
            own["changed"] += [number] * (result.text != text or not result.satisfied)
    return own


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("bench", type=Path)
    parser.add_argument("--out", type=Path, default=RESULTS)
    flags = parser.parse_args()
    rows = Rows(flags.out / "schemas.jsonl")
    rows.all = [
        {"set": name, "schema": place} | try_out(group) for name, place, group in groups(flags.suite, flags.bench)
    ]
    rows.save()
    lines = []
    for name in ("test suite", "jsonschemabench"):
        own = rows.where(set=name)
        remote, refused = (sum(bool(row[key]) for row in own) for key in ("remote", "refused"))
        wrong = (
            f"{sum(len(set(row[key])) for row in own)} of {sum(row[of] for row in own)}"
            for key, of in (("accepted", "invalid"), ("changed", "valid"))
        )
        lines.append([name, len(own), remote, refused - remote, *wrong])
    print(table(["", "schemas", "remote references", "other refusals", "invalid accepted", "valid changed"], lines))


if __name__ == "__main__":
    main()
