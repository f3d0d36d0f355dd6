"""Peak memory after 500 generations on one provider and one classifier, against after 50.

python benchmarks/speed/memory.py

The models have the real tokenizers and are narrow, so that their weights hide no growth.
"""

import resource
import tempfile

import torch
import transformers
from common import TOKENS, prompts, record

from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_adapters.local.provider import DEFAULT_MODEL
from blackbox_mcts import generate


def narrow(auto_class, name, folder, **shape):
    auto_class.from_config(transformers.AutoConfig.from_pretrained(name, **shape)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return folder


def main():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        shape = {"n_embd": 24, "n_layer": 1, "n_head": 2, "initializer_range": 1.0}
        model = TransformersProvider(narrow(transformers.AutoModelForCausalLM, DEFAULT_MODEL, f"{folder}/a", **shape))
        auto_class, shape = (
            transformers.AutoModelForSequenceClassification,
            {"dim": 24, "hidden_dim": 24, "n_layers": 1},
        )
        scorer = ClassifierScorer(narrow(auto_class, DEFAULT_CLASSIFIER, f"{folder}/b", **shape), "positive")
        peaks = []
        for seed, prompt in enumerate(prompts(500)):
            generate(f"{seed}. {prompt}", model, scorer, max_tokens=TOKENS, seed=seed)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    record("memory after 500 generations", mib_after_50=peaks[49], growth=peaks[-1] / peaks[49] - 1)


if __name__ == "__main__":
    main()
