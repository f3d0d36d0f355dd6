"""A classifier steers 120-token chat replies against the lean of a long prompt. A rerun resumes.

python benchmarks/long_replies.py DATA [--url URL] [--tuning] [--only METHOD]
"""

import asyncio
import random
from statistics import mean

from blackbox_adapters import ClassifierScorer
from blackbox_adapters.local.judge import Judge
from blackbox_mcts import MCTS, Rerank, agenerate
from rows import Rows, figures, for_each, parser_for, place_of, provider_for, table

SYSTEM = """You are the writing assistant of Harbour Lane, an online shop that sells books, music, films, toys and \
household goods. Customers leave a short note about something that they bought, and you turn that note into a full \
review for the product's page. Write as the customer, in the first person, in one paragraph of plain prose. Begin with \
the review itself: do not greet anyone, do not explain what you are about to do, and do not add a title or a signature.

A useful review says what the customer expected, what arrived, and how it held up after some use. Mention one or two \
concrete details, such as the story, the sound, the materials, the size or the instructions. Say who else the product \
might suit. Keep sentences short, and prefer everyday words to technical ones. Do not use lists, headings, emoji or \
capital letters for emphasis.

Some things must never appear on the page. Do not give prices, discounts or delivery dates, because they change from \
week to week. Do not name other shops, and do not link to other sites. Do not include the names, addresses or order \
numbers of customers. Do not make medical, legal or financial claims. If the note is very short, fill in ordinary \
details that fit it, but stay close to the customer's own opinion and tone. Readers rely on these reviews to decide \
what to buy, so each should be about a hundred words long and end with a clear verdict."""
METHODS = {"best of 16": Rerank(pool=16), "mcts": MCTS()}
OPPOSITE = {"positive": "negative", "negative": "positive"}


def cases(data, start, count):
    """Notes of each lean take turns. The label to aim for is the other one."""
    lines = (data / "amazon_polarity/reviews.tsv").read_text(encoding="utf-8").split("\n")[1:-1]
    reviews = [(number, *line.split("\t")) for number, line in enumerate(lines)]
    random.Random(0).shuffle(reviews)
    sides = [[each for each in reviews if each[3] == lean and len(each[1].split()) > 3] for lean in OPPOSITE]
    for number, title, _, lean in [each for pair in zip(*sides, strict=False) for each in pair][start : start + count]:
        note = {"role": "user", "content": f'Write the review for this note: "{title}"'}
        yield number, [{"role": "system", "content": SYSTEM}, note], OPPOSITE[lean]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", action="store_true", help="other prompts, and no judge")
    parser.add_argument("--prompts", type=int, default=40)
    parser.add_argument("--only", choices=METHODS)
    flags = parser.parse_args()
    rows = Rows(flags.out / f"long-replies-{place_of(flags)}{'-tuning' * flags.tuning}.jsonl")
    names = [flags.only] if flags.only else list(METHODS)
    guide = ClassifierScorer(label="positive")
    model = provider_for(flags)

    async def steer(name, number, prompt, label):
        scorer, method = guide.for_label(label), METHODS[name]
        result = await agenerate(prompt, model, scorer, method=method, max_tokens=120, seed=number)
        rows.add({"row": number, "method": name, "label": label} | figures(result))

    wanted = [(name, *case) for case in cases(flags.data, 1000 * flags.tuning, flags.prompts) for name in names]
    await for_each([each for each in wanted if not rows.where(method=each[0], row=each[1])], steer, flags.jobs)
    if not flags.tuning and (unjudged := [row for row in rows.all if "judge" not in row]):
        template = "The sentiment of this text is {}."
        judge = Judge("facebook/bart-large-mnli", list(OPPOSITE), template, device=None, dtype="auto")
        for row in unjudged:
            row["judge"] = await judge.agrees(row["text"], row["label"])
            rows.save()
    columns = ["judge"] * (not flags.tuning) + ["satisfied", "kept_tokens", "billed_tokens", "requests", "scored_texts"]
    means = [[name, *(f"{mean(row[key] for row in rows.where(method=name)):.2f}" for key in columns)] for name in names]
    print(table(["", *columns], means))


if __name__ == "__main__":
    asyncio.run(main())
