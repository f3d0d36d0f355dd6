"""Stories under the banned phrases through vLLM, with the tokens counted by the server itself.

python benchmarks/vllm_stories.py DATA --url URL [--jobs 4]

Nothing else may use the server meanwhile, since its counters are for all requests together.
"""

import asyncio
import json
import re
import urllib.request

from blackbox_adapters import RemoteProvider
from blackbox_mcts import agenerate
from rewinding import prompt_for, suites
from rows import figures, for_each, parser_for, table


def read_metric(url, name):
    with urllib.request.urlopen(f"{url}/metrics", timeout=30) as reply:
        values = re.findall(rf"(?m)^vllm:{name}\{{.*\}} (\S+)$", reply.read().decode())
    return round(sum(map(float, values)))


async def counters_when_idle(url):
    """A stream that went on after its hang-up would be waited for here, and so be counted in full."""
    before = None
    while True:
        now = {name: read_metric(url, f"{name}_total") for name in ("generation_tokens", "request_success")}
        if now == before:
            return now
        before = now
        await asyncio.sleep(10)


async def main():
    parser = parser_for(__doc__)
    flags = parser.parse_args()
    if not flags.url:
        parser.error("pass the --url of a vLLM server, without /v1")
    suite, stories = suites(flags.data)["banned-phrases"], []

    async def write(row):
        prompt = prompt_for(flags.data, suite, row)
        result = await agenerate(prompt, model, suite.scorer, max_tokens=suite.max_tokens, seed=row)
        stories.append({"row": row, "clean": not re.search(suite.broken, result.text)} | figures(result))

    before = await counters_when_idle(flags.url)
    async with RemoteProvider(flags.url) as model:
        await for_each([[row] for row in range(suite.prompts)], write, flags.jobs)
    after = await counters_when_idle(flags.url)

    def total(key):
        return sum(story[key] for story in stories)

    generated = after["generation_tokens"] - before["generation_tokens"]
    summary = {
        "stories": len(stories),
        "clean": total("clean"),
        "satisfied": total("satisfied"),
        "requests": total("requests"),
        "requests that vLLM finished": after["request_success"] - before["request_success"],
        "tokens kept": total("kept_tokens"),
        "tokens received": total("generated_tokens"),
        "tokens that vLLM generated": generated,
        "generated for each kept": round(generated / total("kept_tokens"), 3),
    }
    stories.sort(key=lambda story: story["row"])
    record = {"jobs": flags.jobs, "summary": summary, "stories": stories}
    (flags.out / "vllm-stories.json").write_text(json.dumps(record, indent=1, ensure_ascii=False), encoding="utf-8")
    print(table(list(summary), [list(summary.values())]))


if __name__ == "__main__":
    asyncio.run(main())
