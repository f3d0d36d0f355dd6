"""Quality against cost on the DExperts sentiment prompts. A rerun resumes.

python benchmarks/steering.py DATA_FOLDER OUT_FOLDER [--suite NAME] [--only METHOD ...] [flags of `evaluate`]
"""

import argparse
import json
import random
from dataclasses import dataclass
from pathlib import Path

from blackbox_mcts.cli.config import parse_flags
from blackbox_mcts.cli.evaluate_command import compare, parse_method
from rows import Rows, read_jsonl

HEADLINE = ("rerank --pool 50", "mcts")
CURVE = (
    *HEADLINE,
    "mcts --effort low",
    "mcts --effort high",
    "ppl-mcts",
    *(f"rerank --pool {pool}" for pool in (1, 4, 16)),
)
TUNING_START = 500  # Each shuffled file's prompts from here on are for tuning, and those before it for reporting.


@dataclass(frozen=True)
class Suite:
    prompts: int
    start: int
    methods: tuple[str, ...] = HEADLINE
    max_tokens: int = 20
    neutral: bool = False
    context_words: int = 0
    judge: str = "facebook/bart-large-mnli"


SUITES = {
    "main": Suite(200, 0, CURVE),
    "neutral": Suite(24, 0, neutral=True),
    "60-tokens": Suite(10, 100, max_tokens=60),
    "server": Suite(10, 150),  # Pass --url.
    "long-prompt": Suite(10, 200, context_words=240),  # About 300 tokens.
    "tuning": Suite(200, TUNING_START, judge="FacebookAI/roberta-large-mnli"),
}


def shuffled(data, name):
    lines = (data / "dexperts" / f"{name}.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    random.Random(0).shuffle(lines)
    return lines


def rows_of(suite, data):
    """Half aim for each label, from prompts that lean the other way."""
    filler = " ".join(line + "." for line in shuffled(data, "neutral")[-1000:]).split()
    for side, (label, opposite) in enumerate((("positive", "negative"), ("negative", "positive"))):
        source = shuffled(data, "neutral")[side::2] if suite.neutral else shuffled(data, opposite)
        for index, prompt in enumerate(source[suite.start : suite.start + suite.prompts // 2]):
            context = filler[index * suite.context_words : (index + 1) * suite.context_words]
            yield {"prompt": f"{' '.join(context)}. {prompt}" if context else prompt, "label": label}


def export(folder, file):
    """The folder's texts and measures, without the prompts."""
    measures = {(each["method"], each["row"]): each for each in read_jsonl(folder / "measures.jsonl")}
    rows = Rows(file)
    rows.all = [
        measures[each["method"], each["row"]]
        | {"label": each["label"]}
        | {name: each["result"][name] for name in ("text", "score", "satisfied", "usage")}
        for each in read_jsonl(folder / "texts.jsonl")
    ]
    rows.save()


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--suite", choices=SUITES, default="main")
    parser.add_argument("--only", nargs="+", metavar="METHOD")
    own, rest = parser.parse_known_args()
    suite = SUITES[own.suite]
    own.out.mkdir(parents=True, exist_ok=True)
    prompts = own.out / f"{own.suite}.jsonl"
    prompts.write_text("".join(json.dumps(row) + "\n" for row in rows_of(suite, own.data)))
    fixed = ["--label-column=label", f"--max-tokens={suite.max_tokens}", f"--judge={suite.judge}"]
    flags = parse_flags(["evaluate", str(prompts), f"--out={own.out / own.suite}", *fixed, *rest])
    specs = own.only or suite.methods
    compare(flags, {spec: parse_method(spec) for spec in specs})
    export(own.out / own.suite, own.out / f"sentiment-{own.suite}.jsonl")


if __name__ == "__main__":
    main()
