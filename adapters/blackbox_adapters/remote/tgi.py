"""Hugging Face's Text Generation Inference."""

from typing import Any

from blackbox_adapters.remote.api import Api, Ask, Json
from blackbox_adapters.remote.reply import Choice, Entry, Reply, count, entry


class Tgi(Api):
    name = "tgi"
    route = "/generate"
    default_top_k = 5

    def request(self, ask: Ask) -> Json:
        how = ask.how
        parameters: Json = {"max_new_tokens": how.length, "details": True, "top_n_tokens": ask.top_k}
        if how.temperature:  # TGI refuses neutral values, so they are left out.
            changed = {"temperature": how.temperature, "top_p": how.top_p}
            parameters |= {"do_sample": True, "seed": how.seed} | {k: v for k, v in changed.items() if v != 1}
        return {"inputs": ask.queries[0].text, "parameters": parameters}

    def read(self, body: Any, ask: Ask) -> Reply:
        details = body.get("details") or {}
        # Values are reported after temperature and truncation, so with either they are dropped.
        raw = ask.how.temperature == 0 or ask.how.temperature == ask.how.top_p == 1
        tops = details.get("top_tokens") or []
        entries = [
            _entry(token, tops[at] if at < len(tops) and raw else (), raw)
            for at, token in enumerate(details.get("tokens") or ())
        ]
        choice = Choice(text=body["generated_text"], entries=entries, ended=details.get("finish_reason") == "eos_token")
        return Reply(choices=[choice], generated_tokens=count(details.get("generated_tokens")))


def _entry(token: Any, others: Any, raw: bool = True) -> Entry:
    top = [_entry(other, ()) for other in others]
    logprob = token.get("logprob") if raw else None
    return entry(token["text"], logprob, id=token.get("id"), eos=bool(token.get("special")), top=top)
