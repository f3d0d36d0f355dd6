"""Models of well-known shapes, with random weights, for a machine that can download nothing."""

import itertools
import string
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

LLAMA_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
}


def made_up_words(count):
    return [
        "".join(letters) for letters in itertools.islice(itertools.product(string.ascii_lowercase, repeat=4), count)
    ]


def save_gpt2_and_distilbert(folder):
    """The folders of a causal model and a classifier."""
    torch.manual_seed(0)
    causal = transformers.GPT2LMHeadModel(transformers.GPT2Config(initializer_range=0.15))
    labels = {0: "NEGATIVE", 1: "POSITIVE"}
    config = transformers.DistilBertConfig(vocab_size=causal.config.vocab_size, id2label=labels)
    classifier = transformers.DistilBertForSequenceClassification(config)
    return _save(causal, Path(folder, "causal")), _save(classifier, Path(folder, "classifier"))


def save_llama_8b(folder, device):
    """The folder. The output layer is scaled up, so that a top list holds much of the mass."""
    torch.manual_seed(0)
    end = LLAMA_8B["vocab_size"] - 1
    config = transformers.LlamaConfig(**LLAMA_8B, bos_token_id=end, eos_token_id=end)
    with torch.device(device), torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.lm_head.weight *= 2.5
    return _save(model, Path(folder, "llama"))


def _save(model, folder):
    """With a tokenizer whose tokens are made-up words."""
    words = [*("▁" + word for word in made_up_words(model.config.vocab_size - 2)), "▁it", "<end>"]
    backend = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, unk_token="▁it"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", pad_token="<end>")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
