"""A text as a reader would see it: with escapes and entities read, and without tags or Markdown's emphasis."""

import html
import json
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex

_ESCAPE = r"\\u[dD][89abAB]\p{AHex}{2}\\u\p{AHex}{4}|\\u\p{AHex}{4}|\\[nrt\"\\/]"
_ENTITY = r"&(?:[a-zA-Z][a-zA-Z0-9]{1,9}|#\d{1,7}|#[xX]\p{AHex}{1,6});"
_TAG = r"</?(?P<tag>[a-zA-Z][a-zA-Z0-9]{0,11})(?: [^<>\n]{0,80})?/?>"
_MARKUP = regex.compile(rf"(?P<escape>{_ESCAPE})|(?P<entity>{_ENTITY})|{_TAG}|(?P<emphasis>[*_~`])|(?s:.)")
_UNFINISHED = regex.compile(
    r"(?:(?:\\u[dD][89abAB]\p{AHex}{2})?\\(?:u\p{AHex}{0,3})?|\\u[dD][89abAB]\p{AHex}{2}"
    r"|&#?[a-zA-Z0-9]{0,10}|</?(?:[a-zA-Z][a-zA-Z0-9]{0,11}(?: [^<>\n]{0,80})?/?)?)\Z"
)
_LONGEST_MARKUP = 100
_MAY_READ_OTHERWISE = regex.compile(r"[*_~`\\&<]|[^\x00-\x7f]")
_BREAKS = {"br", "p", "div", "li", "td", "th", "tr", "hr"}
_UNSEEN = regex.compile(r"[\p{Default_Ignorable_Code_Point}\u0640]|(?=\p{Mn})[\u0591-\u05c7\u064b-\u065f\u0670]")
_HYPHEN = regex.compile(r"[\p{Pd}−]")
# Cyrillic, Greek and Turkish letters that pass for Latin ones.
_LOOK_ALIKES = str.maketrans(
    "АВЕКМНОРСТХУІЈЅаеорсхуіјѕԁΑΒΕΖΗΙΚΜΝΟΡΤΥΧοανιİı", "ABEKMHOPCTXYIJSaeopcxyijsdABEZHIKMNOPTYXoaviIi"
)


class Plain(NamedTuple):
    text: str
    offsets: list[int]  # Where each character came from, and then where the reading ended.
    source: str

    def span(self, start: int, end: int) -> tuple[int, int]:
        """The place of some of its characters in the source."""
        last = _MARKUP.match(self.source, self.offsets[end - 1])
        return self.offsets[start], last.end() if last else self.offsets[end]


def may_read_otherwise(text: str, start: int) -> bool:
    return bool(_MAY_READ_OTHERWISE.search(text, start))


def end_of_whole_markup(text: str, start: int) -> int:
    """The end of an unfinished text, less an escape, an entity or a tag that is half written."""
    half = _UNFINISHED.search(text, max(start, len(text) - _LONGEST_MARKUP))
    return half.start() if half else len(text)


def as_read(text: str, start: int, end: int, *, keep: str = "") -> Iterator[tuple[int, str]]:
    """Each character that is seen, with its offset. `keep` has the marks of emphasis that stay."""
    for part in _MARKUP.finditer(text, start, end):
        if part["escape"]:
            seen = json.loads(f'"{part[0]}"')
        elif part["entity"]:
            seen = html.unescape(part[0])
        elif part["tag"]:
            seen = " " if part["tag"].lower() in _BREAKS else ""
        else:
            seen = "" if part["emphasis"] and part[0] not in keep else part[0]
        for character in seen:
            yield part.start(), character


def plain(text: str, start: int, *, finished: bool) -> Plain:
    """For patterns: letter case and spacing are kept, and so are underscores, which join the words of a name."""
    end = len(text) if finished else end_of_whole_markup(text, start)
    pairs = [(at, look) for at, character in as_read(text, start, end, keep="_") if (look := plain_form(character))]
    return Plain("".join(look for _, look in pairs), [*(at for at, _ in pairs), end], text)


def plain_form(character: str) -> str:
    """The ASCII character that it looks like, if any. Nothing for a vowel mark, or for what is invisible."""
    if character.isascii():
        return character
    if _UNSEEN.match(character):
        return ""
    if _HYPHEN.match(character):
        return "-"
    narrow = unicodedata.normalize("NFKC", character)
    is_the_same = len(narrow) == 1 and narrow.isascii() and unicodedata.category(character) not in ("So", "No")
    return narrow if is_the_same else character.translate(_LOOK_ALIKES)
