"""A model of Llama-8B's shape under a ban, beside transformers' `generate` with none. It downloads nothing.

python benchmarks/speed/gpu.py FOLDER        16 GB of random weights are saved there
"""

import argparse
import asyncio
import random

import transformers
from common import record, timed
from peers import seconds_to_fetch
from random_models import LLAMA_8B, made_up_words, save_llama_8b

from blackbox_adapters import TransformersProvider
from blackbox_mcts import Ban, agenerate

TOKENS = 200
WORDS = made_up_words(LLAMA_8B["vocab_size"] - 2)
BAN = Ban(WORDS[::64])  # Broken about three times in a text, as the lists of `slop` are.
CASES = {"one text": (1, 60), "32 texts at once": (32, 60), "a prompt of 7,000 tokens": (1, 7000)}  # Texts, and length.
TURNS = 2  # After one to warm up. Each has new prompts of another length, as a user's would be.


def peer_seconds(model, tokenizer, prompts):
    encoded = tokenizer(prompts, return_tensors="pt").to(model.device)
    options = {"do_sample": True, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    return timed(lambda: model.generate(**encoded, **options).tolist()) / TOKENS


def our_seconds(provider, prompts):
    async def write_all():
        return await asyncio.gather(*(agenerate(each, provider, BAN, max_tokens=TOKENS, seed=0) for each in prompts))

    results = []
    seconds = timed(lambda: results.extend(asyncio.run(write_all())))
    assert all(result.satisfied for result in results)
    return seconds * len(results) / sum(len(result.tokens) for result in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--device", default="cuda")
    flags, rng = parser.parse_args(), random.Random(0)
    folder = save_llama_8b(flags.folder, flags.device)
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder).to(flags.device)
    tokenizer, ours = (
        transformers.AutoTokenizer.from_pretrained(folder),
        TransformersProvider(folder, device=flags.device),
    )
    floor = seconds_to_fetch(peer)
    for name, (texts, length) in CASES.items():
        turns = [[" ".join(rng.choices(WORDS, k=length + turn)) for _ in range(texts)] for turn in range(1 + TURNS)]
        times = [(peer_seconds(peer, tokenizer, prompts), our_seconds(ours, prompts)) for prompts in turns][1:]
        theirs, own = (sum(column) / TURNS for column in zip(*times, strict=True))
        record(f"Llama-8B's shape, {name}", peer_seconds=theirs, auto=own / theirs, floor=floor / theirs)


if __name__ == "__main__":
    main()
