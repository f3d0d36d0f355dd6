"""A local transformers model as a `LogitProvider`."""

import asyncio
import random
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from blackbox_adapters.local.guesses import Followers, Guesser
from blackbox_adapters.model_names import names_a_chat_model
from blackbox_mcts import Capabilities, LogitProvider, Meter, Query, Sampling, Span, Step, Token, TopTokens
from blackbox_mcts.errors import require_count
from blackbox_mcts.provider import Prompt
from blackbox_mcts.runtime.batching import Batcher
from blackbox_mcts.runtime.seeds import derive_seed
from blackbox_mcts.runtime.tasks import gather
from blackbox_mcts.text.opening import THINK

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from blackbox_adapters.local.causal import Question

DEFAULT_MODEL = "openai-community/gpt2"
_BATCH = 128


class TransformersProvider(LogitProvider):
    """Any causal model. Queries from all generations are batched, and prefixes share their keys and values.

    Args:
        model: A name on huggingface.co, a folder, or a loaded model together with `tokenizer`.
        device: Such as "cuda:1", "mps" or "cpu". By default, an accelerator if there is one.
        dtype: "auto" is 16 bits, in the form that is quickest on the device. "float32" is exact, and "int8" rough.
        top_k: The size of a top list.
        cache_tokens: Keys and values are kept for this many tokens, or for one text that is longer. By default, as
            many as a quarter of the free memory holds.
    """

    def __init__(
        self,
        model: "str | PathLike[str] | PreTrainedModel" = DEFAULT_MODEL,
        *,
        tokenizer: Any = None,
        device: str | None = None,
        dtype: str = "auto",
        top_k: int = 50,
        cache_tokens: int | None = None,
    ) -> None:
        require_count("top_k", top_k)
        require_count("cache_tokens", 16 if cache_tokens is None else cache_tokens, least=16, most=10**8)
        import transformers

        from blackbox_adapters.local import causal, loading, vocabulary

        loaded, tokenizer = loading.load_for_inference(
            transformers.AutoModelForCausalLM, model, tokenizer, device=device, dtype=dtype
        )
        named = loaded is not model
        self._capabilities = Capabilities(
            top_k=top_k,
            context=loading.context_of(loaded),
            chat_model=bool(tokenizer.chat_template) and names_a_chat_model(loaded.name_or_path),
            may_think=THINK in str(tokenizer.chat_template),
            identity=loading.identity_of(str(model), loaded) if named else None,
        )
        self._vocabulary = vocabulary.Vocabulary(tokenizer, loaded)
        thread = loading.thread_for(loaded)
        self._model = thread.submit(causal.CausalModel, loaded, self._vocabulary, cache_tokens, is_ours=named).result()
        self._question = causal.Question
        self._texts = 0  # Being sampled.
        self._written_lately = Followers()
        self._batcher = Batcher(loading.Halving(self._model.answer, _BATCH), size=_BATCH, thread=thread)

    async def next_tokens(self, query: Query, /) -> TopTokens:
        include = [token.id for token in query.include if token.id is not None]
        step = await self._batcher.submit(
            self._question(ids=self._ids(query), top_k=query.top_k or 1, include=include, temperature=query.temperature)
        )
        assert step.top
        return step.top

    async def sample(self, query: Query, how: Sampling, /) -> Sequence[Span]:
        async def sample_one(row: int) -> Span:
            return Span(tuple([step async for step in self._steps(query, how, row, ticket)]))

        # Taking turns among more rows than the cache holds would evict each row's keys before its next step.
        ticket = self._batcher.ticket()
        return await gather(map(sample_one, range(how.n)))

    def stream(self, query: Query, how: Sampling, /) -> AsyncGenerator[Step, None]:
        return self._steps(query, how, 0, self._batcher.ticket())

    async def capabilities(self, meter: Meter, /) -> Capabilities:
        return self._capabilities

    async def capabilities_for(self, query: Query, /) -> Capabilities:
        abilities = await self.capabilities(query.meter)
        if not query.fields.get("tools") or isinstance(query.prompt, str):
            return abilities
        return replace(abilities, writes_calls=True, begun_call=self._vocabulary.call_format.opening(query.fields))

    async def encode_prompt_for(self, query: Query, /) -> Sequence[Token]:
        if query.fields.get("tools"):
            return self._vocabulary.encode_prompt(query.prompt, query.fields)
        return await self.encode_prompt(query.prompt)

    async def encode_prompt(self, prompt: Prompt, /) -> Sequence[Token]:
        return self._vocabulary.encode_prompt(prompt)

    async def tokenize(self, text: str, /) -> Sequence[Token]:
        return self._vocabulary.encode_text(text)

    async def aclose(self) -> None:
        """Frees the keys and values. The provider stays usable."""
        self._written_lately.clear()
        await self._batcher.between_batches(self._model.next_logits.cache.clear)

    async def _steps(self, query: Query, how: Sampling, row: int, ticket: int) -> AsyncGenerator[Step, None]:
        draw = how, random.Random(derive_seed(how.seed, row))
        question = self._question(
            ids=self._ids(query), top_k=query.top_k, draw=draw, avoid=frozenset(query.hints.avoid)
        )
        end = len(question.ids) + how.length
        may_guess = not how.temperature and self._model.next_logits.is_cached
        guesser = Guesser(question.ids, self._written_lately) if may_guess else None
        self._texts += 1
        try:
            while (left := end - len(question.ids)) > 0:
                # Beside other texts, a pass is no longer nearly free to widen.
                guessed = guesser.after(question.ids)[: left - 1] if guesser and self._texts == 1 else ()
                for step in await self._verified(question, guessed, ticket):
                    assert step.token.id is not None
                    question = replace(question, ids=(*question.ids, step.token.id))
                    if guesser:
                        guesser.note(question.ids)
                    yield step
                    if step.token.eos:
                        return
        finally:
            self._texts -= 1

    async def _verified(self, question: "Question", guessed: Sequence[int], ticket: int) -> Sequence[Step]:
        """The next step, and one more for each guess that turns out to be the model's own token."""
        if not guessed:
            return [await self._batcher.submit(question, ticket)]
        longer = (replace(question, ids=(*question.ids, *guessed[:size])) for size in range(len(guessed) + 1))
        steps = await asyncio.gather(*(self._batcher.submit(each, ticket) for each in longer))
        right = next((at for at, guess in enumerate(guessed) if steps[at].token.id != guess), len(guessed))
        del question.cursor.slots[len(question.ids) + right :]
        return steps[: right + 1]

    def _ids(self, query: Query) -> tuple[int, ...]:
        tokens = list(query.prompt_tokens or self._vocabulary.encode_prompt(query.prompt, query.fields))
        for token in query.tokens:
            tokens += [token] if token.id is not None else self._vocabulary.encode_text(token.text)
        return tuple(token.id for token in tokens if token.id is not None)
