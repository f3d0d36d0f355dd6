"""Judges the replies of `rules.py` with lm-eval's IFEval checker, beside asking once and retrying. A rerun resumes.

python benchmarks/rules_report.py FILE REPLIES.jsonl --url URL

It needs `pip install 'lm-eval[ifeval]'`, and NLTK's `punkt_tab`.
"""

import argparse
import asyncio
import random
from pathlib import Path
from statistics import mean

import langdetect
from lm_eval.tasks.ifeval.utils import InputExample, test_instruction_following_strict

from blackbox_adapters import RemoteProvider, TopicScorer
from blackbox_adapters.local.fluency import Fluency
from blackbox_mcts import agenerate
from rewinding import LOSS_MODEL
from rows import RESULTS, Rows, for_each, read_jsonl, table
from rules import TEMPERATURE, max_tokens_for, prompt_of, rules_of

COSTS = ("requests", "generated_tokens", "billed_tokens")
METHODS = ("ask once", "retry", "mcts")


def follows(case, text):
    random.seed(0)  # The checker draws a letter of its own where a row names a mark.
    langdetect.DetectorFactory.seed = 0
    example = InputExample(key=0, **{name: case[name] for name in ("prompt", "instruction_id_list", "kwargs")})
    return test_instruction_following_strict(example, text).follow_instruction_list


def record(case, row, method, text, costs, forced=()):
    """What a rule dictates is left out of the forced characters, and the prompt out of the text."""
    dictated = set()
    for phrase in (each["text"].strip() for each in rules_of(case) if "text" in each):
        starts = text.lower().find(phrase.lower()), text.lower().rfind(phrase.lower())
        dictated.update(at for start in starts if start >= 0 for at in range(start - 2, start + len(phrase)))
    own = {"follows": follows(case, text), "characters": len(text), "text": text}
    own["forced"] = sum(at not in dictated for start, end in forced for at in range(start, end))
    return {"row": row, "method": method} | own | costs


async def baselines(model, case, ours):
    """Retrying stops at a pass, or once it has spent as much as the search did on this row."""
    row, costs, results = ours["row"], dict.fromkeys(COSTS, 0), []
    while not results or (costs["billed_tokens"] < ours["usage"]["billed_tokens"] and not all(results[-1]["follows"])):
        options = {"max_tokens": max_tokens_for(rules_of(case)), "temperature": TEMPERATURE}
        result = await agenerate(prompt_of(case), model, seed=row + 1000 * len(results), **options)
        costs = {name: costs[name] + getattr(result.usage, name) for name in COSTS}
        results.append(record(case, row, "retry", result.text, costs))
    return [results[0] | {"method": "ask once"}, results[-1]]


async def measure(rows, cases):
    fluency, topic = Fluency(LOSS_MODEL), TopicScorer("any")
    for row in rows:
        prompt, text = cases[row["row"]]["prompt"], row["text"]
        row["loss"] = fluency.loss(f"<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n", text)
        first, second = await topic._model.outputs([(prompt,), (text or " ",)])
        row["cosine"] = sum(a * b for a, b in zip(first, second, strict=True))
        for each in cases[row["row"]]["kwargs"]:
            row["text"] = row["text"].replace(each.get("prompt_to_repeat") or "\0", "⟨prompt⟩")


def summary(rows, method):
    own = rows.where(method=method)
    shares = (
        mean(all(row["follows"]) for row in own),
        mean(each for row in own for each in row["follows"]),
        sum(row["forced"] for row in own) / sum(row["characters"] for row in own),
    )
    means = (f"{mean(row[key] for row in own if row[key] is not None):.2f}" for key in (*COSTS, "loss", "cosine"))
    return [method, *(f"{share:.1%}" for share in shares), *means]


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--url", required=True)
    parser.add_argument("--out", type=Path, default=RESULTS / "rules.jsonl")
    parser.add_argument("--jobs", type=int, default=4, help="prompts at once")
    flags = parser.parse_args()
    cases, rows = read_jsonl(flags.file), Rows(flags.out)
    model = RemoteProvider(flags.url, extra_body={"n_probs": 0})

    async def compare(ours):
        case, costs = cases[ours["row"]], {name: ours["usage"][name] for name in COSTS}
        others = await baselines(model, case, ours)
        rows.all += others
        rows.add(record(case, ours["row"], "mcts", ours["response"], costs, ours["forced"]))

    await for_each(
        [(each,) for each in read_jsonl(flags.replies) if not rows.where(row=each["row"])], compare, flags.jobs
    )
    await measure([row for row in rows.all if "loss" not in row], cases)
    rows.save()
    columns = ["", "prompts right", "rules right", "characters forced", *COSTS, "loss", "cosine with the prompt"]
    print(table(columns, [summary(rows, method) for method in METHODS]))


if __name__ == "__main__":
    asyncio.run(main())
