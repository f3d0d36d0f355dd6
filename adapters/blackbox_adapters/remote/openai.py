"""OpenAI's completions and chat routes, which many other servers imitate."""

from typing import Any

from blackbox_adapters.remote.api import Api, Ask, Json, one_or_many, prompts_of
from blackbox_adapters.remote.reply import Choice, Entry, Reply, count, entry

LLAMA_CPP_PYTHON = "me"  # How it signs its list of models.
_AN_ORDINARY_TOKEN = "13"


class Completions(Api):
    name = "openai"
    route = "completions"
    max_prompts = 16
    is_generic = True
    max_n = None

    async def meet(self) -> None:
        self.overrun = 3 if self.server.owner == LLAMA_CPP_PYTHON else 0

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


class Chat(Completions):
    """A final assistant message is taken for a finished turn, so only whole replies can be sampled."""

    name = "openai-chat"
    route = "chat/completions"
    max_prompts = 1
    continues = False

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


def chat_entry(fields: Any) -> Entry:
    return entry(
        fields["token"],
        fields.get("logprob"),
        data=fields.get("bytes"),
        id=fields.get("id", fields.get("token_id")),
        top=[chat_entry(other) for other in fields.get("top_logprobs") or ()],
    )


def _choice(choice: Any, ask: Ask) -> Choice:
    text = choice["message"].get("content") or "" if "message" in choice else choice["text"]
    entries = _entries(choice)
    ended = choice.get("finish_reason") in ("stop", "eos", "eos_token", "content_filter")
    return Choice(text=text, entries=entries, ended=ended, length=0 if entries or ended else ask.how.length)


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
