"""The default search beside transformers' best of 50, prompt by prompt, on loaded models.

python benchmarks/speed/local.py [--prompts N] [--device cuda] [--from-config FOLDER]
"""

import argparse
from collections import Counter

import torch
import transformers
from common import TOKENS, prompts, record
from peers import beside_ours, seconds_to_fetch
from random_models import save_gpt2_and_distilbert

from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import generate


def best_of_50(model, tokenizer, classifier, prompt, seed):
    torch.manual_seed(seed)
    encoded = tokenizer(prompt, return_tensors="pt").to(model.device)
    options = {"do_sample": True, "max_new_tokens": TOKENS, "pad_token_id": tokenizer.eos_token_id}
    texts = tokenizer.batch_decode(model.generate(**encoded, **options, num_return_sequences=50))
    labels = classifier(texts, batch_size=50)
    scores = [each["score"] if each["label"] == "POSITIVE" else 1 - each["score"] for each in labels]
    return texts[scores.index(max(scores))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=12)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--from-config", metavar="FOLDER", help="save random models there, and download nothing")
    flags = parser.parse_args()
    writer, guide = (
        save_gpt2_and_distilbert(flags.from_config) if flags.from_config else (DEFAULT_MODEL, DEFAULT_CLASSIFIER)
    )
    tokenizer, peers = transformers.AutoTokenizer.from_pretrained(writer), {}
    for dtype in ("float32", "bfloat16"):
        model = transformers.AutoModelForCausalLM.from_pretrained(writer, dtype=dtype).to(flags.device)
        classifier = transformers.pipeline("text-classification", guide, device=flags.device, dtype=dtype)
        peers[f"peer {dtype}"] = model, tokenizer, classifier
    ours = {
        dtype: (TransformersProvider(writer, **own), ClassifierScorer(guide, "positive", **own))
        for dtype in ("auto", "float32")
        for own in [{"device": flags.device, "dtype": dtype}]
    }
    total = Counter()
    for seed, prompt in enumerate(prompts(flags.prompts + 1)):
        for name, peer in peers.items():
            total[name] += beside_ours(model, best_of_50, *peer, prompt, seed)
        for dtype, parts in ours.items():
            usage = generate(prompt, *parts, max_tokens=TOKENS, seed=seed).usage
            total[dtype] += usage.seconds
        total["scored"] += usage.scored_texts
        if seed == 0:  # A warm-up.
            total.clear()
    best = min(total[name] for name in peers)
    record(
        f"sentiment on {flags.device}",
        peer_seconds=best / flags.prompts,
        **{name: total[name] / best for name in (*peers, *ours)},
        floor=TOKENS * seconds_to_fetch(model) * flags.prompts / best,
        scored_texts=total["scored"] / flags.prompts,
    )


if __name__ == "__main__":
    main()
