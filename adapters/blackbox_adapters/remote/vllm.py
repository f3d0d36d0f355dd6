"""vLLM: OpenAI's completions, with ids and a tokenising route."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import replace

from blackbox_adapters.remote.api import MOST_STOPS, Ask, Json, bare_tokens
from blackbox_adapters.remote.faults import RejectedError
from blackbox_adapters.remote.hints import regex_without
from blackbox_adapters.remote.openai import Completions
from blackbox_mcts import InputError, Query, Token
from blackbox_mcts.provider import Hints, Prompt
from blackbox_mcts.text.opening import THINK


class Vllm(Completions):
    name = "vllm"
    continues_chat = True
    is_generic = False

    async def meet(self) -> None:
        context = (self.server.details or {}).get("max_model_len")
        self.context = context if isinstance(context, int) else None
        self.takes_schema = True
        with contextlib.suppress(RejectedError):  # A model that thinks has a token for it.
            self.may_think = len(await self._ids({"prompt": THINK, "add_special_tokens": False})) == 1

    def hint_fields(self, hints: Hints) -> Json:
        fields: Json = {"stop": hints.stops[:MOST_STOPS], "include_stop_str_in_output": True} if hints.stops else {}
        if hints.schema:
            fields["structured_outputs"] = {"json": json.loads(hints.schema)}
        elif hints.avoid:
            fields["structured_outputs"] = {"regex": regex_without(hints.avoid)}
        return fields

    def sampling(self, ask: Ask) -> Json:
        return super().sampling(ask) | {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "return_token_ids": True}

    async def encode_prompt(self, prompt: Prompt) -> Sequence[Token] | None:
        try:
            tokens = await self._ids({"prompt": prompt} if isinstance(prompt, str) else {"messages": list(prompt)})
        except RejectedError as error:
            if not isinstance(prompt, str):
                raise InputError(f"no chat template could be applied; pass the prompt as a string ({error})") from None
            tokens = []  # Gateways often expose the /v1 routes alone.
        return tokens or await super().encode_prompt(prompt)

    async def with_ids(self, query: Query) -> Query:
        """Top lists have no ids. A string prompt then goes as text, but a templated one exists only as ids."""
        if isinstance(query.prompt, str) or all(token.id is not None for token in query.tokens):
            return query
        known = next(at for at, token in enumerate(query.tokens) if token.id is None)
        rest = Query("", tokens=query.tokens[known:]).text
        ids = await self._ids({"prompt": rest, "add_special_tokens": False})
        return replace(query, tokens=[*query.tokens[:known], *ids])

    async def _ids(self, body: Json) -> list[Token]:
        return await self.transport.look_up("/tokenize", self.named(body), read=lambda got: bare_tokens(got["tokens"]))
