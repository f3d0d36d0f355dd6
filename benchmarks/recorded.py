"""A model whose replies are recorded, so that every rival starts from the same first reply, which is computed once.

A replayed request is billed like a real one: its prompt in full, and the tokens that were read before it was hung up.
"""

import contextlib
import hashlib
import pickle
from dataclasses import replace

from blackbox_mcts import LogitProvider
from blackbox_mcts.billing.metered import Metered

TOP_K = 20


class Recorded(LogitProvider):
    def __init__(self, provider, folder):
        self._provider, self._billed = provider, Metered(_Replays(provider, folder))

    async def capabilities_for(self, query):
        return replace(await self._provider.capabilities_for(query), charges_meter=True, slow_top_lists=False)

    async def encode_prompt_for(self, query):
        return await self._provider.encode_prompt_for(query)

    async def tokenize(self, text):
        return await self._provider.tokenize(text)

    async def next_tokens(self, query):
        return await self._billed.next_tokens(await self._measured(query))

    async def sample(self, query, how):
        return await self._billed.sample(await self._measured(query), how)

    async def stream(self, query, how):
        async with contextlib.aclosing(self._billed.stream(await self._measured(query), how)) as steps:
            async for step in steps:
                yield step

    async def aclose(self):
        await self._provider.aclose()

    async def _measured(self, query):
        return replace(query, prompt_tokens=query.prompt_tokens or await self.encode_prompt_for(query))


class _Replays(LogitProvider):
    def __init__(self, provider, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._provider, self._folder = provider, folder

    async def next_tokens(self, query):
        return await self._provider.next_tokens(query)

    async def stream(self, query, how):
        """A recording that was hung up too early for this reader goes on from its last token."""
        tokens = [(token.id, token.data) for token in (*query.prompt_tokens, *query.tokens)]
        sampling = (how.seed, float(how.temperature), float(how.top_p)) if how.temperature else None
        wishes = [name for name in ("goes_on", "avoids_repeats") if getattr(query.hints, name)]
        file = self._folder / hashlib.sha256(repr((tokens, query.hints.schema, sampling, *wishes)).encode()).hexdigest()
        steps = pickle.loads(file.read_bytes()) if file.exists() else []
        for step in steps[: how.length]:
            yield step
        if len(steps) >= how.length or (steps and steps[-1].token.eos):
            return
        rest = replace(query, tokens=(*query.tokens, *(step.token for step in steps)), top_k=TOP_K)
        try:
            async with contextlib.aclosing(
                self._provider.stream(rest, replace(how, length=how.length - len(steps)))
            ) as new:
                async for step in new:
                    steps.append(step)
                    yield step
        finally:
            file.write_bytes(pickle.dumps(steps))
