"""Between a tokenizer's ids and the exact bytes that they stand for."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from blackbox_adapters.spelling import from_byte_level, from_sentencepiece
from blackbox_adapters.tool_prompts import PROBE_MESSAGES, PROBE_TOOLS, CallFormat, plain_call
from blackbox_mcts.errors import InputError, describe
from blackbox_mcts.provider import Prompt, Token
from blackbox_mcts.text.messages import Message, begun_reply, media_in, text_of


class Vocabulary:
    def __init__(self, tokenizer: Any, model: Any) -> None:
        self._tokenizer = tokenizer
        ends = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        self._ends = {*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id}
        added = tokenizer.added_tokens_decoder
        self._controls = {*tokenizer.all_special_ids, *(id for id, token in added.items() if token.special)}
        # Decoded first in a text, a SentencePiece token loses its space; encoded first, a text gains one.
        self._anchor = tokenizer.encode("a\n", add_special_tokens=False)
        self._anchor_text = self._decode(self._anchor)
        self._tokens: dict[int, Token] = {}

    def token(self, id: int) -> Token:
        if id not in self._tokens:
            silent = id in self._controls or id in self._ends
            self._tokens[id] = Token(b"" if silent else self._bytes(id), id=id, eos=id in self._ends)
        return self._tokens[id]

    @functools.cached_property
    def call_format(self) -> CallFormat:
        with contextlib.suppress(InputError):
            return CallFormat.of(self._rendered(PROBE_MESSAGES, tools=PROBE_TOOLS)) or CallFormat.EXPLAINED
        return CallFormat.EXPLAINED

    def encode_prompt(self, prompt: Prompt, fields: Mapping[str, Any] | None = None) -> list[Token]:
        start = self._tokenizer.bos_token_id
        is_a_text = isinstance(prompt, str)
        ids = self._tokenizer.encode(self._text_of(prompt, fields or {}), add_special_tokens=is_a_text, verbose=False)
        if ids[:2] == [start, start]:
            ids = ids[1:]
        if not ids and start is None:
            raise InputError("the prompt is empty, and this model has no start token; pass a prompt.")
        return [self.token(id) for id in ids or [start]]

    def encode_text(self, text: str) -> list[Token]:
        ids = self._tokenizer.encode("a\n" + text, add_special_tokens=False, split_special_tokens=True)
        if ids[: len(self._anchor)] == self._anchor:
            return [self.token(id) for id in ids[len(self._anchor) :]]
        ids = self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return [self.token(id) for id in ids]

    def _text_of(self, prompt: Prompt, fields: Mapping[str, Any]) -> str:
        if isinstance(prompt, str):
            return prompt
        if media_in(prompt):
            raise InputError("a local model reads text only; leave out the images, or use an endpoint that takes them.")
        messages, for_the_template = self.call_format.prompt(prompt, fields) if fields.get("tools") else (prompt, {})
        return self._rendered(messages, **for_the_template)

    def _rendered(self, messages: Sequence[Message], **for_the_template: Any) -> str:
        if not self._tokenizer.chat_template:
            raise InputError("this model has no chat template; pass the prompt as a string, or use a chat model.")
        begun = begun_reply(messages)
        turns = list(map(_for_a_template, messages[:-1] if begun == "" else messages))
        try:
            text: str = self._tokenizer.apply_chat_template(
                turns,
                add_generation_prompt=not begun,
                continue_final_message=bool(begun),
                tokenize=False,
                **for_the_template,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise InputError(f"the chat template refuses these messages; change them ({describe(error)})") from error
        return text

    def _bytes(self, id: int) -> bytes:
        text = self._decode([*self._anchor, id]).removeprefix(self._anchor_text)
        if "\ufffd" not in text:
            return text.encode()
        spelling = self._tokenizer.convert_ids_to_tokens(id)
        if spelling.startswith("<0x"):
            return from_sentencepiece(spelling)
        return from_byte_level(spelling) or text.encode()

    def _decode(self, ids: list[int]) -> str:
        text: str = self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return text


def _for_a_template(message: Message) -> dict[str, Any]:
    """It takes the content as one text, and a call's arguments as an object."""
    calls = [{**call, "function": plain_call(call)} for call in message.get("tool_calls") or ()]
    return {**message, "content": text_of(message)} | ({"tool_calls": calls} if calls else {})
