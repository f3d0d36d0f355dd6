"""SGLang's native route. Its OpenAI route writes parts of characters as if they were text."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from blackbox_adapters.remote.api import (
    MOST_STOPS,
    Api,
    Ask,
    Json,
    bare_tokens,
    callers_settings,
    one_or_many,
    prompts_of,
    with_the_rest_tokenised,
)
from blackbox_adapters.remote.faults import GarbledError, PromptError, RejectedError
from blackbox_adapters.remote.hints import regex_without
from blackbox_adapters.remote.reply import Choice, Details, Reply, count, entry
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_mcts import Query, Token, TopTokens
from blackbox_mcts.provider import Hints, Prompt
from blackbox_mcts.text.messages import Message, begun_reply
from blackbox_mcts.text.opening import THINK


class SGLang(Api):
    name = "sglang"
    route = "/generate"
    max_prompts = 16
    max_n = None
    takes_schema = True
    may_copy_samples = True  # Before 1.0, with deterministic inference on.

    async def meet(self) -> None:
        self.context = self.server.context
        self._spellings: dict[int | None, Token] = {}
        with contextlib.suppress(RejectedError, GarbledError):  # From 0.5.23 on.
            self.applies_templates = bool(await self._ids(self._chat([{"role": "user", "content": "Hi"}])))
            self.may_think = len(await self._ids_of(THINK)) == 1 and not self.is_told_not_to_think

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
            details=Details(cached_tokens=sum(map(_cached, results[:: ask.how.n]))),
        )

    def hint_fields(self, hints: Hints) -> Json:
        fields: Json = {"stop": hints.stops[:MOST_STOPS], "no_stop_trim": True} if hints.stops else {}
        if hints.schema:
            fields["json_schema"] = hints.schema
        elif hints.avoid:
            fields["regex"] = regex_without(hints.avoid)
        return {"sampling_params": fields} if fields else {}

    def callers_fields(self, ask: Ask) -> Json:
        penalties = "frequency_penalty", "presence_penalty", "repetition_penalty"
        settings = callers_settings(ask, "top_k", "min_p", "logit_bias", *penalties)
        if settings.get("top_k") == 0:  # Elsewhere that means no limit.
            settings["top_k"] = -1
        return {"sampling_params": settings}

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        """Each event repeats the whole reply so far, unless the server was started with incremental output."""
        choice, meta = _choice(event, tempered=ask.how.temperature not in (0, 1)), event["meta_info"]
        generated = count(meta.get("completion_tokens"))
        repeats = generated in (None, len(choice.entries)) or not choice.entries
        old_characters, old_tokens = (received.characters, received.tokens) if repeats else (0, 0)
        return Delta(
            text=choice.text.rstrip("\ufffd")[old_characters:],
            entries=choice.entries[old_tokens:],
            is_last=bool(meta.get("finish_reason")),
            ended=choice.ended,
            prompt_tokens=count(meta.get("prompt_tokens")),
            generated_tokens=generated,
            details=Details(cached_tokens=_cached(event)),
        )

    async def encode_prompt(self, prompt: Prompt, **for_the_template: Any) -> Sequence[Token] | None:
        try:
            body = {"prompt": prompt} if isinstance(prompt, str) else for_the_template | self._chat(prompt)
            tokens = await self._ids(body)
        except RejectedError as error:  # Older servers lack the route.
            if not isinstance(prompt, str):
                raise PromptError("the chat template refuses these messages; change them.", error) from None
            tokens = []
        begun = None if isinstance(prompt, str) else begun_reply(prompt)
        return [*tokens, *await self._ids_of(begun)] if begun else tokens or await super().encode_prompt(prompt)

    async def with_ids(self, query: Query) -> Query:
        return await with_the_rest_tokenised(query, self._ids_of)

    async def respelt(self, top: TopTokens) -> TopTokens:
        """Each id is decoded alone, so SentencePiece drops its space. Tokenising it after a word shows that."""
        bare = [token for token in top.logprobs if token.data[:1].strip() and token.id is not None]
        if sum(token.data.startswith(b" ") for token in top.logprobs) > 1:
            return top
        if new := [token for token in bare if token.id not in self._spellings]:
            spaced: list[Token] = []
            with contextlib.suppress(RejectedError, GarbledError):
                body = self.named({"prompt": [f"a {token.text}" for token in new], "add_special_tokens": False})
                rows = await self.transport.look_up("/tokenize", body, read=lambda got: list(map(list, got["tokens"])))
                spaced = [token for token, ids in zip(new, rows, strict=False) if ids[1:] == [token.id]]
            for token in new:
                self._spellings[token.id] = replace(token, data=b" " + token.data) if token in spaced else token
        return TopTokens(
            {self._spellings[token.id] if token in bare else token: value for token, value in top.logprobs.items()}
        )

    def _chat(self, messages: Sequence[Message]) -> Json:
        """It would take a final assistant message for a user's."""
        return {"messages": list(messages if begun_reply(messages) is None else messages[:-1])} | self.template_fields

    async def _ids_of(self, text: str) -> list[Token]:
        return await self._ids({"prompt": text, "add_special_tokens": False})

    async def _ids(self, body: Json) -> list[Token]:
        return await self.transport.look_up("/tokenize", self.named(body), read=lambda got: bare_tokens(got["tokens"]))


def _cached(result: Any) -> int:
    return count(result["meta_info"].get("cached_tokens")) or 0


def _choice(result: Any, *, tempered: bool) -> Choice:
    """Values are reported after temperature, so at any other than 1 they are dropped."""
    meta = result["meta_info"]
    finish = meta.get("finish_reason") or {}
    end = finish.get("matched")
    tops = meta.get("output_top_logprobs") or []
    entries = []
    for at, (logprob, id, text) in enumerate(meta.get("output_token_logprobs") or ()):
        others = tops[at] or () if at < len(tops) and not tempered else ()
        top = [entry(word, value, id=other, eos=other == end) for value, other, word in others]
        entries.append(entry(text, None if tempered else logprob, id=id, eos=id == end, top=top))
    return Choice(text=result["text"], entries=entries, ended=finish.get("type") == "stop")
