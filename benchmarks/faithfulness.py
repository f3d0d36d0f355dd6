"""Summaries of product reviews under `Grounded`, beside asking once and retrying. A rerun resumes.

python benchmarks/faithfulness.py DATA --url URL [--tuning N]

A sentence is unsupported if the judge, which is not the guide, gives entailment less than even odds.
"""

import asyncio
import random
import re
from statistics import mean

from blackbox_adapters import Grounded
from blackbox_mcts import Candidate, agenerate
from blackbox_mcts.constraints.per_sentence import sentences_of
from rows import Rows, figures, for_each, parser_for, provider_for, table

REPORTED = 40
JUDGE = "FacebookAI/roberta-large-mnli"
OPTIONS = {"max_tokens": 160}
METHODS = ("ask once", "retry", "grounded")
COSTS = ("requests", "generated_tokens", "billed_tokens")
COPIED_RUN = 4  # Words.


def passages(data, tuning):
    lines = (data / "amazon_polarity/reviews.tsv").read_text(encoding="utf-8").split("\n")[1:-1]
    texts = [(row, line.split("\t")[1]) for row, line in enumerate(lines)]
    long_enough = [(row, text) for row, text in texts if len(text.split()) >= 70 and len(text) <= 780]
    random.Random(0).shuffle(long_enough)
    return dict(long_enough[REPORTED:][:tuning] if tuning else long_enough[:REPORTED])


def prompt_for(passage):
    return [{"role": "user", "content": f"Review: {passage}\n\nSummarize this review in two or three sentences."}]


def copied(text, passage):
    """The share of the text's runs of words that the passage has too."""
    own, theirs = (re.findall(r"\w+", each.lower()) for each in (text, passage))
    runs = [" ".join(own[at : at + COPIED_RUN]) for at in range(len(own) - COPIED_RUN + 1)]
    return mean(run in " ".join(theirs) for run in runs) if runs else 0


async def supported(scorer, text):
    return [score >= 0.5 for score in await scorer.score(sentences_of(Candidate(text)))]


async def compare(rows, model, row, passage):
    """Retrying stops at a reply that the guide passes, or once it has spent as much as we did on this row.

    It keeps the reply with the least share of sentences that the guide rejects.
    """
    guide, prompt = Grounded(passage), prompt_for(passage)
    ours = await agenerate(prompt, model, guide, seed=row, **OPTIONS)
    tries, costs = [], dict.fromkeys(COSTS, 0)
    while not tries or (costs["billed_tokens"] < ours.usage.billed_tokens and tries[-1][0] < 1):
        result = await agenerate(prompt, model, seed=row + 100_000 * len(tries), **OPTIONS)
        tries.append((mean(await supported(guide, result.text)), figures(result)))
        costs = {name: costs[name] + getattr(result.usage, name) for name in COSTS}
    best = max(tries, key=lambda each: each[0])
    results = (
        tries[0][1] | {"satisfied": tries[0][0] == 1},
        best[1] | costs | {"satisfied": best[0] == 1},
        figures(ours),
    )
    for name, own in zip(METHODS, results, strict=True):
        rows.all.append({"row": row, "method": name, "copied": copied(own["text"], passage)} | own)
    rows.save()


def summary(rows, name):
    own = rows.where(method=name)
    verdicts = [each for row in own for each in row["supported"]]
    shares = (f"{mean(row[key] for row in own):.2f}" for key in ("satisfied", "copied"))
    costs = (f"{mean(row[key] for row in own):.1f}" for key in ("requests", "billed_tokens"))
    words = mean(len(row["text"].split()) for row in own)
    return [name, f"{verdicts.count(False)} of {len(verdicts)}", f"{words:.0f}", *shares, *costs]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other passages, and the guide as the judge")
    flags = parser.parse_args()
    rows, model = Rows(flags.out / f"faithfulness{'-tuning' * bool(flags.tuning)}.jsonl"), provider_for(flags)
    chosen = passages(flags.data, flags.tuning)
    await for_each(
        [(rows, model, *each) for each in chosen.items() if not rows.where(row=each[0])], compare, flags.jobs
    )
    for row in (row for row in rows.all if "supported" not in row):
        judge = Grounded(chosen[row["row"]], **({} if flags.tuning else {"model": JUDGE}))
        row["supported"] = await supported(judge, row["text"])
        rows.save()
    columns = ["", "unsupported sentences", "words", "pass the guide", "copied", "requests", "billed tokens"]
    print(table(columns, [summary(rows, name) for name in METHODS]))


if __name__ == "__main__":
    asyncio.run(main())
