"""Stopping rules on the samples that `record_samples.py` recorded.

python benchmarks/votes.py DATA RECORDING_FOLDER [--tuning N]

The rows for its-hub need `pip install its-hub`. Each rule runs as it is shipped, on a model that replays the samples,
all at one speed. A token counts once it has been read, so hanging up saves the rest.
"""

import argparse
import asyncio
import random
from collections import Counter
from pathlib import Path
from statistics import mean

from its_hub.core.algorithms.adaptive_self_consistency import AdaptiveSelfConsistency
from its_hub.core.algorithms.beta_self_consistency import BetaSelfConsistency

from blackbox_mcts import LogitProvider, Step, Token, Vote, agenerate, last_number
from record_samples import MAX_TOKENS, SAMPLES, problems
from rows import RESULTS, Rows, read_jsonl, table

ORDERS = 20  # The recorded order, and shuffles of it.


class Replay(LogitProvider):
    """Also stands in for its-hub's orchestrator."""

    def __init__(self, samples):
        self._samples, self.generated, self.requests = iter(samples), 0, 0

    async def next_tokens(self, query):
        raise NotImplementedError("only whole samples were recorded")

    async def stream(self, query, how):
        self.requests += 1
        sample = next(self._samples)
        for number, (text, logprob) in enumerate(sample, 1):
            await asyncio.sleep(0)
            self.generated += 1
            yield Step(Token(text.encode(), eos=number == len(sample) and not text), logprob=logprob)

    async def agenerate(self, model, conversations, **_):
        async def reply():
            return {
                "role": "assistant",
                "content": "".join([step.token.text async for step in self.stream(None, None)]),
            }

        return await asyncio.gather(*(reply() for _ in conversations))


def answer_of(sample):
    return last_number("".join(text for text, _ in sample))


async def majority(replay, prompt):
    replies = await replay.agenerate(None, range(SAMPLES))
    answers = Counter(last_number(each["content"]) for each in replies)
    return next((answer for answer, _ in answers.most_common() if answer is not None), None)


def ours(**settings):
    async def run(replay, prompt):
        return (await agenerate(prompt, replay, method=Vote(**settings), max_tokens=MAX_TOKENS, seed=0)).value

    return run


def its_hub(algorithm):
    async def run(replay, prompt):
        rule = algorithm(consistency_space_projection_func=last_number, orchestrator=replay)
        return last_number((await rule.ainfer(None, prompt[0]["content"], SAMPLES))["content"])

    return run


RULES = {
    "majority of 16": majority,
    "its-hub, adaptive": its_hub(AdaptiveSelfConsistency),
    "its-hub, beta": its_hub(BetaSelfConsistency),
    "vote --no-stop-early": ours(stop_early=False),
    "vote": ours(),
}
SIGNS = {  # Of a right sample, as DeepConf and others propose.
    "mean log-probability": mean,
    "that of the first 64 tokens": lambda values: mean(values[:64]),
    "that of the worst 16 in a row": lambda values: min(
        mean(values[at : at + 16]) for at in range(max(1, len(values) - 15))
    ),
    "shortness": lambda values: -len(values),
}


def auroc(cases, sign):
    """Among the samples of one problem: how often a right one shows more of `sign` than a wrong one."""
    wins = []
    for recorded, truth in cases:
        own = [(sign([value or 0 for _, value in each]), answer_of(each) == truth) for each in recorded["samples"]]
        wins += [(a > b) + (a == b) / 2 for a, right in own for b, other in own if right and not other]
    return mean(wins)


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--tuning", type=int, metavar="N", help="use N other problems")
    flags = parser.parse_args()
    recording = {each["row"]: each for each in read_jsonl(flags.recording / "samples.jsonl")}
    rows, chosen = (
        Rows(flags.out / f"votes{'-tuning' * bool(flags.tuning)}.jsonl"),
        list(problems(flags.data, flags.tuning)),
    )
    rows.all = []
    random.seed(0)  # its-hub breaks ties at random.
    for row, prompt, truth in chosen:
        samples, greedy = recording[row]["samples"], recording[row]["greedy"]
        rows.all.append(
            {
                "row": row,
                "method": "greedy",
                "right": [answer_of(greedy) == truth],
                "generated": [len(greedy)],
                "requests": [1],
            }
        )
        orders = [samples, *(random.Random(seed).sample(samples, SAMPLES) for seed in range(1, ORDERS))]
        for name, rule in RULES.items():
            replays = list(map(Replay, orders))
            own = {"right": [await rule(replay, prompt) == truth for replay in replays]}
            own |= {key: [getattr(replay, key) for replay in replays] for key in ("generated", "requests")}
            rows.all.append({"row": row, "method": name} | own)
    rows.save()

    def total(name, key, orders):
        return sum(mean(each[key][:orders]) for each in rows.where(method=name))

    def figures(name, orders):
        share = total(name, "generated", orders) / total("majority of 16", "generated", orders)
        return f"{total(name, 'right', orders):.1f}", f"{share:.2f}"

    lines = [
        [name, *figures(name, 1), *figures(name, ORDERS), f"{total(name, 'requests', ORDERS) / len(chosen):.1f}"]
        for name in ("greedy", *RULES)
    ]
    print(table(["", "solved", "tokens", f"solved, {ORDERS} orders", "tokens", "requests"], lines))
    cases = [(recording[row], truth) for row, _, truth in chosen]
    print(
        table(
            ["sign of a right sample", "AUROC"], [[name, f"{auroc(cases, sign):.2f}"] for name, sign in SIGNS.items()]
        )
    )


if __name__ == "__main__":
    asyncio.run(main())
