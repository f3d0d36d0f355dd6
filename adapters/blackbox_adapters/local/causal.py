"""A causal model's step: a batch of prefixes in, top lists and sampled tokens out."""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

from blackbox_adapters.local.loading import running
from blackbox_adapters.local.prefix_cache import Ids, PrefixCache
from blackbox_adapters.local.vocabulary import Vocabulary
from blackbox_mcts.provider import Sampling, Step, TopTokens, draw

_MASKED_AMONG = 4096  # The likeliest tokens. The check of the text catches what a mask lets through.
_LEGAL_TOKENS = 128

log = logging.getLogger("blackbox_mcts")


@dataclass(frozen=True, kw_only=True)
class Question:
    ids: Ids
    top_k: int
    include: Sequence[int] = ()
    temperature: float = 1.0
    draw: tuple[Sampling, random.Random] | None = None  # Without it, only the step's top list means anything.
    avoid: frozenset[str] = frozenset()  # Characters that the drawn token may not hold.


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
            logprobs = logits.log_softmax(-1)
            tops = self._top_lists(questions, logprobs, (logits.amax(-1) - logprobs.amax(-1)).tolist())
            chosen = list(map(self._masked, questions, _choose(questions, logprobs), logprobs))
            values = logprobs[range(len(chosen)), chosen].tolist()
        steps = zip(chosen, values, tops, strict=True)
        return [Step(self._vocabulary.token(id), logprob=value, top=top) for id, value, top in steps]

    def _masked(self, question: Question, id: int, logprobs: torch.Tensor) -> int:
        """The mask waits for a draw that needs it, so a legal reply is the same with it as without."""

        def is_legal(id: int) -> bool:
            return question.avoid.isdisjoint(self._vocabulary.token(id).text)

        if not question.avoid or not question.draw or is_legal(id):
            return id
        likeliest = logprobs.topk(min(len(logprobs), _MASKED_AMONG)).indices.tolist()
        legal = list(islice(filter(is_legal, likeliest), _LEGAL_TOKENS))
        how, rng = question.draw
        return legal[draw(logprobs[legal].tolist(), rng, how.temperature, how.top_p)] if legal else id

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

    def _top_lists(
        self, questions: list[Question], logprobs: torch.Tensor, offsets: list[float]
    ) -> list[TopTokens | None]:
        size = min(logprobs.shape[1], max(each.top_k + len(each.include) if each.top_k else 0 for each in questions))
        if not size:
            return [None for _ in questions]
        values, ids = (part.tolist() for part in logprobs.topk(size))

        def top_list(row: int, question: Question) -> TopTokens:
            count, temperature = question.top_k + len(question.include), question.temperature
            listed = dict(zip(ids[row][:count], values[row], strict=False))
            if question.include:
                listed.update(zip(question.include, logprobs[row, list(question.include)].tolist(), strict=True))
            return TopTokens(
                {self._vocabulary.token(id): value for id, value in listed.items()},
                logit_offset=offsets[row],
                log_tempered_mass=0.0 if temperature == 1 else float((logprobs[row] / temperature).logsumexp(0)),
            )

        return [top_list(row, question) if question.top_k else None for row, question in enumerate(questions)]


def _choose(questions: list[Question], logprobs: torch.Tensor) -> list[int]:
    """A token for each row. Rows that are sampled alike are sampled together, on the device."""
    alike: dict[tuple[float, float], dict[int, random.Random]] = defaultdict(dict)
    chosen: dict[int, int] = {}
    for row, question in enumerate(questions):
        if question.draw is None:
            chosen[row] = 0
        else:
            how, rng = question.draw
            alike[how.temperature, how.top_p][row] = rng
    for (temperature, top_p), rngs in alike.items():
        own = logprobs if len(rngs) == len(logprobs) else logprobs[list(rngs)]
        chosen.update(zip(rngs, _draw(own, temperature, top_p, list(rngs.values())), strict=True))
    return [chosen[row] for row in range(len(questions))]


def _draw(logprobs: torch.Tensor, temperature: float, top_p: float, rngs: list[random.Random]) -> list[int]:
    """Exact nucleus sampling by rejection, which spares sorting the vocabulary."""
    if temperature == 0:
        return logprobs.argmax(-1).tolist()
    weights = logprobs.exp() if temperature == 1 else (logprobs / temperature).softmax(-1)
    cumulative, rows, chosen = weights.cumsum(-1), list(range(len(rngs))), [0] * len(rngs)
    while rows:
        points = cumulative.new_tensor([[rngs[row].random()] for row in rows]) * cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, points).clamp(max=weights.shape[1] - 1)
        for row, [id] in zip(rows, drawn.tolist(), strict=True):
            chosen[row] = id
        if top_p == 1:
            break
        # The mass of the likelier tokens, in kernels that are quicker than a boolean mask.
        likelier = (weights - weights.gather(1, drawn)).sign_().clamp_(min=0).mul_(weights).sum(-1)
        outside = (likelier >= top_p).nonzero()[:, 0]
        weights, cumulative, rows = weights[outside], cumulative[outside], [rows[at] for at in outside.tolist()]
    return chosen
