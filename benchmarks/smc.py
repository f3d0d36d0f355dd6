"""The default search beside genlm-control's sequential Monte Carlo, prompt by prompt. A rerun resumes.

python -m venv PEER && PEER/bin/pip install torch==2.13.0 && PEER/bin/pip install . genlm-control==0.4.1
PEER/bin/python benchmarks/smc.py DATA_FOLDER OUT_FOLDER [--every N]

Both have the same classifier. The peer's text is the particle that the classifier likes best.
"""

import argparse
import asyncio
import json
import math
import time
from pathlib import Path
from statistics import mean

import numpy as np
import torch
from genlm.control import Potential, PromptedLLM, direct_token_sampler

from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_adapters.local.fluency import Fluency
from blackbox_adapters.local.judge import Judge
from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import Candidate, agenerate
from blackbox_mcts.cli.evaluate_command import DEFAULT_PERPLEXITY_MODEL
from steering import SUITES, rows_of

SUITE = SUITES["main"]
PARTICLES = 16  # They generate about as many tokens as the search is billed.


def text_of(tokens):
    return b"".join(token for token in tokens if isinstance(token, bytes)).decode(errors="replace")


class Critic(Potential):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.prompt = self.scorer = None

    async def prefix(self, context):
        [score] = await self.scorer.score([Candidate(text_of(context), prompt=self.prompt)])
        return math.log(score)

    complete = prefix


def peer():
    model = PromptedLLM.from_name(DEFAULT_MODEL, backend="hf")
    sampler, critic = direct_token_sampler(model), Critic(model.vocab)

    async def run(prompt, scorer, seed):
        np.random.seed(seed)
        torch.manual_seed(seed)
        model.set_prompt_from_str(prompt)
        critic.prompt, critic.scorer = prompt, scorer
        limit = {"max_tokens": SUITE.max_tokens + 1, "terminate_when": lambda tokens: len(tokens) >= SUITE.max_tokens}
        found = await sampler.smc(n_particles=PARTICLES, ess_threshold=0.5, critic=critic, **limit)
        model.model.clear_cache()
        texts = list(dict.fromkeys(map(text_of, found.contexts)))
        scores = await scorer.score([Candidate(text, prompt=prompt) for text in texts])
        return max(zip(scores, texts, strict=True))

    return run


def ours():
    model = TransformersProvider()

    async def run(prompt, scorer, seed):
        result = await agenerate(prompt, model, scorer, max_tokens=SUITE.max_tokens, seed=seed)
        return result.score, result.text

    return run


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--every", type=int, default=5)
    flags = parser.parse_args()
    flags.out.mkdir(parents=True, exist_ok=True)
    file = flags.out / "smc.jsonl"
    rows = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
    runners, guide = {"genlm-control": peer(), "mcts": ours()}, ClassifierScorer(DEFAULT_CLASSIFIER, 0)
    judge = Judge(SUITE.judge, ["negative", "positive"], "The sentiment of this text is {}.", device=None, dtype="auto")
    fluency = Fluency(DEFAULT_PERPLEXITY_MODEL)

    async def measured(run, seed, prompt, label):
        started = time.perf_counter()
        score, text = await run(prompt, guide.for_label(label), seed)
        seconds = time.perf_counter() - started
        votes = await asyncio.gather(*(judge.agrees(each, label) for each in (prompt + text, text)))
        figures = {"satisfied": score >= 0.5, "judge": mean(votes), "loss": fluency.loss(prompt, text)}
        return {"text": text, "seconds": seconds} | figures

    for seed, case in list(enumerate(rows_of(SUITE, flags.data)))[:: flags.every][len(rows) :]:
        rows.append({name: await measured(run, seed, **case) for name, run in runners.items()})
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    for name in runners:
        for figure in ("satisfied", "judge", "loss", "seconds"):
            print(name, figure, f"{mean(row[name][figure] for row in rows if row[name][figure] is not None):.2f}")


if __name__ == "__main__":
    asyncio.run(main())
