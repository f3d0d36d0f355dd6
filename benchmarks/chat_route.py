"""A ban on an endpoint that cannot continue a reply, beside retrying up to 8 times. A rerun resumes.

python benchmarks/chat_route.py DATA --url URL [--tuning N]

Start llama-server with --no-prefill-assistant.
"""

import asyncio
import re
from statistics import mean

from blackbox_adapters import RemoteProvider
from blackbox_mcts import Ban, agenerate
from rewinding import REPORTED, Suite, prompt_for
from rows import Rows, figures, for_each, parser_for, table

BANNED = ["suddenly", "however", "mysterious", "heart", "eyes"]
STORIES = Suite(Ban(BANNED), rf"(?i)\b({'|'.join(BANNED)})\b", REPORTED, 160)
COSTS = ("requests", "generated_tokens", "billed_tokens")
TRIES = 8


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other prompts")
    flags = parser.parse_args()
    rows = Rows(flags.out / f"chat-route{'-tuning' * bool(flags.tuning)}.jsonl")
    model = RemoteProvider(flags.url, api="openai-chat")

    async def ask(row, scorer, attempt=0):
        prompt = prompt_for(flags.data, STORIES, row)
        result = await agenerate(prompt, model, scorer, max_tokens=STORIES.max_tokens, seed=row + 1000 * attempt)
        is_whole = result.finish_reason in ("eos", "length")
        return figures(result) | {"row": row, "clean": is_whole and not re.search(STORIES.broken, result.text)}

    async def compare(row):
        if not rows.where(row=row, method="retry"):
            tries = [await ask(row, None)]
            while not tries[-1]["clean"] and len(tries) < TRIES:
                tries.append(await ask(row, None, len(tries)))
            rows.all.append(tries[0] | {"method": "ask once"})
            rows.add(tries[-1] | {"method": "retry"} | {name: sum(each[name] for each in tries) for name in COSTS})
        if not rows.where(row=row, method="mcts"):
            rows.add(await ask(row, STORIES.scorer) | {"method": "mcts"})

    await for_each(
        zip(range(REPORTED, REPORTED + flags.tuning) if flags.tuning else range(REPORTED)), compare, flags.jobs
    )
    groups = {name: rows.where(method=name) for name in ("ask once", "retry", "mcts")}
    lines = [
        [
            name,
            f"{sum(row['clean'] for row in own)} of {len(own)}",
            *(f"{mean(row[key] for row in own):.1f}" for key in ("kept_tokens", *COSTS)),
        ]
        for name, own in groups.items()
    ]
    print(table(["", "clean", "kept_tokens", *COSTS], lines))


if __name__ == "__main__":
    asyncio.run(main())
