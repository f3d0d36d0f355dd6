"""Adds a schema to the prompt, in words, where no field of the request carries it to the model."""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from blackbox_adapters.remote.api import Api, Ask
from blackbox_adapters.remote.schemas import with_the_schema_in_words
from blackbox_mcts import BlackboxError, Candidate, JsonSchema, Meter, Query, Token
from blackbox_mcts.text.opening import END_OF_THINKING, thoughts_in

_REMEMBERED_SCHEMAS = 100


class SchemaNotes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._ignored = deque[str](maxlen=_REMEMBERED_SCHEMAS)
        # By generation. A rewind has no schema among its hints, but its prompt must be the one that began the reply.
        self._told = WeakKeyDictionary[Meter, str]()

    async def added_to(self, query: Query, ask: Ask) -> Query:
        if isinstance(query.prompt, str) and not self._api.is_chat:
            return query  # It is a text to continue, in which a note would be out of place.
        schema = ask.hints.schema
        if schema is None:
            schema = self._told.get(query.meter)
        elif ask.form.needs_words or schema in self._ignored:
            self._told[query.meter] = schema
        else:
            schema = None
        if schema is None:
            return query
        prompt = with_the_schema_in_words(query.prompt, schema)
        return replace(query, prompt=prompt, prompt_tokens=await self._api.encode_prompt(prompt))

    def see_reply(self, query: Query, tokens: Sequence[Token]) -> None:
        """A gateway may accept a schema and drop it. A reply that breaks the schema shows that."""
        schema = query.hints.schema
        if schema is None or schema in self._ignored or not self._api.is_chat or self._api.service.has_a_grammar:
            return
        text = Query("", tokens=tokens).text
        answer = text if thoughts_in(text) is None else text.partition(END_OF_THINKING)[2]
        if answer.strip() and _breaks(schema, answer, finished=tokens[-1].eos):
            self._ignored.append(schema)


def _breaks(schema: str, answer: str, *, finished: bool) -> bool:
    try:
        return JsonSchema(json.loads(schema)).violation(Candidate(answer, chat=True, finished=finished)) is not None
    except BlackboxError:  # A user's own constraint may hint at a schema that we cannot check.
        return False
