"""OpenAI's completions route, which many other servers imitate, and what its chat route shares with it."""

import json
from dataclasses import replace
from typing import Any

from blackbox_adapters.remote.api import Api, Ask, Json, Server, one_or_many, prompts_of
from blackbox_adapters.remote.faults import PassingError
from blackbox_adapters.remote.hints import gbnf_without
from blackbox_adapters.remote.reply import Choice, Details, Entry, Reply, count, entry
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_adapters.remote.transport import Transport
from blackbox_mcts.provider import Ending, Hints

LLAMA_CPP_PYTHON = "me"  # How it signs its list of models.
_AN_ORDINARY_TOKEN = "13"
_ENDS = ("stop", "eos", "eos_token", "stop_sequence", "end_turn", "content_filter", "refusal", "tool_calls")
_ENDINGS = {"content_filter": Ending("content_filter"), "refusal": Ending("refusal")}
_BROKEN = ("insufficient_system_resource", "aborted", "abort")


class Completions(Api):
    name = "openai"
    route = "completions"
    max_prompts = 16
    is_generic = True
    max_n = None

    def __init__(self, transport: Transport, server: Server) -> None:
        super().__init__(transport, server)
        self.may_not_continue = self.service.completions_may_be_chat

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
        body: Json = {"temperature": how.temperature, "seed": how.seed}
        if how.temperature:  # At 0, `top_p` changes nothing, and Mistral refuses any but 1.
            body |= {"top_p": how.top_p, **self.service.sampling_fields}
        body |= {"n": how.n} if how.n > 1 else {}
        # Hosts refuse fields that they do not know, so these go only to a server whose defaults may not be neutral.
        if self.server.owner in (LLAMA_CPP_PYTHON, "llamacpp", "vllm", "sglang"):
            body |= {"frequency_penalty": 0, "presence_penalty": 0}
        if self.server.owner in ("vllm", "sglang"):
            body |= {"top_k": -1, "min_p": 0, "repetition_penalty": 1}
        if self.server.owner in (LLAMA_CPP_PYTHON, "llamacpp"):
            body |= {"top_k": 0, "min_p": 0, "repeat_penalty": 1}
        return body

    def read(self, body: Any, ask: Ask) -> Reply:
        choices = sorted(body["choices"], key=lambda choice: choice.get("index") or 0)
        return Reply(choices=[self._choice(choice, ask) for choice in choices], **counts_in(body))

    def hint_fields(self, hints: Hints) -> Json:
        return llama_hint_fields(hints) if self.server.owner == "llamacpp" else {}

    def stream_request(self, ask: Ask, body: Json) -> tuple[str, Json]:
        return self.route_of(ask), body | {"stream": True, "stream_options": {"include_usage": True}}

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        choice = (event["choices"] or [{}])[0]
        delta = self._delta(choice, ask, received)
        has_usage = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        return replace(delta, **counts_in(event)) if has_usage else delta

    def _choice(self, choice: Any, ask: Ask) -> Choice:
        if "text" not in choice and "message" not in choice and _finish_reason(choice) != "content_filter":
            raise KeyError("text")
        whole = self._delta(choice, ask, Received(ask.how.length, with_fragments=False))
        is_counted = whole.entries and not ask.fills_the_context
        length = 0 if is_counted or whole.ended else ask.how.length
        return Choice(text=whole.text, entries=whole.entries, ended=whole.ended, length=length, ending=whole.ending)

    def _delta(self, choice: Any, ask: Ask, received: Received) -> Delta:
        """What a choice adds, be it a whole reply or a stream's event."""
        if (finish := _finish_reason(choice)) in _BROKEN:
            raise PassingError(f"{self.transport.endpoint.shown} gave up on a reply ({finish}); try later.", status=503)
        return Delta(
            text=choice.get("text") or "",
            entries=_entries(choice),
            is_last=bool(finish),
            ended=finish in _ENDS,
            ending=_ENDINGS.get(finish),
        )


def counts_in(body: Any) -> Json:
    usage = body.get("usage") or (body.get("x_groq") or {}).get("usage") or {}
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    thoughts = count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens")) or 0
    prompt, generated, total = (count(usage.get(f"{kind}_tokens")) for kind in ("prompt", "completion", "total"))
    if prompt and generated is not None and total and total > prompt + generated:  # Gemini counts thoughts only there.
        generated, thoughts = total - prompt, total - prompt - generated
    details = Details(cached_tokens=count(cached) or 0, reasoning_tokens=thoughts)
    return {"prompt_tokens": prompt, "generated_tokens": generated, "details": details}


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


def _finish_reason(choice: Any) -> str:
    """Gemini adds a cause, as in `content_filter: PROHIBITED_CONTENT`."""
    return str(choice.get("finish_reason") or "").partition(":")[0]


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
