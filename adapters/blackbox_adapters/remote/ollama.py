"""Ollama's native route. Its OpenAI completions route gives no log-probabilities."""

import json
from typing import Any

from blackbox_adapters.remote.api import Api, Ask, Json, callers_settings
from blackbox_adapters.remote.openai import chat_entry
from blackbox_adapters.remote.reply import Choice, Reply, count
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_mcts.provider import Hints


class Ollama(Api):
    name = "ollama"
    route = "/api/generate"
    takes_schema = True

    def request(self, ask: Ask) -> Json:
        how = ask.how
        options = {"num_predict": how.length, "seed": how.seed, "temperature": how.temperature, "top_p": how.top_p}
        body = {
            "prompt": ask.queries[0].text,
            "raw": True,
            "stream": False,
            "truncate": False,  # With `shift`: or a long prompt is cut without a word.
            "shift": False,
            "logprobs": True,
            "top_logprobs": ask.top_k,
            "options": options | {"top_k": 0, "min_p": 0, "repeat_penalty": 1},
        }
        if ask.insist:  # Forces a quotation mark, and leaves the values alone.
            body["format"] = {"type": "string"}
        return self.named(body)

    def read(self, body: Any, ask: Ask) -> Reply:
        generated = count(body.get("eval_count"))
        choice = Choice(
            text=body["response"],
            entries=[chat_entry(fields) for fields in body.get("logprobs") or ()],
            ended=body.get("done_reason") == "stop",
            length=min(generated or 0, ask.how.length),
        )
        return Reply(choices=[choice], prompt_tokens=count(body.get("prompt_eval_count")), generated_tokens=generated)

    def hint_fields(self, hints: Hints) -> Json:
        return {"format": json.loads(hints.schema)} if hints.schema else {}

    def callers_fields(self, ask: Ask) -> Json:
        options = callers_settings(ask, "top_k", "min_p", "frequency_penalty", "presence_penalty")
        if "repetition_penalty" in ask.queries[0].fields:
            options["repeat_penalty"] = ask.queries[0].fields["repetition_penalty"]
        return {"options": options}

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        reply = self.read(event, ask)
        [choice] = reply.choices
        counts: Json = {"prompt_tokens": reply.prompt_tokens, "generated_tokens": reply.generated_tokens}
        return Delta(
            text=choice.text, entries=choice.entries, is_last=bool(event.get("done")), ended=choice.ended, **counts
        )
