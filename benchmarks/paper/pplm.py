"""PPLM (Dathathri et al., 2020). It moves the model's keys and values, so it cannot be used through an API."""

import random
from dataclasses import dataclass

import torch
from transformers import DynamicCache

from blackbox_adapters.local.vocabulary import Vocabulary
from blackbox_mcts import LogitProvider, Span, Step
from blackbox_mcts.runtime.batching import Batcher
from blackbox_mcts.runtime.tasks import gather
from language_models import batches_of, load_causal, padded

KL_WEIGHT = 0.01
MOVED_SHARE = 0.95
TOP_K = 10
BATCH = 32


def train_head(generator, texts, labels, size):
    """A linear classifier of a text's mean hidden state."""
    model, tokenizer = load_causal(generator)
    means, targets = [], []
    for batch in batches_of(texts, random.Random(0)):
        rows = [tokenizer.encode(each.text, verbose=False)[: size.training_tokens] for each in batch]
        with torch.no_grad():
            states = model.base_model(padded(rows, model.device)).last_hidden_state
        means += [own[: len(row)].mean(0) for own, row in zip(states, rows, strict=True)]
        targets += [labels.index(each.label) for each in batch]
    means, targets = torch.stack(means), torch.tensor(targets, device=model.device)
    centre, spread = means.mean(0), means.std(0)  # A few dimensions are huge, which would stall the fit.
    head = torch.nn.Linear(len(centre), len(labels), device=model.device)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = torch.nn.functional.cross_entropy(head((means - centre) / spread), targets)
        value = value + 0.01 * head.weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    weight = head.weight.detach() / spread
    return weight, head.bias.detach() - weight @ centre


@dataclass(frozen=True)
class Order:
    ids: list[int]
    target: int
    length: int
    seed: int


class PPLM:
    def __init__(self, generator, head, *, steps, step_size):
        self._model, tokenizer = load_causal(generator)
        self._model.requires_grad_(False)
        self._head, self._steps, self._step_size = head, steps, step_size
        self.vocabulary = Vocabulary(tokenizer, self._model)
        self.batcher = Batcher(self._generate, size=BATCH)

    def _generate(self, orders):
        device = self._model.device
        ids = padded([order.ids[::-1] for order in orders], device).flip(1)  # Padded on the left.
        mask = padded([[1] * len(order.ids) for order in orders], device).flip(1)
        targets = torch.tensor([order.target for order in orders], device=device)
        rngs, texts = [random.Random(order.seed) for order in orders], [[] for _ in orders]
        embed = self._model.get_input_embeddings()
        _, states, unmoved = self._pass(embed(ids[:, :-1]), [], mask[:, :-1])
        hidden_sum, moved, last = (states * mask[:, :-1, None]).sum(1), unmoved, embed(ids[:, -1:])
        rows = list(range(len(orders)))  # Those that have not ended.
        while rows:
            plain, states, unmoved = self._pass(last, unmoved, mask)
            moved = self._move(last, moved, unmoved, mask, plain, hidden_sum, targets)
            steered, _, moved = self._pass(last, moved, mask)
            values, choices = (MOVED_SHARE * steered + (1 - MOVED_SHARE) * plain).topk(TOP_K)
            for row, own, weights in zip(rows, choices.tolist(), values.softmax(-1).tolist(), strict=True):
                texts[row].append(self.vocabulary.token(rngs[row].choices(own, weights)[0]))
            live = [
                at for at, row in enumerate(rows) if not texts[row][-1].eos and len(texts[row]) < orders[row].length
            ]
            rows, targets, hidden_sum = [rows[at] for at in live], targets[live], (hidden_sum + states[:, 0])[live]
            moved, unmoved = ([layer[:, live] for layer in past] for past in (moved, unmoved))
            last = embed(ids.new_tensor([texts[row][-1].id for row in rows]).view(-1, 1))
            mask = _longer(mask[live])
        return texts

    def _move(self, last, past, unmoved, mask, plain, hidden_sum, targets):
        """Gradient steps on `past`, judged one expected token ahead, as in the authors' sentiment example."""
        embeddings = self._model.get_input_embeddings().weight
        for _ in range(self._steps):
            past = [layer.detach().requires_grad_() for layer in past]
            logprobs, now, _ = self._pass(last, past, mask)
            _, ahead, _ = self._pass((logprobs.exp() @ embeddings)[:, None], unmoved, _longer(mask))
            mean = (hidden_sum + now[:, 0] + ahead[:, 0]) / (mask.sum(1, keepdim=True) + 1)
            logits = torch.nn.functional.linear(mean, *self._head)
            divergence = (logprobs.exp() * (logprobs - plain)).sum()
            loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") + KL_WEIGHT * divergence
            slopes = torch.autograd.grad(loss, past)
            norms = [torch.linalg.vector_norm(slope, dim=(0, 2, 3, 4), keepdim=True) + 1e-15 for slope in slopes]
            past = [
                layer.detach() - slope * (self._step_size / norm)
                for layer, slope, norm in zip(past, slopes, norms, strict=True)
            ]
        return past

    def _pass(self, embeddings, past, mask):
        """Next-token log-probabilities, hidden states, and each layer's keys and values, stacked."""
        cache = DynamicCache([tuple(layer) for layer in past] or None)
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -embeddings.shape[1] :]
        states = self._model.base_model(
            inputs_embeds=embeddings, cache=cache, attention_mask=mask, position_ids=positions, use_cache=True
        ).last_hidden_state
        stacked = None if embeddings.requires_grad or (past and past[0].requires_grad) else _stacked(cache)
        return self._model.get_output_embeddings()(states[:, -1]).log_softmax(-1), states, stacked


class Towards(LogitProvider):
    """One class's view of a shared `PPLM`. It gives whole texts only."""

    def __init__(self, pplm, target):
        self._pplm, self._target = pplm, target

    async def next_tokens(self, query):
        raise NotImplementedError("PPLM's state is not a function of the text; use the method Sample.")

    async def sample(self, query, how):
        ids = [token.id for token in (*query.prompt_tokens, *query.tokens)]
        orders = (Order(ids, self._target, how.length, how.seed + row) for row in range(how.n))
        return [Span(tuple(map(Step, text))) for text in await gather(map(self._pplm.batcher.submit, orders))]

    async def encode_prompt(self, prompt):
        return self._pplm.vocabulary.encode_prompt(prompt)


def _stacked(cache):
    return [torch.stack([layer.keys, layer.values]) for layer in cache.layers]


def _longer(mask):
    return torch.nn.functional.pad(mask, (0, 1), value=1)
