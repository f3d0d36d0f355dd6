"""What `Ban` and `Forbid` see in a text."""

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_mcts import Ban, Candidate, Forbid, InputError, Verdict, generate
from fakes import Script, chat


def start_of(constraint, text):
    found = constraint.violation(Candidate(text, chat=True))
    return found and found.start


@pytest.mark.parametrize(
    ("phrase", "text", "start"),
    [
        (",", "Hello, world", 5),
        (", like", "Red, like wine", 3),
        ("apolog*", "My Apologies.", 3),
        ("i apolog*", "So I  apologise", 3),
        ("vibrant", "so _vibrant_", 4),
        ("vibrant", "**vi**brant", 2),
        ("vibrant", "vi\u200bbrant", 0),
        ("vibrant", "ｖｉｂｒａｎｔ", 0),
        ("vibrant", r'"a\nvibrant"', 4),
        ("vibrant", r'"\u0076ibrant"', 1),
        ("testament to", "a testament **to** it", 2),
        ("don't", r'"don\u2019t"', 1),
        ("don’t", "I don't", 2),
        ("café", "a cafe\u0301.", 2),
        ("straße", "STRASSE", 0),
        ("Excel", "Excel™ is", 0),
        ("Excel", "Excel을 쓰세요", 0),
        ("猫", "黒い猫です", 2),
        ("*", "a * b", 2),
        ("😀", r'"\ud83d\ude00"', 1),
        ("ant", "antler and ant_hill", None),
        ("cafe", "café", None),
        ("か", "が", None),
        ("apolog*", "unapologetic", None),
    ],
)
def test_what_a_ban_finds(phrase, text, start):
    assert start_of(Ban([phrase]), text) == start


def test_ten_thousand_phrases_and_the_limit():
    ban = Ban(f"word{number} more" for number in range(10_001))
    assert (start_of(ban, "a word9999 more."), start_of(ban, "a word10001 more.")) == (2, None)
    with pytest.raises(InputError, match="at most 100,000"):
        Ban(map(str, range(100_001)))


def streamed(constraint, tokens):
    """The text that comes back from a model that can say nothing else."""
    return generate(chat(), Script(*tokens), constraint)


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(["an", "t", "ler", " ", "*", "_", "hill", ",", "\\", "n", "u0074", "’", "\n", "猫"]),
        max_size=12,
    )
)
def test_a_ban_that_reads_token_by_token_agrees_with_one_that_reads_the_whole(tokens):
    ban = Ban(["ant", "an hill", "ler*", ", an", "t'n"])
    result = streamed(ban, tokens)
    assert result.satisfied == (start_of(ban, "".join(tokens)) is None) or "*" in tokens or "_" in tokens
    assert not result.satisfied or start_of(ban, result.text) is None


@pytest.mark.slow
@settings(max_examples=300)
@given(
    st.sampled_from(
        [",|—", r"\bab\b", r"a(?!b)", r"(?<=a)b+,", r"a.*,", r"(?m)^b", r"a$", r"(?i)AB\b", r"a(?!.*,)", r"(\w)\1"]
    ),
    st.lists(st.sampled_from(["a", "b", "ab", " ", ",", "\n"]), min_size=1, max_size=10),
)
def test_forbid_rejects_exactly_the_texts_in_which_the_pattern_matches(pattern, tokens):
    assert streamed(Forbid(pattern), tokens).satisfied == (not regex.search(pattern, "".join(tokens)))


def test_a_match_that_more_text_could_undo_is_not_yet_a_violation():
    assert Forbid(r"\bant\b").check(Candidate("an ant", finished=False)) is Verdict.MET
    assert Forbid(r"\bant\b").check(Candidate("an ant hill", finished=False)) is Verdict.DEAD


@pytest.mark.parametrize(
    ("constraint", "avoid"),
    [(Forbid(",|—"), ",—"), (Forbid("ab|[;:]+"), ":;"), (Forbid(r",(?!\d)"), ""), (Ban([",", "a", "cheap"]), ",")],
)
def test_a_hint_never_rules_out_what_is_allowed(constraint, avoid):
    assert constraint.hints(Candidate("", is_a_retry=True)).avoid == avoid


@pytest.mark.parametrize("pattern", ["(a", "a*", ""])
def test_a_broken_pattern_or_one_that_forbids_everything(pattern):
    with pytest.raises(InputError):
        Forbid(pattern)
