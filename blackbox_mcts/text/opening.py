"""What a reply has before its answer: a thinking model's thoughts and, before a format, blank lines and a fence."""

import regex

THINK, END_OF_THINKING = "<think>", "</think>"

_THINKING = regex.compile(r"\s{0,4}<think>")
_SPACE = regex.compile(r"\s*")
_WRAPPING = regex.compile(r"(?:[ \t]*\r?\n){0,4}(?:[ \t]*```(?:(?i:json)|[\w+-]{0,12}(?=\s))[ \t]*(?:\r?\n)?)?")
_MAY_BE_WRAPPING = regex.compile(r"(?:[ \t]{0,8}\r?\n){0,4}[ \t]{0,8}(?:```[\w+-]{0,12}[ \t]{0,8}\r?)?")


def answer_start(reply: str, *, unwrap: bool, finished: bool) -> int | None:
    """Where the answer starts. None while the reply may still be all opening."""
    start = 0
    if thinking := _THINKING.match(reply, partial=not finished):
        end = reply.find(END_OF_THINKING, thinking.end())
        space = _SPACE.match(reply, end + len(END_OF_THINKING)) if end >= 0 else None
        if space is None or (space.end() == len(reply) and not finished):
            return len(reply) if finished else None
        start = space.end()
    if not unwrap:
        return start
    if not finished and _MAY_BE_WRAPPING.fullmatch(reply, start, partial=True):
        return None
    wrapping = _WRAPPING.match(reply, start)
    return wrapping.end() if wrapping else start


def is_thinking(opening: str) -> bool:
    return bool(_THINKING.match(opening)) and END_OF_THINKING not in opening


def thoughts_in(opening: str) -> str | None:
    thinking = _THINKING.match(opening)
    return opening[thinking.end() :].partition(END_OF_THINKING)[0].strip() if thinking else None
