"""Our own small protocol, for an in-house service that returns raw logits. See docs/endpoints.md."""

import math
from typing import Any

from blackbox_adapters.remote.api import Api, Ask, Json
from blackbox_adapters.remote.reply import Choice, Entry, Reply, count, entry


class Logits(Api):
    name = "logits"
    route = "/logits"
    default_top_k = 50
    max_prompts = 64
    samples = False
    streams = False

    def request(self, ask: Ask) -> Json:
        return self.named({"prompts": [query.text for query in ask.queries], "top_k": ask.top_k})

    def callers_fields(self, ask: Ask) -> Json:
        return {}

    def read(self, body: Any, ask: Ask) -> Reply:
        return Reply(choices=list(map(_choice, body["results"])), prompt_tokens=count(body.get("prompt_tokens")))


def _choice(result: Any) -> Choice:
    logits = {text: logit for text, logit in result["logits"].items() if logit is not None and math.isfinite(logit)}
    total = result.get("logsumexp")
    if total is None:
        peak = max(logits.values())
        total = peak + math.log(sum(math.exp(logit - peak) for logit in logits.values()))
    top = [entry(text, logit - total, eos=not text) for text, logit in logits.items()]
    return Choice(text="", entries=[Entry(data=None, top=top)], logit_offset=float(total))
