"""The default search beside transformers' best of 50, prompt by prompt, on loaded models.

python benchmarks/speed/local.py [--prompts N] [--device cuda] [--from-config]
"""

import argparse
import time
from collections import Counter

import torch
import transformers
from common import TOKENS, prompts, timed
from random_models import save_random_models

from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import generate


def best_of_50(model_name, classifier_name, device):
    """What a user would write, with the defaults of transformers."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_name)
    model = transformers.AutoModelForCausalLM.from_pretrained(model_name).to(device)
    classifier = transformers.pipeline("text-classification", classifier_name, device=device)

    def run(prompt, seed):
        torch.manual_seed(seed)
        encoded = tokenizer(prompt, return_tensors="pt").to(device)
        options = {"do_sample": True, "max_new_tokens": TOKENS, "pad_token_id": tokenizer.eos_token_id}
        ids = model.generate(**encoded, **options, num_return_sequences=50)
        texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
        scores = [each["score"] if each["label"] == "POSITIVE" else 1 - each["score"] for each in classifier(texts)]
        return texts[scores.index(max(scores))]

    return run


def steering(model_name, classifier_name, device, dtype, in_passes):
    model = TransformersProvider(model_name, device=device, dtype=dtype)
    scorer = ClassifierScorer(classifier_name, "positive", device=device, dtype=dtype)

    def clock(sign):
        def hook(*_):
            if device != "cpu":
                torch.accelerator.synchronize()
            in_passes[dtype] += sign * time.perf_counter()

        return hook

    for module in (model._model._model, scorer._model._model):
        module.register_forward_pre_hook(clock(-1))
        module.register_forward_hook(clock(1))
    print(f"dtype {dtype} is {model._capabilities.identity.split(' ', 2)[2].rpartition(' ')[0]}")
    return lambda prompt, seed: generate(prompt, model, scorer, max_tokens=TOKENS, seed=seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=10)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--from-config", metavar="FOLDER", help="save random models there, and download nothing")
    flags = parser.parse_args()
    names = save_random_models(flags.from_config) if flags.from_config else (DEFAULT_MODEL, DEFAULT_CLASSIFIER)
    seconds, in_passes = Counter(), Counter()
    runners = {"transformers": best_of_50(*names, flags.device)}
    runners |= {dtype: steering(*names, flags.device, dtype, in_passes) for dtype in ("auto", "float32")}
    for seed, prompt in enumerate(prompts(flags.prompts + 1)):
        for name, run in runners.items():
            seconds[name] += timed(run, prompt, seed)
        if seed == 0:  # A warm-up.
            seconds.clear()
            in_passes.clear()
    print(f"transformers: {seconds['transformers'] / flags.prompts:.2f} s a text")
    for dtype, inside in in_passes.items():
        print(
            f"mcts, {dtype}: {seconds[dtype] / flags.prompts:.2f} s, {seconds[dtype] / seconds['transformers']:.2f} "
            f"of that time, {1 - inside / seconds[dtype]:.0%} outside the forward passes"
        )


if __name__ == "__main__":
    main()
