"""Numbers as people and models write them: `1,200.50`, `12{,}400`, `2 1/2`, `\\frac{3}{8}`, `3 \\times 10^8`."""

import re
import unicodedata
from fractions import Fraction

Number = int | float

_LONGEST_NUMBER = 100  # Characters. A longer run of digits is a model's loop.
_LARGEST_EXPONENT = 300
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_FROM_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻−", "0123456789--", "^{}() ")

_THOUSANDS = r"(?:,\\!|\{,\}|,|\\[,; ]|[\u00a0\u2009\u202f])"
_DECIMAL = rf"(?:\d{{1,3}}(?:{_THOUSANDS}\d{{3}})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
_EXPONENT = r"\^\s?(?:\{\s?[-−+]?\d{1,3}\s?\}|\([-−+]?\d{1,3}\)|[-−+]?\d{1,3}(?!\d))|⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]{1,3}"
_FRACTION = rf"""
    \\[dtc]?frac\s?(?P<above>\{{\s?-?(?:{_DECIMAL})\s?\}}|\d)\s?(?P<below>\{{\s?-?(?:{_DECIMAL})\s?\}}|\d)
    | (?P<glyph>[¼-¾⅐-⅞])
"""
_NUMBER = re.compile(
    rf"""
    (?P<minus>(?<![\w)\]}}%])[-−])? (?:\\?[$€£¥₹])?
    (?:
        (?:(?P<whole>\d{{1,9}})(?:\ |\\,)?)? (?:{_FRACTION})
        | (?P<mixed>\d{{1,9}})\ (?P<numerator>[1-9]\d?)/(?P<denominator>[1-9]\d?)(?![\d/]|\.\d)
        | (?P<digits>{_DECIMAL})
          (?:
            [eE](?P<tens>[+-]?\d{{1,2}})\b
            | \s?(?:\\times|\\cdot|[×x*·])\s?10(?P<power_of_ten>{_EXPONENT})
            | (?P<power>{_EXPONENT})
            | /(?P<divisor>[1-9]\d{{0,8}}(?:,\d{{3}})*)(?![\d/])
          )?
    )
    (?:(?:\s|\\[,\ ])?(?:\\text\{{\s?)?(?P<scale>{"|".join(_SCALES)})\b\}}?)?
    """,
    re.VERBOSE,
)
# Digits that belong to a name or a unit: `x_1`, `cm^2`, `s^{-1}`, `m2`.
_NO_NUMBER = re.compile(r"(?<=[^\W\d]|[})])[_^](?:\{[-−]?\d+\}|[-−]?\d+)|(?:(?<=\b[ckm]m)|(?<=\bm))[23]\b")


def find_last_number(text: str) -> re.Match[str] | None:
    """Its offsets are those of `text`."""
    last = None
    for found in _NUMBER.finditer(_NO_NUMBER.sub(lambda digits: "'" * len(digits[0]), text)):
        last = found
    return last


def match_number(text: str) -> re.Match[str] | None:
    """The number that `text` begins with."""
    return _NUMBER.match(text)


def value_of(number: re.Match[str]) -> Number | None:
    """None if it has none, as `\\frac{1}{0}`, or is absurdly large."""
    if len(number[0]) > _LONGEST_NUMBER:
        return None
    try:
        value = _magnitude(number) * _SCALES.get(number["scale"], 1)
        plain = int(value) if value.denominator == 1 else float(value)
    except (ZeroDivisionError, OverflowError):
        return None
    return -plain if number["minus"] else plain


def _magnitude(number: re.Match[str]) -> Fraction:
    whole = int(number["whole"] or number["mixed"] or 0)
    if number["above"]:
        return whole + _decimal(number["above"]) / _decimal(number["below"])
    if number["glyph"]:
        return whole + Fraction(unicodedata.numeric(number["glyph"])).limit_denominator(10)
    if number["mixed"]:
        return whole + Fraction(int(number["numerator"]), int(number["denominator"]))
    digits = _decimal(number["digits"])
    if number["power"]:
        return _raised(digits, number["power"])
    if exponent := number["tens"] or number["power_of_ten"]:
        return digits * _raised(Fraction(10), exponent)
    return digits / _decimal(number["divisor"] or "1")


def _decimal(digits: str) -> Fraction:
    return Fraction(re.sub(r"[^\d.-]", "", digits))


def _raised(base: Fraction, exponent: str) -> Fraction:
    power = int(re.sub(r"\s", "", exponent).translate(_FROM_SUPERSCRIPTS))
    if abs(power) > _LARGEST_EXPONENT or abs(base**power) > 10**_LARGEST_EXPONENT:
        raise OverflowError
    return base**power
