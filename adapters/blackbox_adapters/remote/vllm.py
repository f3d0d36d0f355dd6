"""vLLM: OpenAI's completions, with ids and a tokenising route."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from blackbox_adapters.remote.api import MOST_STOPS, Ask, Json, bare_tokens, with_the_rest_tokenised
from blackbox_adapters.remote.faults import PromptError, RejectedError
from blackbox_adapters.remote.hints import regex_without
from blackbox_adapters.remote.openai import Completions
from blackbox_mcts import Query, Token
from blackbox_mcts.provider import Hints, Prompt
from blackbox_mcts.text.messages import Message, begun_reply
from blackbox_mcts.text.opening import THINK


class Vllm(Completions):
    name = "vllm"
    applies_templates = True
    is_generic = False

    async def meet(self) -> None:
        self.context = self.server.context
        self.takes_schema = True
        with contextlib.suppress(RejectedError):  # A model that thinks has a token for it.
            self.may_think = len(await self._ids({"prompt": THINK, "add_special_tokens": False})) == 1
        self.may_think &= not self.is_told_not_to_think

    def hint_fields(self, hints: Hints) -> Json:
        fields: Json = {"stop": hints.stops[:MOST_STOPS], "include_stop_str_in_output": True} if hints.stops else {}
        if hints.schema:
            fields["structured_outputs"] = {"json": json.loads(hints.schema)}
        elif hints.avoid:
            fields["structured_outputs"] = {"regex": regex_without(hints.avoid)}
        return fields

    def sampling(self, ask: Ask) -> Json:
        neutral = {"frequency_penalty": 0, "presence_penalty": 0}
        return (
            super().sampling(ask)
            | neutral
            | {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "return_token_ids": True}
        )

    async def encode_prompt(self, prompt: Prompt, **for_the_template: Any) -> Sequence[Token] | None:
        try:
            body = {"prompt": prompt} if isinstance(prompt, str) else for_the_template | self._chat(prompt)
            tokens = await self._ids(body)
        except RejectedError as error:
            if not isinstance(prompt, str):
                raise PromptError("no chat template could be applied; pass the prompt as a string.", error) from None
            tokens = []  # Gateways often expose the /v1 routes alone.
        return tokens or await super().encode_prompt(prompt)

    async def with_ids(self, query: Query) -> Query:
        return await with_the_rest_tokenised(
            query, lambda text: self._ids({"prompt": text, "add_special_tokens": False})
        )

    def _chat(self, messages: Sequence[Message]) -> Json:
        continuing = {} if begun_reply(messages) is None else self.service.fields
        return {"messages": list(messages), **continuing} | self.template_fields

    async def _ids(self, body: Json) -> list[Token]:
        return await self.transport.look_up("/tokenize", self.named(body), read=lambda got: bare_tokens(got["tokens"]))
