"""`Choice` beside asking once and taking the first label in the reply, on `emotion`. A rerun resumes.

python benchmarks/choice.py DATA [--url URL] [--tuning N]
"""

import asyncio
import random
import re
from statistics import mean

from blackbox_mcts import Choice, agenerate
from rows import Rows, for_each, parser_for, provider_for, table

LABELS = ["anger", "fear", "joy", "love", "sadness", "surprise"]
QUESTION = f"Which emotion does the text express: {', '.join(LABELS)}? Answer with one of these words.\n\nText: "


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N rows of the validation set")
    flags = parser.parse_args()
    file = flags.data / "emotion" / ("validation.tsv" if flags.tuning else "test.tsv")
    cases = [line.split("\t") for line in file.read_text(encoding="utf-8").split("\n")[1:-1]]
    rows, model = Rows(flags.out / f"choice{'-tuning' * bool(flags.tuning)}.jsonl"), provider_for(flags)

    async def classify(row):
        text, truth = cases[row]
        prompt = [{"role": "user", "content": QUESTION + text}]
        once = await agenerate(prompt, model, temperature=0, max_tokens=32)
        ours = await agenerate(prompt, model, Choice(LABELS))
        parsed = next(iter(re.findall(rf"\b({'|'.join(LABELS)})\b", once.text.lower())), None)
        for name, label, result in (("ask once", parsed, once), ("choice", ours.value, ours)):
            usage = {"requests": result.usage.requests, "billed_tokens": result.usage.billed_tokens}
            own = {
                "label": label,
                "right": label == truth,
                "probabilities": result.probabilities,
                "bounded": result.bounded,
            }
            rows.all.append({"row": row, "method": name} | own | usage)
        rows.save()

    chosen = random.Random(0).sample(range(len(cases)), flags.tuning or 200)
    await for_each([(row,) for row in chosen if not rows.where(row=row)], classify, flags.jobs)
    keys = ["right", "requests", "billed_tokens"]
    lines = [
        [name, *(f"{mean(row[key] for row in rows.where(method=name)):.3f}" for key in keys)]
        for name in ("ask once", "choice")
    ]
    print(table(["", *keys], lines))


if __name__ == "__main__":
    asyncio.run(main())
