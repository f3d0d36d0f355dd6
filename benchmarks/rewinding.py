"""Chat replies under bans, beside asking once with the same seed. A rerun resumes.

python benchmarks/rewinding.py DATA [--url URL] [--suite NAME ...] [--tuning] [--retry]
"""

import asyncio
import re
import time
from dataclasses import dataclass
from statistics import mean

from blackbox_adapters import RemoteProvider
from blackbox_adapters.local.fluency import Fluency
from blackbox_mcts import Ban, Forbid, Sample, Scorer, agenerate
from rows import Rows, figures, for_each, parser_for, place_of, provider_for, read_jsonl, table

LOSS_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REPORTED = 32  # The prompts after these are for tuning.
TRIES = 8


@dataclass(frozen=True)
class Suite:
    scorer: Scorer | None
    broken: str  # A pattern that finds a violation without the library's help.
    prompts: int
    max_tokens: int
    context_words: int = 0


def suites(data):
    lists = (data / "slop" / name for name in ("phrases.txt", "more_phrases.txt"))
    slop = [line.strip() for file in lists for line in file.read_text(encoding="utf-8").splitlines() if line.strip()]
    edged = (r"(?<!\w)" * each[0].isalnum() + re.escape(each) + r"(?!\w)" * each[-1].isalnum() for each in slop)
    return {
        "banned-phrases": Suite(Ban(slop), f"(?i){'|'.join(edged)}".replace("'", "['’]"), REPORTED, 200),
        "no-scorer": Suite(None, "(?!)", 4, 60),
        "never-broken": Suite(Ban(["zeppelin"]) * Forbid("§"), "zeppelin|§", 4, 60),
        "no-comma": Suite(Forbid(","), ",", 4, 120),
        "lower-case": Suite(Forbid(r"\p{Lu}"), "[A-Z]", 4, 120),
        # The prompt holds the word, so by default it would count as a fact, and be redacted.
        "long-prompt": Suite(Ban(["story"], on_fail="rewind"), r"(?i)\bstory\b", 6, 300, context_words=2000),
    }


def prompt_for(data, suite, row):
    if not suite.context_words:
        request = f"Write a short story from this idea: {read_jsonl(data / 'slop/prompts.jsonl')[row]['prompt']}"
        return [{"role": "user", "content": request}]
    lines = (data / "amazon_polarity/reviews.tsv").read_text(encoding="utf-8").split("\n")
    words = " ".join(line.split("\t")[1] for line in lines if line.endswith("positive")).split()
    reviews = " ".join(words[row * suite.context_words : (row + 1) * suite.context_words])
    request = "Write a long and glowing review of a book, in the style of those above."
    return [{"role": "user", "content": f"Reviews:\n{reviews}\n\n{request}"}]


async def measure(prompt, model, scorer, suite, row, method=None):
    shown, started = [], time.monotonic()

    def on_progress(progress):
        shown.extend([time.monotonic() - started] * bool(progress.committed and not shown))

    options = {"method": method, "max_tokens": suite.max_tokens, "seed": row, "on_progress": on_progress}
    result = await agenerate(prompt, model, scorer, **options)
    first_text = round(next(iter(shown), result.usage.seconds), 3)
    is_clean = not re.search(suite.broken, result.text) and result.satisfied and "[redacted]" not in result.text
    return figures(result) | {"clean": is_clean, "first_text_seconds": first_text}


def summary(rows, name):
    ours, once = (rows.where(suite=name, method=method) for method in ("mcts", "ask once"))

    def total(group, key):
        return sum(row[key] for row in group)

    def pace(group):
        return total(group, "seconds") / total(group, "kept_tokens")

    return [
        name,
        f"{total(once, 'clean')}, {total(ours, 'clean')} of {len(ours)}",
        f"{sum(a['text'] == b['text'] for a, b in zip(ours, once, strict=True) if b['clean'])}",
        f"{total(ours, 'requests') / len(ours):.1f} ({max(row['requests'] for row in ours)})",
        f"{total(ours, 'generated_tokens') / total(ours, 'kept_tokens'):.2f}",
        f"{total(ours, 'billed_tokens') / total(once, 'billed_tokens'):.2f}",
        f"{pace(ours) / pace(once):.2f}",
        f"{total(ours, 'first_text_seconds') / total(ours, 'seconds'):.2f}",
        ", ".join(f"{mean(row['loss'] for row in group):.2f}" for group in (once, ours)) if "loss" in ours[0] else "",
    ]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--suite", nargs="+")
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other prompts")
    parser.add_argument("--retry", action="store_true", help=f"also ask for each story up to {TRIES} times")
    parser.add_argument("--name", help="for the results' file, with another model or route; no loss is measured")
    flags = parser.parse_args()
    chosen = {name: suite for name, suite in suites(flags.data).items() if name in (flags.suite or [name])}
    rows = Rows(flags.out / f"rewinding-{flags.name or place_of(flags)}{'-tuning' * bool(flags.tuning)}.jsonl")
    model = provider_for(flags)
    # A remote provider remembers how often its drafts were rewound, which must not pass from one suite to the next.
    models = {name: provider_for(flags) if flags.url else model for name in chosen}
    # Top lists slow llama-server down, and someone who asks once has no use for them.
    plain = RemoteProvider(flags.url, extra_body={"n_probs": 0}) if flags.url and flags.api == "auto" else model

    async def compare(name, row):
        suite = chosen[name]
        prompt = prompt_for(flags.data, suite, row)
        await agenerate(prompt, model, max_tokens=1)  # So that both find the prompt in the cache.
        once = await measure(prompt, plain, None, suite, row, Sample())
        ours = await measure(prompt, models[name], suite.scorer, suite, row)
        rows.all.append({"suite": name, "row": row, "method": "ask once"} | once)
        rows.add({"suite": name, "row": row, "method": "mcts"} | ours)

    async def retry(name, row):
        """Its first try is the reply that was asked for once."""
        prompt, tries = prompt_for(flags.data, chosen[name], row), rows.where(suite=name, row=row, method="ask once")
        while not tries[-1]["clean"] and len(tries) < TRIES:
            tries.append(await measure(prompt, plain, None, chosen[name], row + 1000 * len(tries), Sample()))
        spent = {key: sum(each[key] for each in tries) for key in ("requests", "generated_tokens", "billed_tokens")}
        rows.add(
            {"suite": name, "row": row, "method": "retry"} | {key: tries[-1][key] for key in ("text", "clean")} | spent
        )

    others = range(REPORTED, REPORTED + (flags.tuning or 0))
    wanted = [(name, row) for name, suite in chosen.items() for row in others or range(suite.prompts)]
    await for_each([(name, row) for name, row in wanted if not rows.where(suite=name, row=row)], compare, flags.jobs)
    stories = [each for each in wanted if each[0] == "banned-phrases" and flags.retry]
    await for_each([each for each in stories if not rows.where(row=each[1], method="retry")], retry, flags.jobs)
    if retried := rows.where(method="retry"):
        print("retry:", {key: mean(row[key] for row in retried) for key in ("clean", "requests", "billed_tokens")})
    unmeasured = [row for row in rows.where(suite="banned-phrases") if "loss" not in row]
    if unmeasured and not (flags.tuning or flags.name):
        fluency = Fluency(LOSS_MODEL)
        for row in unmeasured:
            [message] = prompt_for(flags.data, suites(flags.data)["banned-phrases"], row["row"])
            row["loss"] = fluency.loss(
                f"<|im_start|>user\n{message['content']}<|im_end|>\n<|im_start|>assistant\n", row["text"]
            )
        rows.save()
    columns = (
        "suite|clean: once, ours|unchanged|requests (most)|generated for each kept|bill|time a token|first text|loss"
    )
    print(table(columns.split("|"), [summary(rows, name) for name in chosen]))


if __name__ == "__main__":
    asyncio.run(main())
