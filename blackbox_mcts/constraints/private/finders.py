"""Finds each kind of personal data in plain text. A number needs its checksum, its usual form, or a word before it."""

import contextlib
import ipaddress
from collections.abc import Callable, Iterator

import phonenumbers
import regex
from stdnum import iban, luhn
from stdnum.us import ssn

Span = tuple[int, int]
Finder = Callable[[str, int], Iterator[Span]]  # From a text and an offset to the matches that start there or later.

_EDGE = r"(?<![\p{Latin}\d])"
_EMAIL = regex.compile(r"(?<![\p{Latin}\d_.%+-])[\p{Latin}\d_.%+-]++@(?:[\p{Latin}\d-]+\.)+\p{Latin}{2,}")
_GROUPS = regex.compile(rf"{_EDGE}(?<!\d[.,])(\d++)(?:[ -](\d++))*+")
_IBAN = regex.compile(rf"(?i){_EDGE}[a-z]{{2}}\d\d(?: ?[a-z\d]{{4}}){{2,7}}(?: ?[a-z\d]{{1,3}})?(?![a-z\d])")
_SSN = regex.compile(rf"{_EDGE}(?<!\d[-.])\d{{3}}([-. ]?)\d\d\1\d{{4}}(?![-.]?\d|\p{{Latin}})")
_IPV4 = regex.compile(rf"{_EDGE}(?<!\d\.)\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?!\.?\d|\p{{Latin}})")
_IPV6 = regex.compile(r"(?i)(?<![\w:])(?:[\da-f]{0,4}:){2,7}(?:[\da-f]{1,4}|(?<=::))(?!\w|:[\w:])")
_PHONE = regex.compile(
    rf"{_EDGE}(?<![#$€£]|[#$€£] |[\p{{Latin}}\d]-|\d[.,/])(?:\+ ?)?(?:\(\+?\d{{1,4}}\) ?)?\d++"
    r"(?:(?:[ .-]| ?\(\d{1,4}\) ?)\d++)*+(?P<extension>x\d{1,5})?(?![\p{Latin}%]|[,:/]\d)"
)
_KEY = regex.compile(
    rf"{_EDGE}(?:(?:sk|pk|rk|gsk|xai|glpat|hf|npm|pypi|gh[pousr]|github_pat|xox[abprs])[-_]"
    r"(?=[\w-]*(?:\d|[A-Z]))[\w-]{12,}"
    r"|A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*-----|\Z)",
    regex.ASCII,
)
_OPAQUE = regex.compile(r"(?a)(?<![\w/+-])(?=[\w/+-]*\d)(?=[\w/+-]*[a-zA-Z])[\w/+-]{20,}=*")

_CARD_NUMBER = regex.compile(
    r"4\d{12}(?:\d{3}){0,2}|(?:5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:35|6\d)\d{14,17}|(?:1800|2131)\d{11}"
)
_NORTH_AMERICAN = regex.compile(r"(?<!\d)(?:(?:00)?1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}(?!\d)")
_NO_PHONE = regex.compile(
    r"\d{4}([-.])\d\d?\1\d\d?(?: \d\d?)?|\d\d?([-.])\d\d?\2\d{4}"  # Dates.
    r"|\d+\.\d+|(?:1\d|20)\d\d-(?:1\d|20)\d\d"  # Decimals, and spans of years.
)
_REGIONS = ("GB", "DE", "FR", "IT", "NL", "BE", "CH", "AT", "SE", "AU", "IN", "JP")  # Whose numbers start with a 0.

# The nearest of these words before a number says what it is. A label of ours is none of them.
_CUE = regex.compile(
    r"(?ir)(?<!\[)\b(?:(?P<phone>\w*phone|call\w*|tel|mobile|cell|fax|dial|text|sms|whatsapp|reach|answering|messages?)"
    r"|(?P<card>cards?|cc|visa|mastercard|maestro|amex)|(?P<ssn>ssn|social security)"
    r"|(?P<key>(?:api[_ -]?)?key|token|secret|bearer)"
    r"|(?P<other>orders?|invoice|tracking|parcel|ticket|reference|ref|serial|isbn|sku|booking|case|version|release"
    r"|build|firmware|kernel|price|total|costs?|population|commit|zip))\b"
)
_REACH_OF_A_CUE = 40  # Characters.


def _cue_before(text: str, start: int) -> str | None:
    found = _CUE.search(text, max(0, start - _REACH_OF_A_CUE), start)
    return (
        found.lastgroup if found and not regex.search(r"[.!?] |\d{4}", text[found.end() : start].lstrip(".")) else None
    )


def _digits(number: str) -> str:
    return "".join(str(int(character)) for character in number if character.isdecimal())


def emails(text: str, start: int) -> Iterator[Span]:
    return (found.span() for found in _EMAIL.finditer(text, start))


def cards(text: str, start: int) -> Iterator[Span]:
    """A card's groups may stand among other numbers, such as its expiry date."""
    for found in _GROUPS.finditer(text, start):
        groups, cue = [found.span(1), *found.spans(2)], _cue_before(text, found.start())
        for first, (begin, _) in enumerate(groups):
            for _, end in reversed(groups[first : first + 5]):
                number = _digits(text[begin:end]) if end - begin < 25 else ""
                is_grouped_as_one = all(len(group) >= 3 for group in regex.split("[ -]", text[begin:end]))
                is_a_card = cue == "card" or (cue != "other" and _CARD_NUMBER.fullmatch(number))
                if 12 <= len(number) <= 19 and is_grouped_as_one and is_a_card and luhn.is_valid(number):
                    yield begin, end


def ibans(text: str, start: int) -> Iterator[Span]:
    for found in _IBAN.finditer(text, start):
        ends = [found.end(), *(at for at in range(found.end() - 1, found.start(), -1) if text[at] == " ")]
        # A short word after it looks like one more group.
        yield from (
            (found.start(), end) for end in ends if iban.is_valid(text[found.start() : end], check_country=False)
        )


def social_security_numbers(text: str, start: int) -> Iterator[Span]:
    for found in _SSN.finditer(text, start):
        cue = _cue_before(text, found.start())
        if cue == "ssn" or (found[1] and cue != "other" and ssn.is_valid(_digits(found[0]))):
            yield found.span()


def ip_addresses(text: str, start: int) -> Iterator[Span]:
    """Those that are the same on every machine, such as 127.0.0.1, tell nothing."""
    for found in (*_IPV4.finditer(text, start), *_IPV6.finditer(text, start)):
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address(found[0])
            is_telling = not (address.is_loopback or address.is_unspecified) and len(_digits(found[0])) >= 4
            if is_telling and (address.version == 6 or _cue_before(text, found.start()) != "other"):
                yield found.span()


def phone_numbers(text: str, start: int) -> Iterator[Span]:
    for found in _PHONE.finditer(text, start):
        begin, cue = found.start(), _cue_before(text, found.start())
        end = found.start("extension") if found["extension"] else found.end()
        if _is_a_phone_number(text[begin:end], cue):
            yield found.span()
        elif " " in found[0] and cue != "other":
            yield from _among_other_numbers(text, begin, end)


def _among_other_numbers(text: str, begin: int, end: int) -> Iterator[Span]:
    if text[begin] == "+":
        ends = (at for at in range(min(end, begin + 25) - 1, begin, -1) if text[at] == " ")
        yield from ((begin, at) for at in ends if _holds(phonenumbers.is_valid_number, text[begin:at], None))
    for found in _NORTH_AMERICAN.finditer(text, begin, end):
        if not regex.fullmatch(r"[\d ]+", found[0]):
            yield found.span()


def _is_a_phone_number(number: str, cue: str | None) -> bool:
    if not 7 <= len(_digits(number)) <= 15 or _NO_PHONE.fullmatch(number):
        return False
    if cue == "phone":
        return True
    if "+" in number:
        return _holds(phonenumbers.is_possible_number, number, None)
    if cue == "other":
        return False
    if _NORTH_AMERICAN.fullmatch(number):
        return not regex.fullmatch(r"[\d ]+", number) or _holds(phonenumbers.is_valid_number, number, "US")
    is_national = number.lstrip("(").startswith("0") and not number.isdecimal()
    return is_national and any(_holds(phonenumbers.is_valid_number, number, region) for region in _REGIONS)


def _holds(test: Callable[[phonenumbers.PhoneNumber], bool], number: str, region: str | None) -> bool:
    try:
        return test(phonenumbers.parse(number, region))
    except phonenumbers.NumberParseException:
        return False


def keys(text: str, start: int) -> Iterator[Span]:
    yield from (found.span() for found in _KEY.finditer(text, start))
    yield from (found.span() for found in _OPAQUE.finditer(text, start) if _cue_before(text, found.start()) == "key")


# Of two matches with one start and one length, the earlier kind names it.
FINDERS: dict[str, Finder] = {
    "email": emails,
    "key": keys,
    "iban": ibans,
    "card": cards,
    "ssn": social_security_numbers,
    "ip": ip_addresses,
    "phone": phone_numbers,
}
