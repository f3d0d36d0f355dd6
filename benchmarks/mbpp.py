"""The check of examples/tested_function.py on MBPP, beside resampling and asking again with the error. A rerun resumes.

python benchmarks/mbpp.py DATA --url URL --recordings FOLDER

THIS RUNS THE MODEL'S CODE, and not in a sandbox. The prompt and the check have a task's first assert, and its others
score the reply. Each rival's attempts are recorded, and counted up to the number that brings its bill nearest to ours.
"""

import asyncio
import runpy
from pathlib import Path
from statistics import mean

from blackbox_mcts import MCTS, agenerate
from rows import Rows, for_each, parser_for, provider_for, read_jsonl, table

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/tested_function.py"))
REPORTED = 50
ATTEMPTS = 4
OPTIONS = {"max_tokens": 160, "stop": "```"}
BEGUN = {"role": "assistant", "content": "```python\n"}
RIVALS = ("resample", "ask again")


def request_of(task):
    content = f"{task['prompt']} Write only the code, with no comments. It must pass:\n{task['tests'][0]}"
    return {"role": "user", "content": content}


async def outcome_of(result, task):
    shown, hidden = [
        await asyncio.to_thread(EXAMPLE["failure_of"], result.text, [*task["test_imports"], *tests])
        for tests in (task["tests"][:1], task["tests"][1:])
    ]
    usage = {"requests": result.usage.requests, "billed_tokens": result.usage.billed_tokens}
    return {"text": result.text, "error": shown and shown[1], "right": not shown and not hidden} | usage


async def attempts_of(model, method, task):
    prompt, attempts = [request_of(task), BEGUN], []
    if method == "checker":
        check = EXAMPLE["passing"]([*task["test_imports"], task["tests"][0]])
        result = await agenerate(prompt, model, check, method=MCTS(effort="low"), temperature=0, seed=0, **OPTIONS)
        return [await outcome_of(result, task)]
    for seed in range(ATTEMPTS):
        temperature = 0.7 if seed and method == "resample" else 0
        result = await agenerate(prompt, model, temperature=temperature, seed=seed, **OPTIONS)
        attempts.append(await outcome_of(result, task))
        if not (error := attempts[-1]["error"]):
            break
        if method == "ask again":
            if seed and result.text == attempts[-2]["text"]:  # The next would be the same again.
                break
            said = {"role": "assistant", "content": f"```python\n{result.text}```"}
            prompt = [request_of(task), said, {"role": "user", "content": f"{error}. Correct the code."}, BEGUN]
    return attempts


def summary(rows, method, most):
    tasks = [row["attempts"][:most] for row in rows.where(method=method)]
    costs = [mean(sum(attempt[cost] for attempt in task) for task in tasks) for cost in ("requests", "billed_tokens")]
    return [sum(not task[-1]["error"] for task in tasks), sum(task[-1]["right"] for task in tasks), *costs]


async def main():
    flags = parser_for(__doc__).parse_args()
    rows, model = Rows(flags.out / "mbpp.jsonl"), provider_for(flags)
    tasks = [task for task in read_jsonl(flags.data / "mbpp/sanitized.jsonl") if task["split"] == "test"][:REPORTED]

    async def run_all(task):
        for method in ("checker", *RIVALS):
            if not rows.where(row=task["id"], method=method):
                attempts = await attempts_of(model, method, task)
                kept = [attempt | {"error": bool(attempt["error"])} for attempt in attempts]  # It quotes the data.
                rows.add({"row": task["id"], "method": method, "attempts": kept})

    await for_each([(task,) for task in tasks], run_all, flags.jobs)
    lines = {"ask once": summary(rows, "resample", 1), "checker": summary(rows, "checker", 1)}
    for method in RIVALS:
        options = (summary(rows, method, most) for most in range(2, ATTEMPTS + 1))
        lines[method] = min(options, key=lambda line: abs(line[-1] - lines["checker"][-1]))
    columns = ["", "pass the assert shown", "pass all", "requests", "billed tokens"]
    print(table(columns, [[name, *line[:2], f"{line[2]:.1f}", f"{line[3]:.0f}"] for name, line in lines.items()]))


if __name__ == "__main__":
    asyncio.run(main())
