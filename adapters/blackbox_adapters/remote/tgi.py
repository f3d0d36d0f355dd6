"""Hugging Face's Text Generation Inference."""

import json
from typing import Any

from blackbox_adapters.remote.api import MOST_STOPS, Api, Ask, Json, callers_settings
from blackbox_adapters.remote.hints import regex_without
from blackbox_adapters.remote.reply import PROMPT_TOKENS_HEADER, Choice, Entry, Reply, count, entry
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_mcts.provider import Hints


class Tgi(Api):
    name = "tgi"
    route = "/generate"
    default_top_k = 5
    takes_schema = True

    def request(self, ask: Ask) -> Json:
        how = ask.how
        parameters: Json = {"max_new_tokens": how.length, "details": True, "top_n_tokens": ask.top_k}
        if how.temperature:  # TGI refuses neutral values, so they are left out.
            changed = {"temperature": how.temperature, "top_p": how.top_p}
            parameters |= {"do_sample": True, "seed": how.seed} | {k: v for k, v in changed.items() if v != 1}
        return {"inputs": ask.queries[0].text, "parameters": parameters}

    def read(self, body: Any, ask: Ask) -> Reply:
        details = body.get("details") or {}
        raw, tops = _is_raw(ask), details.get("top_tokens") or []
        entries = [
            _entry(token, tops[at] if at < len(tops) and raw else (), raw)
            for at, token in enumerate(details.get("tokens") or ())
        ]
        choice = Choice(text=body["generated_text"], entries=entries, ended=details.get("finish_reason") == "eos_token")
        prompt, generated = count(body.get(PROMPT_TOKENS_HEADER)), count(details.get("generated_tokens"))
        return Reply(choices=[choice], prompt_tokens=prompt, generated_tokens=generated)

    def hint_fields(self, hints: Hints) -> Json:
        fields: Json = {"stop": hints.stops[:MOST_STOPS]} if hints.stops else {}
        if hints.schema:
            fields["grammar"] = {"type": "json", "value": json.loads(hints.schema)}
        elif hints.avoid:
            fields["grammar"] = {"type": "regex", "value": regex_without(hints.avoid)}
        return {"parameters": fields} if fields else {}

    def callers_fields(self, ask: Ask) -> Json:
        return {"parameters": _callers_parameters(ask)}

    def stream_request(self, ask: Ask, body: Json) -> tuple[str, Json]:
        return "/generate_stream", body

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        token, details, raw = event["token"], event.get("details") or {}, _is_raw(ask)
        return Delta(
            text="" if token.get("special") else token["text"],
            entries=[_entry(token, event.get("top_tokens") or () if raw else (), raw)],
            is_last=bool(details) or event.get("generated_text") is not None,
            ended=details.get("finish_reason") in ("eos_token", "stop_sequence"),
            prompt_tokens=count(details.get("input_length")),
            generated_tokens=count(details.get("generated_tokens")),
        )


def _callers_parameters(ask: Ask) -> Json:
    """TGI refuses a `top_k` that means no limit, and any other would turn sampling on."""
    parameters = callers_settings(ask, "frequency_penalty", "repetition_penalty")
    top_k = ask.queries[0].fields.get("top_k")
    if ask.how.temperature and isinstance(top_k, int) and top_k > 0:
        parameters["top_k"] = top_k
    return parameters


def _is_raw(ask: Ask) -> bool:
    """Values are reported after temperature, truncation and penalties, so with any of them they are dropped."""
    is_neutral = ask.how.temperature == 0 or ask.how.temperature == ask.how.top_p == 1
    return is_neutral and not _callers_parameters(ask)


def _entry(token: Any, others: Any, raw: bool = True) -> Entry:
    top = [_entry(other, ()) for other in others]
    logprob = token.get("logprob") if raw else None
    return entry(token["text"], logprob, id=token.get("id"), eos=bool(token.get("special")), top=top)
