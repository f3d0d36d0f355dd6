"""Models built from a config, for exact cases and for machines that can download nothing."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, processors

PIECES = ["▁", "a", "s", "i", "▁i", "▁is", "▁boil", "ing", "▁The", "▁kettle"]


def sentencepiece_tokenizer():
    """Like Llama 2's: spaces are `▁`, unknown bytes `<0x0A>`, and both it and its template add `<s>`."""
    vocabulary = [("<unk>", 0), ("<s>", 0), ("</s>", 0), *((f"<0x{byte:02X}>", -9) for byte in range(256))]
    backend = Tokenizer(models.Unigram([*vocabulary, *((piece, -1) for piece in PIECES)], 0, byte_fallback=True))
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    backend.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<unk>",
        chat_template="<s>{% for message in messages %}{{ message.content }}{% endfor %}",
    )


def build(auto_class, architecture, **settings):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 259 + len(PIECES)}
    extra = {"intermediate_size": 64, "num_key_value_heads": 2, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(architecture, **sizes | extra | settings, bos_token_id=1, eos_token_id=2)
    torch.manual_seed(0)
    return auto_class.from_config(config).eval()


def causal(architecture="llama", **settings):
    return build(transformers.AutoModelForCausalLM, architecture, **settings)


def classifier(labels, architecture="bert"):
    auto_class = transformers.AutoModelForSequenceClassification
    return build(auto_class, architecture, id2label=dict(enumerate(labels)), pad_token_id=0, max_position_embeddings=32)
