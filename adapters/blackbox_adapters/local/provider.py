"""A local transformers model as a `LogitProvider`."""

import random
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from blackbox_mcts import Capabilities, LogitProvider, Meter, Query, Sampling, Span, Step, Token, TopTokens
from blackbox_mcts.errors import require_count
from blackbox_mcts.provider import Prompt
from blackbox_mcts.runtime.batching import Batcher
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEFAULT_MODEL = "openai-community/gpt2"
_BATCH = 128


class TransformersProvider(LogitProvider):
    """Any causal model. Queries from all generations are batched, and prefixes share their keys and values.

    Args:
        model: A name on huggingface.co, a folder, or a loaded model together with `tokenizer`.
        device: Such as "cuda:1", "mps" or "cpu". By default, an accelerator if there is one.
        dtype: "auto" is 16 bits, in the form that is quickest on the device. "float32" is exact.
        top_k: The size of a top list.
        cache_tokens: The memory bound: keys and values are kept for this many tokens.
    """

    def __init__(
        self,
        model: "str | PathLike[str] | PreTrainedModel" = DEFAULT_MODEL,
        *,
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str = "auto",
        top_k: int = 50,
        cache_tokens: int = 8192,
    ) -> None:
        require_count("top_k", top_k)
        require_count("cache_tokens", cache_tokens, least=16, most=10**8)
        import transformers

        from blackbox_adapters.local import causal, loading, vocabulary

        loaded, tokenizer = loading.load_for_inference(
            transformers.AutoModelForCausalLM, model, tokenizer, device=device, dtype=dtype
        )
        named = loaded is not model
        self._vocabulary = vocabulary.Vocabulary(tokenizer, loaded)
        self._model = causal.CausalModel(loaded, self._vocabulary, cache_tokens)
        self._question = causal.Question
        self._batcher = Batcher(loading.Halving(self._model.answer, _BATCH), size=_BATCH)
        self._capabilities = Capabilities(
            top_k=top_k,
            context=loading.context_of(loaded),
            identity=loading.identity_of(str(model), loaded) if named else None,
        )

    async def next_tokens(self, query: Query, /) -> TopTokens:
        include = [token.id for token in query.include if token.id is not None]
        step = await self._batcher.submit(
            self._question(ids=self._ids(query), top_k=query.top_k or 1, include=include, temperature=query.temperature)
        )
        assert step.top
        return step.top

    async def sample(self, query: Query, how: Sampling, /) -> Sequence[Span]:
        async def sample_one(ids: tuple[int, ...], rng: random.Random) -> Span:
            steps: list[Step] = []
            while len(steps) < how.length and not (steps and steps[-1].token.eos):
                step = await self._batcher.submit(self._question(ids=ids, top_k=query.top_k, draw=(how, rng)), ticket)
                assert step.token.id is not None
                ids += (step.token.id,)
                steps.append(step)
            return Span(tuple(steps))

        # Taking turns among more rows than the cache holds would evict each row's keys before its next step.
        ids, ticket = self._ids(query), self._batcher.ticket()
        return await gather(sample_one(ids, random.Random(derive_seed(how.seed, row))) for row in range(how.n))

    async def capabilities(self, meter: Meter, /) -> Capabilities:
        return self._capabilities

    async def encode_prompt(self, prompt: Prompt, /) -> Sequence[Token]:
        return self._vocabulary.encode_prompt(prompt)

    async def tokenize(self, text: str, /) -> Sequence[Token]:
        return self._vocabulary.encode_text(text)

    async def aclose(self) -> None:
        """Frees the keys and values. The provider stays usable."""
        await self._batcher.between_batches(self._model.cache.clear)

    def _ids(self, query: Query) -> tuple[int, ...]:
        tokens = list(query.prompt_tokens or self._vocabulary.encode_prompt(query.prompt))
        for token in query.tokens:
            tokens += [token] if token.id is not None else self._vocabulary.encode_text(token.text)
        return tuple(token.id for token in tokens if token.id is not None)
