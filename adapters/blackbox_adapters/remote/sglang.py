"""SGLang's native route. Its OpenAI route writes parts of characters as if they were text."""

from collections.abc import Sequence
from typing import Any

from blackbox_adapters.remote.api import MOST_STOPS, Api, Ask, Json, bare_tokens, one_or_many, prompts_of
from blackbox_adapters.remote.faults import PassingError, RejectedError
from blackbox_adapters.remote.hints import regex_without
from blackbox_adapters.remote.reply import Choice, Reply, count, entry
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_mcts import Token
from blackbox_mcts.provider import Hints, Prompt


class SGLang(Api):
    name = "sglang"
    route = "/generate"
    max_prompts = 16
    max_n = None
    takes_schema = True

    def request(self, ask: Ask) -> Json:
        how, prompts = ask.how, prompts_of(ask)
        sampling = {"max_new_tokens": how.length, "n": how.n, "sampling_seed": how.seed, "temperature": how.temperature}
        return {
            "text" if isinstance(prompts[0], str) else "input_ids": one_or_many(prompts),
            "sampling_params": sampling | {"top_p": how.top_p, "top_k": -1, "min_p": 0, "repetition_penalty": 1},
            "return_logprob": True,
            "top_logprobs_num": ask.top_k,
            "return_text_in_logprobs": True,
        }

    def read(self, body: Any, ask: Ask) -> Reply:
        results = body if isinstance(body, list) else [body]
        sizes = [count(result["meta_info"].get("prompt_tokens")) for result in results[:: ask.how.n]]
        return Reply(
            choices=[_choice(result, tempered=ask.how.temperature not in (0, 1)) for result in results],
            prompt_tokens=None if None in sizes else sum(filter(None, sizes)),
        )

    def hint_fields(self, hints: Hints) -> Json:
        fields: Json = {"stop": hints.stops[:MOST_STOPS], "no_stop_trim": True} if hints.stops else {}
        if hints.schema:
            fields["json_schema"] = hints.schema
        elif hints.avoid:
            fields["regex"] = regex_without(hints.avoid)
        return {"sampling_params": fields} if fields else {}

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        """Each event repeats the whole reply so far, unless the server was started with incremental output."""
        choice, meta = _choice(event, tempered=ask.how.temperature not in (0, 1)), event["meta_info"]
        generated = count(meta.get("completion_tokens"))
        repeats = generated in (None, len(choice.entries)) or not choice.entries
        return Delta(
            text=choice.text.rstrip("\ufffd")[received.characters * repeats :],
            entries=choice.entries[received.tokens * repeats :],
            is_last=bool(meta.get("finish_reason")),
            ended=choice.ended,
            prompt_tokens=count(meta.get("prompt_tokens")),
            generated_tokens=generated,
        )

    async def encode_prompt(self, prompt: Prompt) -> Sequence[Token] | None:
        try:
            body = self.named({"prompt": prompt})
            tokens = await self.transport.look_up("/tokenize", body, read=lambda reply: bare_tokens(reply["tokens"]))
        except RejectedError:  # Older servers lack the route.
            tokens = []
        return tokens or await super().encode_prompt(prompt)


def _choice(result: Any, *, tempered: bool) -> Choice:
    """Values are reported after temperature, so at any other than 1 they are dropped."""
    meta = result["meta_info"]
    finish = meta.get("finish_reason") or {}
    if finish.get("type") == "abort":
        raise PassingError("SGLang aborted the request; check the server, or try later.", status=503)
    end = finish.get("matched")
    tops = meta.get("output_top_logprobs") or []
    entries = []
    for at, (logprob, id, text) in enumerate(meta.get("output_token_logprobs") or ()):
        others = tops[at] or () if at < len(tops) and not tempered else ()
        top = [entry(word, value, id=other, eos=other == end) for value, other, word in others]
        entries.append(entry(text, None if tempered else logprob, id=id, eos=id == end, top=top))
    return Choice(text=result["text"], entries=entries, ended=finish.get("type") == "stop")
