"""Records 16 samples and the greedy reply for word problems of `asdiv_a`, for `votes.py`. A rerun resumes.

python benchmarks/record_samples.py DATA [--url URL | --model NAME] --out FOLDER [--jobs N] [--tuning N]

The samples repeat parts of the problems, so the recording stays out of the repository.
"""

import asyncio
import random
from dataclasses import replace

from blackbox_mcts import Meter, Query, Sampling
from rows import Rows, for_each, parser_for, provider_for, read_jsonl

REPORTED = 40
SAMPLES = 16
MAX_TOKENS = 256


def problems(data, tuning):
    """The row number, the prompt and the right answer of each."""
    cases = read_jsonl(data / "asdiv_a/problems.jsonl")
    order = random.Random(0).sample(range(len(cases)), len(cases))
    for row in order[REPORTED:][:tuning] if tuning else order[:REPORTED]:
        question = f"{cases[row]['question']} Work it out step by step, and end with the answer."
        yield row, [{"role": "user", "content": question}], cases[row]["answer"]


def written(span):
    return [[step.token.text, step.logprob and round(step.logprob, 3)] for step in span.steps]


async def main():
    parser = parser_for(__doc__)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other problems")
    flags = parser.parse_args()
    rows, model = Rows(flags.out / "samples.jsonl"), provider_for(flags)
    await model.capabilities(Meter())

    async def record(row, prompt, _):
        if not rows.where(row=row):
            query = Query(prompt, top_k=1, prompt_tokens=await model.encode_prompt(prompt))
            how = Sampling(SAMPLES, length=MAX_TOKENS, seed=row, temperature=0.7, top_p=0.9)
            spans, [greedy] = await asyncio.gather(
                model.sample(query, how), model.sample(query, replace(how, n=1, temperature=0))
            )
            own = {"prompt_tokens": query.length, "greedy": written(greedy), "samples": list(map(written, spans))}
            rows.add({"row": row} | own)

    await for_each(problems(flags.data, flags.tuning), record, flags.jobs)


if __name__ == "__main__":
    asyncio.run(main())
