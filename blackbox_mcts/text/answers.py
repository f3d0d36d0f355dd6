"""Finds the answer in a reply that shows its working."""

import re

_NUMBER = re.compile(
    r"(?P<minus>(?<![\w)\]%])[-−])?[$€£]?(?P<digits>\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?P<power>[eE][+-]?\d{1,2}\b)?(?:/(?P<over>[1-9]\d{0,8})(?![\d/]))?"
)
_BOX = "\\boxed{"
_LONGEST_NUMBER = 100  # Characters. A longer run of digits is a model's loop.


def last_number(text: str) -> int | float | None:
    """The last number in `text`, such as `-3`, `1,200`, `0.5` or `3/4`. None if there is none."""
    *_, found = None, *_NUMBER.finditer(text)
    return _value(found)


def boxed(text: str) -> int | float | str | None:
    """What the last `\\boxed{}` holds, as a number if it is one. None if there is none."""
    _, opened, rest = text.rpartition(_BOX)
    depth = 1
    for at, character in enumerate(rest if opened else ""):
        depth += (character == "{") - (character == "}")
        if not depth:
            return as_answer(rest[:at])
    return None


def as_answer(text: str) -> int | float | str | None:
    """A number by its value, so that `5` and `5.0` agree, and other text without its spacing."""
    tidy = " ".join(text.split())
    number = _value(_NUMBER.fullmatch(tidy))
    return (tidy or None) if number is None else number


def _value(found: re.Match[str] | None) -> int | float | None:
    if not found or len(found[0]) > _LONGEST_NUMBER:
        return None
    digits, sign = found["digits"].replace(",", "") + (found["power"] or ""), -1 if found["minus"] else 1
    if digits.isdecimal() and not found["over"]:
        return sign * int(digits)
    value = sign * float(digits) / int(found["over"] or 1)
    return int(value) if value.is_integer() else value
