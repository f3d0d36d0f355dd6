"""OpenAI's completions and chat routes, which many other servers imitate."""

import json
from typing import Any

from blackbox_adapters.remote.api import Api, Ask, Json, one_or_many, prompts_of
from blackbox_adapters.remote.hints import gbnf_without
from blackbox_adapters.remote.reply import Choice, Entry, Reply, count, entry
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_mcts.provider import Hints
from blackbox_mcts.text.opening import END_OF_THINKING, THINK

LLAMA_CPP_PYTHON = "me"  # How it signs its list of models.
_AN_ORDINARY_TOKEN = "13"
_ENDS = ("stop", "eos", "eos_token", "content_filter")


class Completions(Api):
    name = "openai"
    route = "completions"
    max_prompts = 16
    is_generic = True
    max_n = None

    async def meet(self) -> None:
        self.overrun = 3 if self.server.owner == LLAMA_CPP_PYTHON else 0
        self.streams = self.server.owner != LLAMA_CPP_PYTHON  # Its streams lose characters of several tokens.
        self.takes_schema = self.takes_schema or self.server.owner == "llamacpp"

    def request(self, ask: Ask) -> Json:
        body = {"prompt": one_or_many(prompts_of(ask)), "max_tokens": ask.how.length, "logprobs": ask.top_k}
        if ask.insist and self.server.owner == LLAMA_CPP_PYTHON:
            body["logit_bias"] = {_AN_ORDINARY_TOKEN: 100}
        return self.named(body | self.sampling(ask))

    def sampling(self, ask: Ask) -> Json:
        how = ask.how
        body: Json = {"temperature": how.temperature, "top_p": how.top_p, "seed": how.seed}
        body |= {"frequency_penalty": 0, "presence_penalty": 0} | ({"n": how.n} if how.n > 1 else {})
        # Hosts refuse fields that they do not know, so these go only to a server that we recognise.
        if self.server.owner in (LLAMA_CPP_PYTHON, "llamacpp"):
            body |= {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
        return body

    def read(self, body: Any, ask: Ask) -> Reply:
        choices = sorted(body["choices"], key=lambda choice: choice.get("index") or 0)
        usage = body.get("usage") or {}
        return Reply(
            choices=[_choice(choice, ask) for choice in choices],
            prompt_tokens=count(usage.get("prompt_tokens")),
            generated_tokens=count(usage.get("completion_tokens")),
        )

    def hint_fields(self, hints: Hints) -> Json:
        return llama_hint_fields(hints) if self.server.owner == "llamacpp" else {}

    def stream_request(self, body: Json) -> tuple[str, Json]:
        return self.route, body | {"stream": True, "stream_options": {"include_usage": True}}

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        choice, usage = (event["choices"] or [{}])[0], event.get("usage") or {}
        message = choice.get("delta") or {"content": choice.get("text")}
        text, received.is_thinking = _with_thoughts(message, was_thinking=received.is_thinking)
        return Delta(
            text=text,
            entries=_entries(choice),
            is_last=bool(choice.get("finish_reason")),
            ended=choice.get("finish_reason") in _ENDS,
            prompt_tokens=count(usage.get("prompt_tokens")),
            generated_tokens=count(usage.get("completion_tokens")),
        )


class Chat(Completions):
    """A final assistant message is taken for a finished turn, so only whole replies can be sampled."""

    name = "openai-chat"
    route = "chat/completions"
    max_prompts = 1
    continues = False
    takes_schema = True

    def request(self, ask: Ask) -> Json:
        prompt, endpoint = ask.queries[0].prompt, self.transport.endpoint
        is_openai = endpoint.host == "api.openai.com" or endpoint.is_azure
        body: Json = {
            "messages": [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt),
            "max_completion_tokens" if is_openai else "max_tokens": ask.how.length,
        }
        if endpoint.host.endswith((".together.ai", ".together.xyz")):
            body["logprobs"] = ask.top_k
        else:
            body |= {"logprobs": True, "top_logprobs": ask.top_k}
        return self.named(body | self.sampling(ask))

    def hint_fields(self, hints: Hints) -> Json:
        if hints.schema is None:
            return super().hint_fields(hints)
        schema = {"name": "answer", "schema": json.loads(hints.schema)}
        return {"response_format": {"type": "json_schema", "json_schema": schema}}


def llama_hint_fields(hints: Hints) -> Json:
    """llama.cpp draws a token before it asks the grammar, so a legal reply is the same with these as without."""
    if hints.schema:
        return {"json_schema": json.loads(hints.schema)}
    return {"grammar": gbnf_without(hints.avoid)} if hints.avoid else {}


def chat_entry(fields: Any) -> Entry:
    return entry(
        fields["token"],
        fields.get("logprob"),
        data=fields.get("bytes"),
        id=fields.get("id", fields.get("token_id")),
        top=[chat_entry(other) for other in fields.get("top_logprobs") or ()],
    )


def _choice(choice: Any, ask: Ask) -> Choice:
    text = _with_thoughts(choice["message"], was_thinking=False)[0] if "message" in choice else choice["text"]
    entries = _entries(choice)
    ended = choice.get("finish_reason") in _ENDS
    return Choice(text=text, entries=entries, ended=ended, length=0 if entries or ended else ask.how.length)


def _with_thoughts(message: Any, *, was_thinking: bool) -> tuple[str, bool]:
    """The text as the model wrote it, before the server took its thoughts apart, and whether it is still thinking."""
    thoughts, answer = message.get("reasoning_content") or message.get("reasoning") or "", message.get("content") or ""
    is_thinking = was_thinking or bool(thoughts)
    opening = THINK * (is_thinking and not was_thinking) + thoughts + END_OF_THINKING * bool(is_thinking and answer)
    return opening + answer, is_thinking and not answer


def _entries(choice: Any) -> list[Entry]:
    """Either route may answer in either shape, so they are told apart by their keys."""
    logprobs = choice.get("logprobs") or {}
    if logprobs.get("content"):
        return [chat_entry(fields) for fields in logprobs["content"]]
    texts = logprobs.get("tokens") or []
    tops = logprobs.get("top_logprobs") or []
    tops = [tops] if isinstance(tops, dict) else tops
    values = logprobs.get("token_logprobs") or []
    ids = choice.get("token_ids") or logprobs.get("token_ids") or []
    return [
        entry(
            text,
            values[at] if at < len(values) else None,
            id=ids[at] if len(ids) == len(texts) else None,
            top=[entry(*pair) for pair in (tops[at] or {}).items()] if at < len(tops) else (),
        )
        for at, text in enumerate(texts)
    ]
