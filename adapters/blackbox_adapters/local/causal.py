"""A causal model's step: a batch of prefixes in, top lists and sampled tokens out."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import torch

from blackbox_adapters.local.next_logits import NextLogits
from blackbox_adapters.local.prefix_cache import Cursor, Ids
from blackbox_adapters.local.vocabulary import Vocabulary
from blackbox_mcts.provider import Sampling, Step, TopTokens, draw

_MASKED_AMONG = 4096  # The likeliest tokens. The check of the text catches what a mask lets through.
_LEGAL_TOKENS = 128


@dataclass(frozen=True, kw_only=True)
class Question:
    ids: Ids
    cursor: Cursor = field(default_factory=Cursor)
    top_k: int
    include: Sequence[int] = ()
    temperature: float = 1.0
    draw: tuple[Sampling, random.Random] | None = None  # Without it, only the step's top list means anything.
    avoid: frozenset[str] = frozenset()  # Characters that the drawn token may not hold.


class CausalModel:
    def __init__(self, model: Any, vocabulary: Vocabulary, cache_tokens: int | None, *, is_ours: bool) -> None:
        self._model = model
        self._vocabulary = vocabulary
        self.next_logits = NextLogits(model, cache_tokens, is_ours=is_ours)

    def answer(self, questions: list[Question]) -> list[Step]:
        with torch.inference_mode():
            logits = self.next_logits([(each.ids, each.cursor) for each in questions]).float()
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
