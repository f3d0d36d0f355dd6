"""Tunes a causal model on texts: plainly, with a class code in front, or with GeDi's class loss as well."""

import json
import random
from collections import Counter

import tokenizers
import torch
import transformers
from tqdm import tqdm

from blackbox_adapters.local.loading import load, mixed_precision
from corpus import code_of

BATCH = 16
LANGUAGE_WEIGHT = 0.6  # GeDi's lambda. The rest of the loss is the class posterior's cross-entropy.
LEAST_USES = 3


def load_causal(name):
    return load(transformers.AutoModelForCausalLM, name, None, device=None, dtype="float32")


def cut_vocabulary(model, tokenizer, texts):
    """Drops the tokens that `texts` hardly use. In a small model the output layer is half of the work."""
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary, merges = spec["model"]["vocab"], spec["model"]["merges"]
    uses = Counter(token for text in texts for token in tokenizer.tokenize(text, verbose=False))
    kept = {token for token in vocabulary if len(token) == 1 or uses[token] >= LEAST_USES} | {tokenizer.eos_token}
    for left, right in reversed(merges):
        if left + right in kept:
            kept |= {left, right}
    ordered = sorted(kept, key=vocabulary.get)
    spec["model"]["vocab"] = {token: index for index, token in enumerate(ordered)}
    spec["model"]["merges"] = [pair for pair in merges if "".join(pair) in kept]
    spec["added_tokens"], end = [], tokenizer.eos_token
    smaller = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(spec)), bos_token=end, eos_token=end
    )
    rows = model.get_input_embeddings().weight.detach()[[vocabulary[token] for token in ordered]]
    model.resize_token_embeddings(len(ordered)).weight.data.copy_(rows)
    for config in (model.config, model.generation_config):
        config.bos_token_id = config.eos_token_id = config.pad_token_id = smaller.eos_token_id
    return model, smaller


def tune(model, tokenizer, texts, size, *, coded=False, against=()):
    """`against` holds the classes for the class loss."""
    torch.manual_seed(0)
    rng = random.Random(0)
    batches = [batch for _ in range(size.language_epochs) for batch in batches_of(texts, rng)]
    rate = size.language_rate / (3 if against else 1)  # The class loss only refines a model that is already tuned.
    optimiser = torch.optim.AdamW(model.parameters(), lr=rate, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, len(batches) // 20, len(batches))
    model.train()
    for batch in tqdm(batches, desc="tuning", leave=False, disable=None):
        rows = [
            (code_of(label) if coded else "", each.text)
            for each in batch
            for label in _classes(each, against, size, rng)
        ]
        sums, counts = (part.view(len(batch), -1) for part in _log_likelihoods(model, tokenizer, rows, size))
        loss = -sums[:, 0].sum() / counts[:, 0].sum()
        if against:
            class_loss = -(sums / counts).log_softmax(-1)[:, 0].mean()
            loss = LANGUAGE_WEIGHT * loss + (1 - LANGUAGE_WEIGHT) * class_loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return model.eval(), tokenizer


def batches_of(texts, rng):
    """Each holds texts of a similar length, so that little is padding."""
    ordered = sorted(rng.sample(texts, len(texts)), key=lambda each: len(each.text) // 8)
    batches = [ordered[at : at + BATCH] for at in range(0, len(ordered), BATCH)]
    return rng.sample(batches, len(batches))


def padded(sequences, device):
    """On the right, where a causal model needs no mask."""
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(each) for each in sequences], batch_first=True).to(device)


def _classes(text, labels, size, rng):
    """The true one first."""
    wrong = [label for label in labels if label != text.label]
    return [text.label, *rng.sample(wrong, len(wrong))[: size.wrong_classes]]


def _log_likelihoods(model, tokenizer, rows, size):
    """Each text's summed log-probability after its code, and the number of tokens in that sum."""
    sequences, counted = [], []
    for code, text in rows:
        lead, body = (tokenizer.encode(part, add_special_tokens=False, verbose=False) for part in (code, text))
        body = [*body, tokenizer.eos_token_id][: size.training_tokens]
        sequences.append(lead + body)
        counted.append([0] * len(lead) + [1] * len(body))
    ids, mask = padded(sequences, model.device), padded(counted, model.device)[:, 1:]
    with mixed_precision(model):
        states = model.base_model(ids[:, :-1], use_cache=False).last_hidden_state
        # GPT-2's logits lie near -100, too far out for bfloat16. The part that they share changes no probability.
        head = model.get_output_embeddings().weight
        logits = torch.nn.functional.linear(states, head - head.mean(0))
    logprobs = logits.float().log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
    return (logprobs * mask).sum(1), mask.sum(1)
