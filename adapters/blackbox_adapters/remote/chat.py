"""OpenAI's chat route. Where the service allows, a reply is continued from a final assistant message."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from blackbox_adapters.remote.api import Ask, Json, Server
from blackbox_adapters.remote.chat_reader import ChatReader
from blackbox_adapters.remote.faults import NotContinuedError, RejectedError
from blackbox_adapters.remote.llamacpp import properties_of
from blackbox_adapters.remote.openai import Completions
from blackbox_adapters.remote.schemas import SchemaForm, forms_that_suit, response_format
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_adapters.remote.transport import Transport
from blackbox_mcts import Query
from blackbox_mcts.text.messages import Message, begun_reply, text_of
from blackbox_mcts.text.opening import END_OF_THINKING, THINK, thoughts_in

_GO_ON = "Continue your last message from exactly where it stops. Do not repeat any of it."
_MARK = "Zq"


class Chat(Completions):
    name = "openai-chat"
    route = "chat/completions"
    max_prompts = 1
    is_chat = True
    takes_schema = True

    def __init__(self, transport: Transport, server: Server) -> None:
        super().__init__(transport, server)
        self.context = server.context
        self.continues, self.may_not_continue = self.service.continues, self.service.depends_on_the_model

    async def meet(self) -> None:
        """llama.cpp shows for free whether it was started with `--no-prefill-assistant`."""
        await super().meet()
        if self.server.service != "llamacpp":
            return
        begun = self.named({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": _MARK}]})
        try:
            template = str((await properties_of(self)).get("chat_template"))
            self.may_think = THINK in template and not self.is_told_not_to_think
            self.continues = await self.transport.look_up(
                "/apply-template", begun | self.template_fields, read=lambda reply: reply["prompt"].endswith(_MARK)
            )
        except RejectedError as error:  # Behind a gateway, or a template that will not.
            self.continues = self.may_not_continue = error.status != 400

    def request(self, ask: Ask) -> Json:
        query = ask.queries[0]
        messages, begun = _closed_turns(query), _begun(query)
        body = self.sampling(ask) | self._logprobs(ask)
        if not ask.fills_the_context:
            body[self.service.length_field] = ask.how.length
        if self.service.cache_field:
            opening = "".join(map(text_of, messages[:1])).partition("\n\n")[0]  # A note may follow it.
            body[self.service.cache_field] = hashlib.sha256(opening.encode()).hexdigest()[:32]
        if (self.server.extra_body.get("provider") or {}).get("require_parameters"):
            del body["seed"]  # OpenRouter would pass over every upstream that lacks it.
        if begun and self.continues:
            messages.append({"role": "assistant", "content": begun, **self.service.message_fields})
            body |= self.service.fields
        elif begun:
            messages += [{"role": "assistant", "content": begun}, {"role": "user", "content": _GO_ON}]
        return self.named({"messages": messages} | body)

    def route_of(self, ask: Ask) -> str:
        return self.service.route if self.service.route and self.continues and _begun(ask.queries[0]) else self.route

    def schema_forms(self, schema: str) -> list[SchemaForm]:
        return forms_that_suit(schema, self.service.schema_forms)

    def fields_for_hints(self, ask: Ask) -> Json:
        if ask.hints.schema is None or ask.form is SchemaForm.WORDS:
            return super().fields_for_hints(ask)
        return {"response_format": response_format(ask.hints.schema, ask.form)}

    def _logprobs(self, ask: Ask) -> Json:
        if self.transport.endpoint.host.endswith((".together.ai", ".together.xyz")):
            return {"logprobs": ask.top_k}
        return {"logprobs": True, "top_logprobs": ask.top_k}

    def _delta(self, choice: Any, ask: Ask, received: Received) -> Delta:
        query, is_whole = ask.queries[0], "message" in choice
        received.state = received.state or ChatReader(
            _begun(query),
            repeats=self.service.repeats_in_a_reply if is_whole else self.service.repeats_in_a_stream,
            must_continue=self.continues and self.server.service != "llamacpp",
            keeps_thoughts=not query.tokens,
        )
        reader: ChatReader = received.state
        message = choice["message"] if is_whole else choice.get("delta") or {}
        common = super()._delta(choice, ask, received)
        try:
            delta = reader.read(message, replace(common, is_last=True) if is_whole else common)
        except NotContinuedError:
            self.stop_continuing()
            raise
        self.may_think |= reader.has_thought and not query.fields and ask.how.length > 1
        return delta


def _closed_turns(query: Query) -> list[Message]:
    prompt: Sequence[Message] = (
        [{"role": "user", "content": query.prompt}] if isinstance(query.prompt, str) else query.prompt
    )
    return list(prompt if begun_reply(prompt) is None else prompt[:-1])


def _begun(query: Query) -> str:
    """The reply so far. A model's thoughts are no part of it, as no service takes them back."""
    written = Query("", tokens=query.tokens).text
    answer = written if thoughts_in(written) is None else written.partition(END_OF_THINKING)[2].lstrip()
    return ("" if isinstance(query.prompt, str) else begun_reply(query.prompt) or "") + answer
