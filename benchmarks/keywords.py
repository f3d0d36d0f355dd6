"""CommonGen with GPT-2 and a top list of 20: one sentence of up to 32 tokens that has every keyword. A rerun resumes.

python benchmarks/keywords.py DATA_FOLDER OUT_FOLDER [--tuning] [--sets N]
"""

import argparse
import asyncio
import json
import math
import re
from pathlib import Path
from statistics import mean

from blackbox_adapters import TransformersProvider
from blackbox_adapters.local.fluency import Fluency
from blackbox_mcts import Keywords, Rerank, Sample, agenerate
from blackbox_mcts.cli.evaluate_command import DEFAULT_PERPLEXITY_MODEL

PROMPT = "Yesterday,"  # It does not name the keywords, so the model has no reason of its own to use them.
AT_ONCE = 10


def positions(words, text):
    """Where each keyword that is there starts, as a share of the text."""
    found = (re.search(rf"\b{re.escape(word)}\b", text, re.IGNORECASE) for word in words)
    return [each.start() / len(text) for each in found if each]


async def texts_for(model, words, seed):
    def coverage(text):
        return len(positions(words, text)) / len(words)

    def run(scorer, method=None, max_tokens=32):
        return agenerate(PROMPT, model, scorer, method=method, max_tokens=max_tokens, max_sentences=1, seed=seed)

    ours, pool, plain = await asyncio.gather(
        run(Keywords(words)), run(coverage, Rerank()), run(None, Sample(), 30 - len(words))
    )
    missing = [word for word in words if not positions([word], plain.text)]
    appended = " ".join([plain.text.rstrip(".!?"), *missing]) + "."
    return {
        "mcts": (ours.text, ours.usage.billed_tokens),
        "best of 50": (pool.text, pool.usage.billed_tokens),
        "appended": (appended, plain.usage.billed_tokens),
    }


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--tuning", action="store_true", help="use lite.jsonl, which is never reported")
    parser.add_argument("--sets", type=int, default=100)
    flags = parser.parse_args()
    source = "lite.jsonl" if flags.tuning else "dev.jsonl"
    lines = (flags.data / "commongen" / source).read_text().splitlines()
    sets = [json.loads(line)["concepts"] for line in lines[:: len(lines) // flags.sets][: flags.sets]]
    flags.out.mkdir(parents=True, exist_ok=True)
    file = flags.out / f"keywords-{source}"
    rows = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    model, fluency = (TransformersProvider(top_k=20), Fluency(DEFAULT_PERPLEXITY_MODEL))
    for start in range(len(rows), len(sets), AT_ONCE):
        group = list(enumerate(sets))[start : start + AT_ONCE]
        outputs = await asyncio.gather(*(texts_for(model, words, seed) for seed, words in group))
        for (_, words), texts in zip(group, outputs, strict=True):
            own = {
                name: {"text": text, "billed": billed, "loss": fluency.loss(PROMPT, text)}
                for name, (text, billed) in texts.items()
            }
            rows.append({"words": words} | own)
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))

    print(
        "| method | keywords | texts with all | perplexity | mean position | in the last quarter | billed tokens |\n"
        + "|---" * 7
        + "|"
    )
    for name in ("mcts", "best of 50", "appended"):
        found = [positions(row["words"], row[name]["text"]) for row in rows]
        every = [place for own in found for place in own]
        print(
            f"| {name} | {len(every) / sum(len(row['words']) for row in rows):.0%} "
            f"| {mean(len(own) == len(row['words']) for own, row in zip(found, rows, strict=True)):.0%} "
            f"| {math.exp(mean(row[name]['loss'] for row in rows if row[name]['loss'])):.0f} | {mean(every):.2f} "
            f"| {mean(place > 0.75 for place in every):.0%} | {mean(row[name]['billed'] for row in rows):.0f} |"
        )


if __name__ == "__main__":
    asyncio.run(main())
