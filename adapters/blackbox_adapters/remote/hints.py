"""Characters to avoid, in the grammars that servers take."""

from itertools import groupby


def regex_without(characters: str) -> str:
    """It reads the same as a regular expression and in GBNF."""
    points = sorted(map(ord, characters))
    runs = ([point for _, point in run] for _, run in groupby(enumerate(points), key=lambda pair: pair[1] - pair[0]))
    return "[^" + "".join("-".join(map(_escaped, dict.fromkeys((run[0], run[-1])))) for run in runs) + "]*"


def gbnf_without(characters: str) -> str:
    return f"root ::= {regex_without(characters)}"


def _escaped(point: int) -> str:
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"
