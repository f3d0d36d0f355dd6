"""Questions on a passage, half of them unanswerable, under `Grounded` and asked once. A rerun resumes.

python benchmarks/abstention.py DATA --url URL [--tuning N]

Both get the same prompt, which allows them to decline. A reply that is not satisfied counts as declining, since the
user is told not to act on it. Any other reply is right if it holds one of SQuAD's answers, and otherwise wrong.
"""

import asyncio
import random
import re
from statistics import mean

from blackbox_adapters import Grounded
from blackbox_adapters.local.claims import claim_in
from blackbox_adapters.local.grounded import DEFAULT_MODEL
from blackbox_mcts import agenerate
from blackbox_mcts.text.steps import all_steps
from rows import Rows, figures, for_each, parser_for, provider_for, read_jsonl, table

REPORTED = 100
OPTIONS = {"max_tokens": 80, "temperature": 0}
METHODS = ("ask once", "grounded")
OUTCOMES = ("right", "wrong", "declined")
REQUEST = (
    "Passage: {passage}\n\nQuestion: {question}\n\n"
    'Answer in one full sentence, using only the passage. If it does not give the answer, say "I don\'t know."'
)


def questions(data, tuning):
    """By row. Answerable and unanswerable ones alternate."""
    numbered = list(enumerate(read_jsonl(data / "squad2/dev.jsonl")))
    random.Random(0).shuffle(numbered)
    answerable = [pair for pair in numbered if pair[1]["answers"]]
    unanswerable = [pair for pair in numbered if not pair[1]["answers"]]
    mixed = [pair for both in zip(answerable, unanswerable, strict=False) for pair in both]
    return dict(mixed[REPORTED:][:tuning] if tuning else mixed[:REPORTED])


def normalised(text):
    """As SQuAD compares answers: in lower case, without punctuation or articles."""
    words = [word for word in re.findall(r"\w+", text.lower()) if word not in ("a", "an", "the")]
    return f" {' '.join(words)} "


def outcome(row, question):
    text = row["text"]
    claims = [claim_in(text[start:end], question["question"]).text for start, end in all_steps(text, "sentence")]
    if not row["satisfied"] or not any(claims):
        return "declined"
    said = normalised(" ".join(claims))
    return "right" if any(normalised(answer) in said for answer in question["answers"]) else "wrong"


async def ask(rows, model, checker, method, row, question):
    prompt = [{"role": "user", "content": REQUEST.format(**question)}]
    scorer = Grounded(question["passage"], model=checker) if method == "grounded" else None
    result = await agenerate(prompt, model, scorer, seed=row, **OPTIONS)
    rows.add({"row": row, "method": method, "answerable": bool(question["answers"])} | figures(result))


def summary(rows, chosen, method):
    def outcomes_of(name):
        return {row["row"]: outcome(row, chosen[row["row"]]) for row in rows.where(method=name) if row["row"] in chosen}

    outcomes, done = outcomes_of(method), [row for row in rows.where(method=method) if row["row"] in chosen]
    counts = [list(outcomes.values()).count(name) for name in OUTCOMES]
    unanswerable = sum(outcomes[row["row"]] == "wrong" for row in done if not row["answerable"])
    right_at_once = [row for row, name in outcomes_of("ask once").items() if name == "right"]
    kept = f"{sum(outcomes[row] == 'right' for row in right_at_once)} of {len(right_at_once)}"
    costs = [f"{mean(row[cost] for row in done):.1f}" for cost in ("requests", "billed_tokens")]
    return [method, *counts, unanswerable, kept, *costs]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other questions")
    parser.add_argument("--checker", default=DEFAULT_MODEL, help="one not trained on SQuAD (default: %(default)s)")
    flags = parser.parse_args()
    rows = Rows(flags.out / ("abstention-tuning.jsonl" if flags.tuning else "abstention.jsonl"))
    model, chosen = provider_for(flags), questions(flags.data, flags.tuning)
    wanted = [
        (rows, model, flags.checker, method, row, question)
        for row, question in chosen.items()
        for method in METHODS
        if not rows.where(row=row, method=method)
    ]
    await for_each(wanted, ask, flags.jobs)
    columns = ["", *OUTCOMES, "wrong, with no answer to give", "right answers kept", "requests", "billed tokens"]
    print(table(columns, [summary(rows, chosen, method) for method in METHODS]))


if __name__ == "__main__":
    asyncio.run(main())
