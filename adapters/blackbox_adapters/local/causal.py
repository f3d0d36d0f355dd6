"""A causal model's step: a batch of prefixes in, top lists and sampled tokens out."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from blackbox_adapters.local.loading import running
from blackbox_adapters.local.prefix_cache import Ids, PrefixCache
from blackbox_adapters.local.vocabulary import Vocabulary
from blackbox_mcts.provider import Sampling, Step, TopTokens

log = logging.getLogger("blackbox_mcts")


@dataclass(frozen=True, kw_only=True)
class Question:
    ids: Ids
    top_k: int
    include: Sequence[int] = ()
    temperature: float = 1.0
    draw: tuple[Sampling, random.Random] | None = None  # Without it, the step's token is the likeliest.


class CausalModel:
    def __init__(self, model: Any, vocabulary: Vocabulary, cache_tokens: int) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self.cache = PrefixCache(model, cache_tokens)
        config = model.config.get_text_config()
        windows = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))
        # Our mask knows nothing of a local window, so it is right only for sequences that fit in one.
        self._longest_cached = min([cache_tokens, *filter(None, windows)]) if self._cache_is_exact() else 0

    def answer(self, questions: list[Question]) -> list[Step]:
        with running(self._model):
            logits = self._next_logits([question.ids for question in questions]).float()
            offsets = logits.logsumexp(-1, keepdim=True)
            rows = zip(questions, logits - offsets, offsets[:, 0].tolist(), strict=True)
            return [self._step(question, logprobs, offset) for question, logprobs, offset in rows]

    def _next_logits(self, sequences: list[Ids]) -> torch.Tensor:
        if all(len(ids) <= self._longest_cached for ids in sequences):
            return self.cache.next_logits(sequences)
        logits = {ids: self._plain_logits(ids) for ids in dict.fromkeys(sequences)}
        return torch.stack([logits[ids] for ids in sequences])

    def _plain_logits(self, ids: Ids) -> torch.Tensor:
        logits: torch.Tensor = self._model(torch.tensor([ids], device=self._model.device), use_cache=False).logits
        return logits[0, -1].clone()

    def _cache_is_exact(self) -> bool:
        """Some architectures (recurrent, ALiBi) cannot take our mask, so compare with a plain pass once."""
        sequences = [(5, 6, 7), (5, 8, 9), (5, 6, 10, 11)]
        if not self._model.is_backend_compatible():
            return False
        try:
            with running(self._model):
                self.cache.next_logits(sequences[:1])
                cached = self.cache.next_logits(sequences[1:])[-1].float().softmax(-1)
                plain = self._plain_logits(sequences[-1]).float().softmax(-1)
        except Exception:
            log.debug("This model cannot share keys and values between prefixes.", exc_info=True)
            return False
        return bool((cached - plain).abs().sum() < (1e-3 if self._model.dtype == torch.float32 else 0.2))

    def _step(self, question: Question, logprobs: torch.Tensor, offset: float) -> Step:
        top = None
        if question.top_k:
            likeliest = logprobs.topk(min(len(logprobs), question.top_k + len(question.include))).indices
            ids = [*likeliest.tolist(), *question.include]
            temperature = question.temperature
            top = TopTokens(
                dict(zip(map(self._vocabulary.token, ids), logprobs[ids].tolist(), strict=True)),
                logit_offset=offset,
                log_tempered_mass=0.0 if temperature == 1 else float((logprobs / temperature).logsumexp(0)),
            )
        chosen = _draw(logprobs, *question.draw) if question.draw else int(logprobs.argmax())
        return Step(self._vocabulary.token(chosen), logprob=float(logprobs[chosen]), top=top)


def _draw(logprobs: torch.Tensor, how: Sampling, rng: random.Random) -> int:
    """Exact nucleus sampling by rejection, which spares sorting the vocabulary."""
    if how.temperature == 0:
        return int(logprobs.argmax())
    weights = (logprobs / how.temperature).softmax(0)
    cumulative = weights.cumsum(0)
    while True:
        chosen = min(int(torch.searchsorted(cumulative, rng.random() * cumulative[-1])), len(weights) - 1)
        if how.top_p == 1 or (weights * (weights > weights[chosen])).sum() < how.top_p:
            return chosen


class CentredHead(torch.nn.Module):
    """An output layer for 16-bit models. GPT-2's logits lie near -100, where bfloat16 moves in steps of 0.5.

    The part that all logits share is therefore computed apart, in float32.
    """

    def __init__(self, head: torch.nn.Linear) -> None:
        super().__init__()
        weight = head.weight.detach().float()
        self._shared = weight.mean(0)
        self._rest = (weight - self._shared).to(head.weight.dtype)
        self._bias = head.bias

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        rest = torch.nn.functional.linear(hidden, self._rest, self._bias)
        return rest.float() + (hidden.float() @ self._shared)[..., None]
