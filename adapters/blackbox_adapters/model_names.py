"""What a model's name says about it."""

import re

# OpenAI's gpt-3.5-turbo-instruct has no chat route.
_CHAT_WORD = re.compile(r"(?<![a-z])(?:(?<!turbo-)instruct|chat|it)(?![a-z])", re.IGNORECASE)


def names_a_chat_model(*names: str | None) -> bool:
    """A template is too weak a sign: base models ship with one, and llama.cpp lends one to any model."""
    last_parts = (re.split(r"[/\\]", name.rstrip("/\\"))[-1] for name in names if name)
    return any(map(_CHAT_WORD.search, last_parts))
