"""Finds the answer in a reply that shows its working. Answers that are equal give equal values."""

import re
from collections.abc import Iterator

from blackbox_mcts.text.formulas import formula_value
from blackbox_mcts.text.numbers import Number, find_last_number, match_number, value_of

Answer = Number | str

_LONGEST_FORMULA = 300  # Characters. A longer answer is compared as text.

_BOX = re.compile(r"\\(?:boxed|fbox)\s?\{")
_INLINE_MATH = re.compile(r"\$[^$\n]{1,300}\$|\\\(.{1,300}?\\\)|\\\[.{1,300}?\\\]", re.DOTALL)
_BEYOND_A_NUMBER = re.compile(r"\\(?:sqrt|pi|[dt]?frac|binom)|\^|[√π]")
_ROOT_OR_PI = re.compile(
    r"-?(?:\d{1,9} ?)?(?:\\sqrt ?\{\d{1,9}\}|√\d{1,9}|\\pi\b|π)(?:/\d{1,9})?"
    r"|-?\\[dt]?frac(?:\{(?:[^{}]|\{[^{}]{0,40}\}){1,40}\}){2}"
)

_THIN_SPACE = re.compile(r"(?<=\d)[\u00a0\u2009\u202f](?=\d{3})")
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle|q?quad)\b")
_STYLE = re.compile(r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mathit|mbox|boxed)\s?\{([^{}]*)\}")
_WRAPPED = re.compile(
    r"\*\*(.+)\*\*|\*([^*]+)\*|`([^`]+)`|\$\$([^$]+)\$\$|\$([^$]+)\$|\\\((.+)\\\)|\\\[(.+)\\\]"
    r"|\(([^(),]+)\)|\[([A-Za-z])\]|([A-Za-z])[):]|([^.]+|.*\d\.\d[^.]*)\.|[a-z](?:_\{?\w\}?)? ?= ?([^=]+)"
)
_LIST = re.compile(r"(?P<opener>[(\[])(?P<items>.+)(?P<closer>[)\]])")

_SYMBOLS_OF_UNITS = r"(?:[kcm]m|[km]g|m[lLs]|ft|mph|min|hrs?|lbs?|oz|[kMG]?(?:Hz|Wh?|J|Pa)|[KMGT]B)"
_UNIT = re.compile(
    rf"""(?:\s|\\[,;\ ]|~)* (?:\\?% | (?:°|\^\\circ|\^\{{\\circ\}})\ ?[CF]? | [$€£] | {_SYMBOLS_OF_UNITS})
    | (?:\s|\\[,;\ ]|~)+ (?!(?:[ap]\.?m|pi|[ixyz]|squared|cubed|or|and)\b)
      (?:[a-z]+(?:\ [a-z]+){{0,2}} | [NKLV] | USD | EUR)
    """,
    re.VERBOSE,
)
_REST_OF_A_UNIT = re.compile(r"(?:/[a-z]+)?(?:\^\{?-?\d\}?|[²³])?\.?")

# Words, dates, times and ids must never be read as products, differences and ratios.
_SIGN_OF_A_FORMULA = re.compile(r"\\[a-z{]|[\^√π]|[\w)] ?\+ ?[\w(]|(?<![A-Za-z])[xyz](?![A-Za-z])")
_SIGN_OF_PROSE = re.compile(r"(?<![\\A-Za-z{])[A-Za-z]{3,}|[:@]")


def last_number(text: str) -> Number | None:
    """The last number in `text`, such as `-3`, `1,200`, `2 1/2` or `\\frac{3}{8}`. None if there is none."""
    number = find_last_number(text)
    if number is None:
        return None
    for formula in _formulas_around(text, number):
        if not isinstance(value := as_answer(formula), str | None):
            return value
    return value_of(number)


def boxed(text: str) -> Answer | None:
    """What the last `\\boxed{}` holds, as `as_answer` gives it. None if there is none."""
    box = _last_box(text)
    return as_answer(text[box]) if box else None


def as_answer(text: str) -> Answer | None:
    """One value for all the forms of an answer. None if `text` is empty.

    A number is given without its unit, and a formula as a number or in one spelling. Other text loses only its
    decoration, so `\\text{C}` and `(C)` are `C`.
    """
    written = " ".join(_THIN_SPACE.sub("", text).split())
    if len(written) > _LONGEST_FORMULA:
        return written
    plain = _undecorated(written)
    if (number := match_number(plain)) and _is_a_unit(plain[number.end() :]):
        value = value_of(number)
        return plain if value is None else value
    if (listed := _LIST.fullmatch(plain)) and len(items := _items_of(listed["items"])) > 1:
        return listed["opener"] + ", ".join(str(as_answer(item)) for item in items) + listed["closer"]
    if len(plain) > 1 and _SIGN_OF_A_FORMULA.search(plain) and not _SIGN_OF_PROSE.search(plain):
        evaluated = formula_value(_in_latex(plain))
        return plain if evaluated is None else evaluated
    return plain or None


def _last_box(text: str) -> slice | None:
    opened = [found.end() for found in _BOX.finditer(text)]
    depth = 1
    for at in range(opened[-1], len(text)) if opened else ():
        if text[at] == "{":
            depth += 1
        elif text[at] == "}":
            depth -= 1
        if depth == 0:
            return slice(opened[-1], at)
    return None


def _formulas_around(text: str, number: re.Match[str]) -> Iterator[str]:
    """Those of which `number` is only a part, as the 2 of `3\\sqrt{2}`. The widest comes first."""
    nearby = max(0, number.start() - _LONGEST_FORMULA), number.end() + _LONGEST_FORMULA
    places = [_last_box(text)]
    places += [slice(*found.span()) for found in _INLINE_MATH.finditer(text)]
    places += [slice(*found.span()) for found in _ROOT_OR_PI.finditer(text, *nearby)]
    for place in places:
        if place and place.start <= number.start() and number.end() <= place.stop:
            result = re.split(r"=|\\approx|≈", _undecorated(text[place].strip()))[-1]
            if _BEYOND_A_NUMBER.search(result):
                yield result


def _undecorated(text: str) -> str:
    text = _LAYOUT.sub("", text)
    while True:
        text = " ".join(_STYLE.sub(r" \1", text).split())
        if wrapped := _WRAPPED.fullmatch(text):
            text = wrapped[wrapped.lastindex or 0]
        elif not _STYLE.search(text):
            return text


def _is_a_unit(rest: str) -> bool:
    unit = _UNIT.match(rest)
    return not rest or bool(unit and _REST_OF_A_UNIT.fullmatch(rest, unit.end()))


def _items_of(text: str) -> list[str]:
    """Split at the commas outside brackets. Nothing, if the brackets do not pair up or an item is empty."""
    items, depth = [""], 0
    for character in text:
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        if depth < 0:
            return []
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    items = [item.strip().removesuffix("\\").removeprefix("\\ ") for item in items]  # `\,` and `\ ` are spaces.
    return items if all(items) else []


def _in_latex(formula: str) -> str:
    return re.sub(r"√(\d+|[a-z])", r"\\sqrt{\1}", formula).replace("π", "\\pi ").replace("−", "-")
