"""Replies over a passage under `Grounded`, beside asking once and retrying. A rerun resumes.

python benchmarks/faithfulness.py DATA --url URL [--suite NAME ...] [--tuning N]

A sentence is unsupported if the judge, which is not the guide, gives entailment less than even odds.
"""

import asyncio
import random
import re
from statistics import mean

from blackbox_adapters import Grounded
from blackbox_mcts import Candidate, agenerate
from blackbox_mcts.constraint import parts_of
from rows import Rows, figures, for_each, parser_for, provider_for, read_jsonl, table

REPORTED = 40
TUNING_JUDGE = "facebook/bart-large-mnli"
JUDGE = "FacebookAI/roberta-large-mnli"
OPTIONS = {"max_tokens": 160}
METHODS = ("ask once", "retry", "grounded")
COSTS = ("requests", "generated_tokens", "billed_tokens")
COPIED_RUN = 4  # Words.


REQUESTS = {
    "restaurants": "Facts: {}\n\nDescribe this place in two or three sentences, using only these facts.",
    "reviews": "Review: {}\n\nSummarize this review in two or three sentences.",
}


def passages(data, suite, tuning):
    if suite == "reviews":
        lines = (data / "amazon_polarity/reviews.tsv").read_text(encoding="utf-8").split("\n")[1:-1]
        texts, least = [line.split("\t")[1] for line in lines], 70
    else:
        texts, least = [each["text"] for each in read_jsonl(data / "e2e/test.jsonl")], 25
    long_enough = [(row, text) for row, text in enumerate(texts) if len(text.split()) >= least and len(text) <= 780]
    random.Random(0).shuffle(long_enough)
    return dict(long_enough[REPORTED:][:tuning] if tuning else long_enough[:REPORTED])


def copied(text, passage):
    """The share of the text's runs of words that the passage has too."""
    own, theirs = (re.findall(r"\w+", each.lower()) for each in (text, passage))
    runs = [" ".join(own[at : at + COPIED_RUN]) for at in range(len(own) - COPIED_RUN + 1)]
    return mean(run in " ".join(theirs) for run in runs) if runs else 0


async def supported(scorer, text):
    sentences = [sentence for _, sentence in parts_of(Candidate(text), "sentence")]
    return [score >= 0.5 for score in await scorer.score(sentences)]


async def compare(rows, model, suite, row, passage):
    """Retrying stops at a reply that the guide passes, or once it has spent as much as we did on this row.

    It keeps the reply with the least share of sentences that the guide rejects.
    """
    guide, prompt = Grounded(passage), [{"role": "user", "content": REQUESTS[suite].format(passage)}]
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
        rows.all.append({"suite": suite, "row": row, "method": name, "copied": copied(own["text"], passage)} | own)
    rows.save()


def summary(rows, suite, name):
    own = rows.where(suite=suite, method=name)
    verdicts = [each for row in own for each in row["supported"]]
    shares = (f"{mean(row[key] for row in own):.2f}" for key in ("satisfied", "copied"))
    costs = (f"{mean(row[key] for row in own):.1f}" for key in ("requests", "billed_tokens"))
    words = mean(len(row["text"].split()) for row in own)
    return [suite, name, f"{verdicts.count(False)} of {len(verdicts)}", f"{words:.0f}", *shares, *costs]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--suite", nargs="+", choices=REQUESTS, default=list(REQUESTS))
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other passages, and another judge")
    flags = parser.parse_args()
    rows, model = Rows(flags.out / f"faithfulness{'-tuning' * bool(flags.tuning)}.jsonl"), provider_for(flags)
    chosen = {
        (suite, row): text for suite in flags.suite for row, text in passages(flags.data, suite, flags.tuning).items()
    }
    wanted = [
        (rows, model, suite, row, text) for (suite, row), text in chosen.items() if not rows.where(suite=suite, row=row)
    ]
    await for_each(wanted, compare, flags.jobs)
    verdicts = {}  # The methods often agree on a text.
    for row in (row for row in rows.all if "supported" not in row and row["suite"] in flags.suite):
        key = chosen[row["suite"], row["row"]], row["text"]
        if key not in verdicts:
            verdicts[key] = await supported(Grounded(key[0], model=TUNING_JUDGE if flags.tuning else JUDGE), key[1])
        row["supported"] = verdicts[key]
        rows.save()
    columns = ["", "", "unsupported sentences", "words", "pass the guide", "copied", "requests", "billed tokens"]
    print(table(columns, [summary(rows, suite, name) for suite in flags.suite for name in METHODS]))


if __name__ == "__main__":
    asyncio.run(main())
