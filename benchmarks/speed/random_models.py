"""Models of the shapes of GPT-2 and DistilBERT, with random weights, for a machine that can download nothing."""

import itertools
import string
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers


def save_random_models(folder):
    """The folders of a causal model and a classifier. A token is a made-up word."""
    torch.manual_seed(0)
    causal = transformers.GPT2LMHeadModel(transformers.GPT2Config(initializer_range=0.15))
    labels = {0: "NEGATIVE", 1: "POSITIVE"}
    config = transformers.DistilBertConfig(vocab_size=causal.config.vocab_size, id2label=labels)
    classifier = transformers.DistilBertForSequenceClassification(config)
    made_up = ("▁" + "".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=4))
    words = [*itertools.islice(made_up, causal.config.vocab_size - 2), "▁it", "<end>"]
    backend = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, unk_token="▁it"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", pad_token="<end>")
    folders = [str(Path(folder, name)) for name in ("causal", "classifier")]
    for model, own in zip((causal, classifier), folders, strict=True):
        model.save_pretrained(own)
        tokenizer.save_pretrained(own)
    return folders
