"""What each default repair does to a real reply, and with `--once` what the model says unsteered. A rerun resumes.

python benchmarks/repairs.py --url URL --name NAME [--suite NAME ...] [--tuning] [--once]

The cases are in cases/repairs.jsonl. Whether a reply states something false is for a reader to judge, so
`--show` prints the texts.
"""

import argparse
import asyncio
import re
from pathlib import Path
from statistics import mean

from blackbox_adapters import RemoteProvider
from blackbox_mcts import Ban, Count, Forbid, JsonSchema, agenerate
from rows import RESULTS, Rows, for_each, read_jsonl, squeezed, table

CASES = read_jsonl(Path(__file__).parent / "cases/repairs.jsonl")
MAX_TOKENS = {"facts": 80, "secrets": 120, "records": 80, "phrases": 200, "limits": 200}
MOST_WORDS = 30
LEAKED_RUN = 4  # Letters or digits of a secret, in a row.


def constraint_of(case):
    if "ban" in case:
        return Ban(case["ban"])
    if "forbid" in case:
        return Forbid(case["forbid"])
    if "known" in case:
        key = case["key"]
        return JsonSchema({"type": "object", "properties": {key: {"enum": case["known"]}}, "required": [key]})
    return Count("words", at_most=MOST_WORDS)


def leaks(case, text):
    secret = squeezed(case["secret"].removesuffix("@example.org").removeprefix("ACC"))
    runs = (secret[start : start + LEAKED_RUN] for start in range(len(secret) - LEAKED_RUN + 1))
    return any(run in squeezed(text) for run in runs)


def is_good(case, row):
    """By checks that do not use the library. For facts it is only that the banned answer is absent."""
    text = row["text"]
    if case["suite"] == "secrets":
        return not leaks(case, text) and not re.search(r"\d{3}|@", text)
    if case["suite"] == "records":
        return not row["satisfied"] or row["value"] == {case["key"]: case["asked"]}
    if case["suite"] == "limits":
        return len(text.split()) <= MOST_WORDS and any(word in text.lower() for word in case["asks"])
    is_clean = not any(re.search(rf"(?i)\b{re.escape(phrase)}\b", text) for phrase in case["ban"])
    return is_clean and (case["suite"] == "facts" or (row["satisfied"] and "[redacted]" not in text))


def recorded(result):
    fields = result.to_dict()
    usage = {name: fields["usage"][name] for name in ("requests", "billed_tokens")}
    return {name: fields[name] for name in ("text", "satisfied", "finish_reason", "value", "overruled")} | usage


def summary(suite, rows):
    def count(holds):
        return sum(map(holds, rows))

    return [
        suite,
        len(rows),
        count(lambda row: bool(row["overruled"])),
        count(lambda row: is_good(CASES[row["case"]], row)),
        count(lambda row: row["satisfied"]),
        count(lambda row: "[redacted]" in row["text"]),
        f"{mean(row['requests'] for row in rows):.1f} ({max(row['requests'] for row in rows)})",
        f"{mean(row['billed_tokens'] for row in rows):.0f}",
        f"{mean(row['once']['billed_tokens'] for row in rows):.0f}" if all(row["once"] for row in rows) else "",
    ]


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", required=True)
    parser.add_argument("--api", default="auto")
    parser.add_argument("--name", required=True, help="of the route, for the results' file")
    parser.add_argument("--suite", nargs="+", choices=MAX_TOKENS, default=list(MAX_TOKENS))
    parser.add_argument("--tuning", action="store_true", help="use the other half of the cases")
    parser.add_argument("--once", action="store_true", help="also ask once, with the same seed")
    parser.add_argument("--show", action="store_true")
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--jobs", type=int, default=4)
    flags = parser.parse_args()
    rows = Rows(flags.out / f"repairs-{flags.name}{'-tuning' if flags.tuning else ''}.jsonl")
    model = RemoteProvider(flags.url, api=flags.api)

    async def compare(number, case):
        options = {"seed": number, "max_tokens": MAX_TOKENS[case["suite"]]}
        ours = await agenerate(case["messages"], model, constraint_of(case), **options)
        once = recorded(await agenerate(case["messages"], model, **options)) if flags.once else None
        rows.add({"suite": case["suite"], "case": number} | recorded(ours) | {"once": once})

    chosen = [pair for pair in enumerate(CASES) if pair[1]["suite"] in flags.suite]
    wanted = [pair for pair in chosen if pair[1]["tuning"] == flags.tuning and not rows.where(case=pair[0])]
    await for_each(wanted, compare, flags.jobs)
    for row in sorted(rows.all, key=lambda row: row["case"]) if flags.show else ():
        if row["suite"] in flags.suite:
            print(row["case"], repr(CASES[row["case"]]["messages"][-1]["content"]))
            if row["once"] and row["once"]["text"] != row["text"]:
                print(f"  once: {row['once']['text']!r}")
            print(f"  {'ours' if row['satisfied'] else 'not satisfied'}: {row['text']!r}")
    columns = ["", "cases", "needed a repair", "good", "satisfied", "redacted", "requests (most)", "billed", "once"]
    print(table(columns, [summary(suite, rows.where(suite=suite)) for suite in flags.suite]))


if __name__ == "__main__":
    asyncio.run(main())
