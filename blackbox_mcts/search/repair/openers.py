"""What could be written at one point of a draft to add something missing, and how naturally it would read there."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from blackbox_mcts.provider import TopTokens, by_likelihood
from blackbox_mcts.search.prefix import Prefix
from blackbox_mcts.text.sentences import ends_if_nothing_follows
from blackbox_mcts.text.units import has_words
from blackbox_mcts.text.words import is_inside_a_word
from blackbox_mcts.violation import Missing, Place

# All in nats.
_SHARE_OF_THE_TAIL = -6.0  # One ordinary word's share of the mass outside a top list.
_WITHOUT_A_LIST = -14.0
_UNLISTED = -7.0  # For a mark, or the start of a line.
_AWKWARD = -3.0  # For a break where the model had none, or none as deep.
_IN_MID_PARAGRAPH = -1.0
_SAID_IT = 1.0  # The model wrote the closing words itself, and went on.
_AFTER_A_LEAD = -7.5  # For our word, after one of `_LEADS`.

_LEADS = " to", " the", " a"  # Most English verbs and nouns can follow one.
_LEAST_GAP = 24  # Characters, from the start of an opener to the same again.
_SHORTEST_WORD = 4  # Letters. A shorter word is seldom worth stressing, and seldom ends a phrase.


@dataclass(frozen=True)
class Opener:
    text: str
    fit: float
    is_a_guess: bool = False  # Then the top list's value for the text's first token, if it has one, is better.


class Points:
    """A point is named by the token that the draft had after it."""

    def __init__(self, draft: Prefix) -> None:
        self._draft, self._text = draft, draft.text
        self._sentence_ends = set(ends_if_nothing_follows(self._text))

    def openers(self, part: Missing, token: Prefix) -> Iterator[Opener]:
        assert token.parent
        at, is_last = token.parent.characters, token is self._draft and bool(token.finish)
        if part.place is Place.EXACT:
            if at <= part.start < token.characters or (is_last and part.start == token.characters):
                yield Opener(self._text[at : part.start] + part.opener, 0.0)
        elif part.start <= at <= (len(self._text) if part.end is None else part.end):
            match part.place:
                case Place.START if token.length <= 3 or self._text[at - 1] == "\n":
                    yield Opener(part.opener, _AWKWARD * math.sqrt(token.length))
                case Place.END if is_last:
                    yield Opener(part.opener, _unlisted_logprob(token.step.top), is_a_guess=True)
                case Place.WORD if not is_inside_a_word(self._text, at):
                    yield from self._between_words(part, token, at, is_last)
                case Place.LINE:
                    yield from self._on_a_new_line(part.opener, token, at)
                case Place.AFTER_A_WORD if at > part.start and self._ends_a_word(at):
                    yield self._after_a_word(part, at)
                case Place.AFTER_A_SENTENCE if self._text[:at].strip():
                    yield from self._after_a_sentence(part, token, at)

    def _between_words(self, part: Missing, token: Prefix, at: int, is_last: bool) -> Iterator[Opener]:
        follows_a_word, top = bool(self._text[at - 1 : at].strip()), token.step.top
        if part.fits:
            listed = [(other.text, value) for other, value in by_likelihood(top.logprobs if top else {})]
            yield from (Opener(*pair) for pair in listed if part.fits(pair[0]) and pair[0] != token.piece)
            is_a_word = token.piece[1:].isalpha() and len(token.piece) > _SHORTEST_WORD and token.piece[0] == " "
            if is_a_word and self._ends_a_word(token.characters) and part.fits(token.piece.upper()):
                yield Opener(token.piece.upper(), _AWKWARD)
        elif (follows_a_word or is_last) and part.opener.lower() not in self._text[
            max(0, at - _LEAST_GAP) : at
        ].lower():
            text = part.opener if follows_a_word or not at else part.opener.lstrip(" ")
            yield Opener(text, _unlisted_logprob(top), is_a_guess=True)
            if follows_a_word and top and text[0] == " ":  # A small word that the model offers may lead up to it.
                leads = (
                    pair for pair in by_likelihood(top.logprobs) if pair[0].text in _LEADS and pair[0] != token.token
                )
                yield from (Opener(lead.text + text, value + _AFTER_A_LEAD) for lead, value in leads)

    def _on_a_new_line(self, opener: str, token: Prefix, at: int) -> Iterator[Opener]:
        body, before = opener.lstrip("\n"), self._text[:at].rstrip(" ")
        wanted, had = len(opener) - len(body), len(before) - len(before.rstrip("\n"))
        if self._text[at : at + 1] == "\n":  # The point after the model's own break is better.
            return
        if not before.strip():
            is_a_separator = body[-1:] in ("", "\n") or (wanted > 1 and not has_words(body))
            if not is_a_separator:
                yield Opener(body, _UNLISTED, is_a_guess=True)
        elif had or token.token.eos or at in self._sentence_ends:
            text = "\n" * max(0, wanted - had) + body
            is_whole = len(before.rstrip()) in self._sentence_ends  # Not a heading, or a line that leads up to more.
            is_awkward = (had < wanted and not token.token.eos) or (wanted > 1 and not is_whole)
            fit = _UNLISTED + _AWKWARD if is_awkward else _UNLISTED
            if text:
                yield Opener(text, fit, is_a_guess=had >= wanted and len(body) <= 2)

    def _after_a_word(self, part: Missing, at: int) -> Opener:
        """Best before a mark, and next best before a short word, which tends to begin another phrase."""
        last, following = self._text[:at].split()[-1], self._text[at : at + 2 * _SHORTEST_WORD].split(" ")
        before_a_mark = bool(following[0]) or len(following) == 1
        cost = 0 if before_a_mark else 1 if len(following[1]) < _SHORTEST_WORD else 2
        return Opener(
            part.opener,
            _AWKWARD * (1 + cost / 2 + (len(last) < _SHORTEST_WORD) + (at - part.start) / 60),
            is_a_guess=True,
        )

    def _after_a_sentence(self, part: Missing, token: Prefix, at: int) -> Iterator[Opener]:
        text, opener = self._text[:at].rstrip(), part.opener
        if token.parent and not token.parent.piece.strip():
            return
        if opener.strip() and text[1:].lower().endswith(opener.strip().lower()):
            yield Opener(opener[len(opener.rstrip()) :], _SAID_IT)
        ends_a_line = token.token.eos or "\n" in self._text[len(text) : at + 1]
        if opener[:1] == " " and ends_a_line and "\n" in text and part.ends_the_text:
            opener = "\n\n" + opener[1:]
        opener = opener if len(text) == at else opener.lstrip()
        if len(text) in self._sentence_ends or token.token.eos:
            yield Opener(opener, 0.0 if ends_a_line else _IN_MID_PARAGRAPH)
        elif ends_a_line and text[-1] not in ":,;*#":
            yield Opener(opener, _AWKWARD)
        elif self._ends_a_word(at) and token.step.top:  # The model itself could have ended its sentence here.
            stops = (pair for pair in by_likelihood(token.step.top.logprobs) if pair[0].text in (".", "!", "?", "。"))
            yield from (Opener(mark.text + opener, value + _AWKWARD) for mark, value in stops if value > _UNLISTED)

    def _ends_a_word(self, at: int) -> bool:
        is_joined = self._text[at : at + 1] in ("'", "’", "-") and self._text[at + 1 : at + 2].isalnum()
        return self._text[at - 1 : at].isalnum() and not is_inside_a_word(self._text, at) and not is_joined


def _unlisted_logprob(top: TopTokens | None) -> float:
    """A word fits where much mass lies outside the list, and the list itself is one of content words."""
    if top is None:
        return _WITHOUT_A_LIST
    masses = {token.text: math.exp(logprob) for token, logprob in top.logprobs.items()}
    words = [
        text for text in masses if text.startswith(" ") and len(text) > 3 and text[1:].isalpha() and text.islower()
    ]
    outside = max(1e-4, 1 - sum(masses.values()))
    return math.log(outside) + 2 * math.log((len(words) + 1) / (len(masses) + 1)) + _SHARE_OF_THE_TAIL
