"""A steered chat model beside transformers' `generate`, prompt by prompt.

python benchmarks/speed/decoding.py DATA [--only stories json long-prompt] [--model NAME] [--device cuda]
python benchmarks/speed/decoding.py DATA --only llama-cpp --url URL    a llama-server with the same weights in f16

`json` needs `pip install outlines`. The peer runs in each of `--peer-dtypes`, and its best is the one to beat.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import torch
import transformers
from common import record
from peers import beside_ours, seconds_to_fetch

from blackbox_adapters import RemoteProvider, TransformersProvider
from blackbox_mcts import Ban, JsonSchema, generate

TOKENS = 200
LONG_PROMPT = 7000


class Contest:
    def __init__(self, flags):
        self._flags, self._data = flags, flags.data
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
        self._peers = {
            dtype: transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype=dtype).to(flags.device)
            for dtype in flags.peer_dtypes
        }
        lists = (self._data / "slop" / name for name in ("phrases.txt", "more_phrases.txt"))
        self._ban = Ban(
            line for file in lists for line in file.read_text(encoding="utf-8").splitlines() if line.strip()
        )

    def stories(self):
        ours, total = {dtype: self._ours(dtype=dtype) for dtype in ("auto", "float32", "int8")}, Counter()
        for seed, row in enumerate(self._rows("slop/prompts.jsonl", 4)):
            chat = asking(f"Write a short story from this idea: {row['prompt']}")
            for dtype, model in self._peers.items():
                total[f"peer {dtype}"] += beside_ours(model, self._generate, model, chat, TOKENS) / TOKENS / 4
            for dtype, provider in ours.items():
                result = generate(chat, provider, self._ban, max_tokens=TOKENS, seed=seed)
                total[dtype] += result.usage.seconds / len(result.tokens) / 4
        self._record("stories", total | Counter(floor=seconds_to_fetch(model)))

    def llama_cpp(self):
        ours, peer = self._ours(), RemoteProvider(self._flags.url, extra_body={"n_probs": 0})
        seconds, tokens = Counter(), Counter()
        for seed, row in enumerate(self._rows("slop/prompts.jsonl", 6)):
            chat = asking(f"Write a short story from this idea: {row['prompt']}")
            for name, *parts in (("peer", peer), ("auto", ours, self._ban)):
                result = generate(chat, *parts, max_tokens=TOKENS, seed=seed)
                seconds[name] += result.usage.seconds
                tokens[name] += len(result.tokens)
        theirs, own = (seconds[name] / tokens[name] for name in ("peer", "auto"))
        record("stories beside llama.cpp", peer_seconds=theirs, auto=own / theirs)

    def json(self):
        import outlines

        task, total = json.loads((self._data / "e2e/task.json").read_text()), Counter()
        ours, schema = {dtype: self._ours(dtype=dtype) for dtype in ("auto", "float32")}, JsonSchema(task["schema"])
        wanted = outlines.types.JsonSchema(task["schema"])
        peers = {
            dtype: outlines.Generator(outlines.from_transformers(model, self._tokenizer), wanted)
            for dtype, model in self._peers.items()
        }

        def extract(dtype, chat):
            peers[dtype](outlines.inputs.Chat(chat), max_new_tokens=160, do_sample=False)

        for number, row in enumerate(self._rows("e2e/test.jsonl", 9)):
            chat = asking(task["prompt"].replace("{text}", row["text"]))
            for dtype, model in self._peers.items():
                total[f"peer {dtype}"] += beside_ours(model, extract, dtype, chat) / 8
            for dtype, provider in ours.items():
                total[dtype] += generate(chat, provider, schema).usage.seconds / 8
            if number == 0:  # A warm-up.
                total.clear()
        self._record("json", total)

    def long_prompt(self):
        reviews = (self._data / "amazon_polarity/reviews.tsv").read_text(encoding="utf-8")[: 10 * LONG_PROMPT]
        text = self._tokenizer.decode(self._tokenizer.encode(reviews, verbose=False)[:LONG_PROMPT])
        chat, total = asking(f"{text}\n\nWrite a long review of a book, in the style of those above."), Counter()
        for name, size in (("auto", None), ("auto, cache_tokens=4096", 4096)):
            result = generate(chat, self._ours(cache_tokens=size), self._ban, max_tokens=100, seed=0)
            total[name] = result.usage.seconds
        for dtype, model in self._peers.items():
            total[f"peer {dtype}"] = beside_ours(model, self._generate, model, chat, len(result.tokens))
        self._record("long prompt", total)

    def _ours(self, **options):
        return TransformersProvider(self._flags.model, device=self._flags.device, **options)

    def _rows(self, name, count):
        return map(json.loads, (self._data / name).read_text(encoding="utf-8").split("\n")[:count])

    def _generate(self, model, chat, tokens):
        encoded = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        with torch.inference_mode():
            model.generate(**encoded.to(model.device), do_sample=True, min_new_tokens=tokens, max_new_tokens=tokens)

    def _record(self, name, seconds):
        best = min(seconds[f"peer {dtype}"] for dtype in self._peers)
        record(
            f"{name} on {self._flags.device}", peer_seconds=best, **{key: own / best for key, own in seconds.items()}
        )


def asking(text):
    return [{"role": "user", "content": text}]


def main():
    names = ["stories", "json", "long-prompt"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*names, "llama-cpp"], default=names)
    parser.add_argument("--url")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer-dtypes", nargs="+", default=["float32", "bfloat16"])
    flags = parser.parse_args()
    contest = Contest(flags)
    for name in flags.only:
        getattr(contest, name.replace("-", "_"))()


if __name__ == "__main__":
    main()
