"""CommonGen with GPT-2 and a top list of 20: one sentence of up to 32 tokens that has every keyword. A rerun resumes.

python benchmarks/keywords.py DATA [--tuning] [--sets N] [--only NAME ...]
"""

import asyncio
import math
import re
from statistics import mean

from blackbox_adapters import TransformersProvider
from blackbox_adapters.local.fluency import Fluency
from blackbox_mcts import Keywords, Rerank, Sample, agenerate
from rows import SMOLLM2, Rows, for_each, parser_for, read_jsonl, table

PROMPT = "Yesterday,"  # It does not name the keywords, so the model has no reason of its own to use them.
NAMES = ["mcts", "best of 50", "appended"]


def positions(words, text):
    """Where each keyword that is there starts, as a share of the text."""
    found = (re.search(rf"\b{re.escape(word)}\b", text, re.IGNORECASE) for word in words)
    return [each.start() / len(text) for each in found if each]


async def text_for(name, model, words, seed):
    def run(scorer, method=None, max_tokens=32):
        return agenerate(PROMPT, model, scorer, method=method, max_tokens=max_tokens, max_sentences=1, seed=seed)

    if name == "appended":
        plain = await run(None, Sample(), 30 - len(words))
        missing = [word for word in words if not positions([word], plain.text)]
        return " ".join([plain.text.rstrip(".!?"), *missing]) + ".", plain.usage
    result = await (
        run(Keywords(words)) if name == "mcts" else run(lambda text: len(positions(words, text)) / len(words), Rerank())
    )
    return result.text, result.usage


def summary(name, rows):
    every = [place for row in rows for place in row["positions"]]
    return [
        name,
        f"{len(every) / sum(row['keywords'] for row in rows):.1%}",
        f"{math.exp(mean(row['loss'] for row in rows if row['loss'])):.0f}",
        f"{mean(every):.2f}",
        f"{mean(place > 0.75 for place in every):.0%}",
        f"{mean(row['billed_tokens'] for row in rows):.0f}",
    ]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", action="store_true", help="other sets, which are never reported")
    parser.add_argument("--sets", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    flags = parser.parse_args()
    sets = read_jsonl(flags.data / "commongen/dev.jsonl")
    rows = Rows(flags.out / f"keywords{'-tuning' * flags.tuning}.jsonl")
    model, fluency = TransformersProvider(top_k=20), Fluency(SMOLLM2)

    async def write(name, row):
        words = sets[row]["concepts"]
        text, usage = await text_for(name, model, words, row)
        own = {
            "text": text,
            "keywords": len(words),
            "positions": positions(words, text),
            "loss": fluency.loss(PROMPT, text),
        }
        rows.add({"row": row, "method": name, "billed_tokens": usage.billed_tokens, "requests": usage.requests} | own)

    wanted = [(name, row) for name in flags.only for row in range(4 * flags.tuning, len(sets), 8)[: flags.sets]]
    await for_each([(name, row) for name, row in wanted if not rows.where(method=name, row=row)], write, flags.jobs)
    columns = ["", "keywords present", "perplexity", "mean position", "in the last quarter", "billed tokens"]
    print(table(columns, [summary(name, rows.where(method=name)) for name in flags.only]))


if __name__ == "__main__":
    asyncio.run(main())
