"""What the benchmarks of chat replies share: their flags, and a file of rows that a rerun goes on from."""

import argparse
import asyncio
import json
import re
from pathlib import Path

from blackbox_adapters import RemoteProvider, TransformersProvider
from recorded import Recorded

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RESULTS = Path(__file__).parent / "results"


def parser_for(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--url", help="a llama-server (default: --model on the local provider)")
    parser.add_argument("--model", default=SMOLLM2, help="default: %(default)s")
    parser.add_argument("--api", default="auto", help="openai-chat keeps to the server's chat route")
    parser.add_argument("--out", type=Path, default=RESULTS, help="default: benchmarks/results")
    parser.add_argument("--jobs", type=int, default=1, help="prompts at once; times mean something only at 1")
    parser.add_argument("--recordings", type=Path, help="a folder that keeps this model's replies, to replay them")
    return parser


async def for_each(items, work, jobs):
    waiting = iter(items)

    async def worker():
        for item in waiting:
            await work(*item)

    await asyncio.gather(*(worker() for _ in range(jobs)))


async def run_missing(rows, model, cases, run, flags):
    """Each of `--methods` that a case has no row for. They go in turn, so the server has the prompt cached."""

    async def run_all(case):
        for method in flags.methods.split(";"):
            if not rows.where(row=case["id"], method=method):
                await run(rows, model, method, case)

    await for_each([(case,) for case in cases.values()], run_all, flags.jobs)


def provider_for(flags):
    model = RemoteProvider(flags.url, api=flags.api, timeout=900) if flags.url else TransformersProvider(flags.model)
    return Recorded(model, flags.recordings) if flags.recordings else model


def place_of(flags):
    return "server" if flags.url else "local"


def read_jsonl(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").split("\n") if line]


def figures(result):
    usage = ("requests", "generated_tokens", "billed_tokens", "scored_texts", "seconds")
    own = {"text": result.text, "kept_tokens": len(result.tokens), "satisfied": result.satisfied, "score": result.score}
    return own | {"finish_reason": result.finish_reason} | {name: getattr(result.usage, name) for name in usage}


def squeezed(text):
    return re.sub(r"[\W_]", "", text.lower())


def table(columns, lines):
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in (columns, ["---"] * len(columns), *lines))


class Rows:
    """A row names its prompt by number, since the prompts are not ours to publish."""

    def __init__(self, file):
        file.parent.mkdir(parents=True, exist_ok=True)
        self._file = file
        self.all = read_jsonl(file) if file.exists() else []

    def where(self, **wanted):
        return [row for row in self.all if wanted.items() <= row.items()]

    def add(self, row):
        self.all.append(row)
        self.save()

    def save(self):
        unfinished = self._file.with_suffix(".part")
        unfinished.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in self.all), encoding="utf-8")
        unfinished.replace(self._file)
