"""llama.cpp's native routes, which take and give ids and exact bytes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from blackbox_adapters.remote.api import Api, Ask, Json, one_or_many
from blackbox_adapters.remote.faults import PromptError, RejectedError
from blackbox_adapters.remote.openai import chat_entry, llama_hint_fields
from blackbox_adapters.remote.reply import Choice, Details, Entry, Reply, count
from blackbox_adapters.remote.stream import Delta, Received
from blackbox_mcts import InputError, Query, Token
from blackbox_mcts.provider import Hints, Prompt
from blackbox_mcts.text.messages import Message, begun_reply
from blackbox_mcts.text.opening import THINK

_FALLBACK_TEMPLATE_MARK = "<|im_start|>"  # The server uses ChatML for a model that has no template of its own.
# The "don't repeat yourself" sampler. At a shorter length it misspells names. With no breakers it sees past a line.
_DRY = {"dry_multiplier": 1.5, "dry_allowed_length": 5, "dry_sequence_breakers": ["\0"]}


class LlamaCpp(Api):
    name = "llamacpp"
    route = "/completion"
    default_top_k = 50
    max_prompts = 16
    applies_templates = True
    takes_fragments = True
    takes_schema = True
    slow_top_lists = True  # For a list of any size, it goes through the whole vocabulary once more.

    _start: Sequence[Token] = ()
    _end_ids: Sequence[int | None] = ()

    async def meet(self) -> None:
        def read(props: Any) -> tuple[str, str]:
            self.max_n = count(props["total_slots"]) or 1
            self.context = count(props["default_generation_settings"]["n_ctx"]) or None
            self.may_think = THINK in str(props.get("chat_template")) and not self.is_told_not_to_think
            return props.get("bos_token") or "", props.get("eos_token") or ""

        self._spellings: dict[bytes, Sequence[Token]] = {}
        start, end = self.transport.read_reply(await properties_of(self), read)
        self._start = (await self._tokens(start))[-1:]
        self._end_ids = [token.id for token in (await self._tokens(end))[-1:]]

    def request(self, ask: Ask) -> Json:
        prompts = [
            [token.text if token.id is None else token.id for token in (*(query.prompt_tokens or ()), *query.tokens)]
            for query in ask.queries
        ]
        how = ask.how
        top_k = 0 if how.skips_logprobs else ask.top_k
        body = {"prompt": one_or_many(prompts), "n_predict": how.length, "n_probs": top_k, "return_tokens": True}
        body |= {"seed": how.seed, "temperature": how.temperature, "top_p": how.top_p, "top_k": 0, "min_p": 0}
        body |= {"repeat_penalty": 1} | ({"n": how.n} if how.n > 1 else {})
        if ask.listing:  # Half a character would hide the list or fail the batch. The bias leaves the values alone.
            body["logit_bias"] = [[".", 1000]]
        return self.named(body)

    def read(self, body: Any, ask: Ask) -> Reply:
        results = sorted(body if isinstance(body, list) else [body], key=lambda result: result.get("index") or 0)
        sizes = [count(result.get("tokens_evaluated")) for result in results[:: ask.how.n]]
        return Reply(
            choices=[self._choice(result, ask) for result in results],
            prompt_tokens=None if None in sizes else sum(filter(None, sizes)),
            details=Details(cached_tokens=sum(map(_cached, results[:: ask.how.n]))),
        )

    def hint_fields(self, hints: Hints) -> Json:
        if hints.dictated:
            return {"grammar": "root ::= " + " ".join(f"<[{token.id}]>" for token in hints.dictated)}
        return (
            llama_hint_fields(hints)
            | ({"ignore_eos": True} if hints.goes_on else {})
            | (_DRY if hints.avoids_repeats else {})
        )

    def read_event(self, event: Any, ask: Ask, received: Received) -> Delta:
        """A token that leaves a character unfinished has no event, so the character has only its last token's id."""
        generated, stop = count(event.get("tokens_predicted")), event.get("stop_type")
        entries = list(self._choice(event | {"stop_type": None}, ask).entries) if event.get("tokens") else []
        if entries and (unsent := min(generated or 0, ask.how.length) - received.tokens - len(entries)) > 0:
            entries = [*[Entry(data=None)] * unsent, entries[0].but(id=None), *entries[1:]]
        return Delta(
            text=event["content"],
            entries=entries,
            is_last=bool(event.get("stop")),
            ended=stop == "eos",
            prompt_tokens=count(event.get("tokens_evaluated")),
            generated_tokens=generated,
            details=Details(cached_tokens=_cached(event)),
        )

    async def with_ids(self, query: Query) -> Query:
        """A text inside a prompt of ids would gain a space from SentencePiece."""
        tokens: list[Token] = []
        for token in query.tokens:
            if token.id is None and token.data and token.data not in self._spellings:
                self._spellings[token.data] = await self.tokenize(token.text) or [token]
            tokens += self._spellings.get(token.data, []) if token.id is None else [token]
        return replace(query, tokens=tokens)

    async def encode_prompt(self, prompt: Prompt, **for_the_template: Any) -> Sequence[Token]:
        text = prompt if isinstance(prompt, str) else await self.rendered(prompt, **for_the_template)
        tokens = await self._tokens(text, add_special=True)
        if [token.id for token in tokens[:2]] == [token.id for token in self._start] * 2:
            tokens = tokens[1:]
        if not tokens and not self._start:
            raise InputError("the prompt is empty, and this model has no start token; pass a prompt.")
        return tokens or self._start

    async def tokenize(self, text: str) -> Sequence[Token] | None:
        """A newline goes first, to take the space that SentencePiece puts at the start of a text."""
        tokens = await self._tokens("\n" + text, parse_special=False)
        tails = (tokens[start:] for start in range(1, 3))
        return next((tail for tail in tails if b"".join(token.data for token in tail) == text.encode()), None)

    async def rendered(self, messages: Sequence[Message], **for_the_template: Any) -> str:
        body = self.named({"messages": list(messages)} | for_the_template | self.template_fields)
        try:
            text = await self.transport.look_up("/apply-template", body, read=lambda reply: str(reply["prompt"]))
        except RejectedError as error:
            raise PromptError("the chat template refuses these messages; change them.", error) from None
        if (begun := begun_reply(messages)) and not text.rstrip().endswith(begun.strip()) and len(messages) > 1:
            # It was started with --no-prefill-assistant.
            return await self.rendered(messages[:-1], **for_the_template) + begun
        if text.startswith(_FALLBACK_TEMPLATE_MARK) and len(await self._tokens(_FALLBACK_TEMPLATE_MARK)) > 2:
            raise InputError("this model has no chat template; pass the prompt as a string, or use a chat model.")
        return text

    async def _tokens(self, text: str, **options: bool) -> list[Token]:
        def token(fields: Any) -> Token:
            piece = fields["piece"]
            return Token(piece.encode() if isinstance(piece, str) else bytes(list(piece)), id=int(fields["id"]))

        body = self.named({"content": text, "with_pieces": True, **options})
        return await self.transport.look_up("/tokenize", body, read=lambda reply: list(map(token, reply["tokens"])))

    def _choice(self, result: Any, ask: Ask) -> Choice:
        """`tokens` is complete, but a token that leaves a character unfinished has no entry."""
        ended = result.get("stop_type") == "eos"
        reported = [chat_entry(fields) for fields in result.get("completion_probabilities") or ()]
        ids = [int(id) for id in result["tokens"]]
        ends = [*self._end_ids, *ids[-1:]] if ended else self._end_ids
        entries = []
        for id in ids:
            found = reported.pop(0) if reported and reported[0].id == id else Entry(data=None, id=id)
            top = [other if other.eos == (other.id in ends) else other.but(eos=not other.eos) for other in found.top]
            entries.append(found.but(eos=id in ends, top=top))
        silent = not any(entry.top or entry.logprob is not None for entry in entries) and result["content"].isascii()
        if ask.how.skips_logprobs and len(entries) == 1:  # An event of a stream, whose text is its token's.
            entries, silent = [entries[0].but(data=result["content"].encode() or None)], False
        return Choice(text=result["content"], entries=() if silent else entries, ended=ended, length=len(ids))


async def properties_of(api: Api) -> Json:
    """A router has a model's properties only under that model's name. A lone server ignores the name."""
    return await api.transport.look_up(f"/props?model={quote(api.server.model or '', safe='')}", read=dict)


def _cached(result: Any) -> int:
    return count((result.get("timings") or {}).get("cache_n")) or 0
