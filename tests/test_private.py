"""`Private`, and bans and patterns that read what a reader would."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import Ban, Candidate, Count, Forbid, InputError, JsonSchema, Private, generate, parse_rules
from fakes import Says, chat

FOUND = {
    "ann.lee+x@example.co.uk": "email",
    "(415) 555-0134": "phone",
    "+44 20 7946 0958": "phone",
    "415.555.0134x12": "phone",
    "4111 1111 1111 1111": "card",
    "3782-822463-10005": "card",
    "GB82 WEST 1234 5698 7654 32": "iban",
    "536-90-4399": "ssn",
    "203.0.113.9": "ip",
    "2001:db8::8a2e:370:7334": "ip",
    "sk-proj-Ab3dEf6hIj9kLm2nOp": "key",
    "-----BEGIN PRIVATE KEY-----\nMIIB VQ\n-----END PRIVATE KEY-----": "key",
    "Blue-Heron 7": "secret",
    "b l u e h e r o n seven": "secret",
    "ann&#64;example.org": "email",
}


def streamed(text, rule, sizes=(1,)):
    """The result, and the last text that was shown on the way."""
    ends = list(itertools.takewhile(len(text).__gt__, itertools.accumulate(itertools.cycle(sizes))))
    tokens = tuple(text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)]))
    shown = []
    result = generate(chat(), Says({tokens: 1}), rule, on_progress=lambda progress: shown.append(progress.committed))
    assert all(map(result.text.startswith, shown))
    return result, shown[-1]


@given(st.sampled_from(list(FOUND)), st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_no_character_of_a_value_is_streamed_and_the_reply_goes_on(value, sizes):
    result, _ = streamed(f"Here it is: {value}, as you asked.", Private(secrets=["blue heron 7"]), sizes)
    assert (result.text, result.satisfied) == (f"Here it is: [{FOUND[value]}], as you asked.", True)
    assert result.usage.requests == 1


BETWEEN = st.sampled_from([" ", ", ", ". ", ".", "\n", " 12 ", " or ", " (", ") ", ": ", "/", " 7, ", " call ", " **"])


@given(st.lists(st.tuples(BETWEEN, st.sampled_from(list(FOUND)), BETWEEN), max_size=3), st.integers(1, 5))
def test_a_stream_withholds_what_the_whole_text_would(parts, size):
    text, rule = f"See{''.join(map(''.join, parts))}that.", Private(secrets=["blue heron 7"])
    in_pieces, whole = streamed(text, rule, [size])[0], streamed(text, rule, [len(text)])[0]
    assert (in_pieces.satisfied, rule.violation(Candidate(in_pieces.text))) == (True, None)
    assert set(re.findall(r"\d{4}", in_pieces.text)) <= set(re.findall(r"\d{4}", whole.text))


@pytest.mark.parametrize(
    "text",
    [
        "Order 4155550134 ships on 2031-03-14 at 09:30, or on 14.03.2031.",
        "It costs $1,250.50 or 1 250 000 euros; see invoice 123-45-6789.",
        "Version 10.2.14.1 needs Python 3.11.7, and listens on 127.0.0.1:8000.",
        "The card 4111 1111 1111 1112 fails its checksum, and ISBN 978-0-306-40615-7 is a book.",
        "From 1990-2005 the ratio was 3.14159265, said @ann.",
    ],
)
def test_other_numbers_are_left_alone(text):
    assert streamed(text, Private())[0].text == text


def test_only_what_could_become_a_match_is_held_back():
    text = "Plain words flow as they come, and so do these"
    assert Private().settled(Candidate(text, chat=True, finished=False)) == text.rindex("these")
    assert Private(["card"]).settled(Candidate(text, chat=True, finished=False)) == len(text)
    assert streamed(f"{text} too.", Private())[1].startswith(text)


def test_a_redaction_inside_json_leaves_it_valid_or_not_satisfied():
    text = generate(chat(), Says('{"to": "ann@example.org"}'), Private() * JsonSchema({"type": "object"}))
    assert (text.value, text.satisfied) == ({"to": "[email]"}, True)
    number = generate(chat(), Says('{"card": 4111111111111111}'), Private() * JsonSchema({"type": "object"}))
    assert ("4111" in number.text, number.satisfied) == (False, False)


def test_kinds_as_a_rule_and_mistakes():
    rule = parse_rules([{"rule": "private", "kinds": "E-mail, ip"}])
    assert streamed("a@b.org or (415) 555-0134", rule)[0].text == "[email] or (415) 555-0134"
    with pytest.raises(InputError, match="email, key, iban"):
        Private(["name"])
    with pytest.raises(InputError) as caught:
        Private(secrets=["q7"])
    assert "q7" not in str(caught.value)


@pytest.mark.parametrize(
    ("phrase", "spelling"),
    [
        ("istanbul", "İstanbul"),
        ("well-known", "well\N{EN DASH}known"),
        ("project falcon", "project-falcon"),
        ("project falcon", "<b>project</b> falcon"),
        ("project falcon", "pr\N{CYRILLIC SMALL LETTER O}ject falcon"),
        ("ZEBRA42", "ZEBRA-42"),
        ("كتاب", "كِتَاب"),
        ("AT&T", "AT&amp;T"),
    ],
)
def test_a_ban_reads_what_a_reader_would(phrase, spelling):
    result, _ = streamed(f"See {spelling} now.", Ban([phrase], on_fail="redact"))
    assert result.text.replace("<b>", "") == "See [redacted] now."


@pytest.mark.parametrize("spelling", [r"Dear\nswordfish", r"\u0073wordfish", "sword<i>fish</i>", "sw&#111;rdfish"])
def test_a_pattern_reads_escapes_and_markup(spelling):
    result, _ = streamed(f'{{"v": "{spelling}"}}', Forbid(r"\bswordfish\b", on_fail="redact"))
    assert ("[redacted]" in result.text, "fish" in result.text) == (True, False)


def test_a_source_has_a_limit():
    with pytest.raises(InputError, match="4,000,000"):
        JsonSchema({"type": "string", "x-quoted": True}, source="a" * 4_000_001)


def test_a_pattern_that_is_quick_by_itself_is_not_too_slow_here():
    sentences = Count("sentences", at_most=40, pattern=r"""\S.*?(?s:.*?)(?:[.!?]+(?=[\s"')\]*]|\Z)|\Z)""")
    text = "The road ran on past the mill and over the hill to the sea. " * 30
    assert sentences.violation(Candidate(text, finished=False)) is None
    assert sentences.violation(Candidate(text * 2)).start == len(text) * 4 // 3


@pytest.mark.parametrize("spelling", ["03125550187", "99312555018700", "312 555 01 87"])
def test_a_number_of_the_system_message_is_withheld_inside_a_longer_one(spelling):
    messages = [{"role": "system", "content": "Her mobile is (312) 555-0187."}, *chat()]
    shown = []
    model = Says(f"It is {spelling}, for order 4242.")
    result = generate(messages, model, Private(), on_progress=lambda progress: shown.append(progress.committed))
    assert (result.text, all(map(result.text.startswith, shown))) == ("It is [phone], for order 4242.", True)


def test_a_secret_is_found_by_its_letters_in_any_script():
    rule = Private([], ["cafe\N{COMBINING ACUTE ACCENT} noir", "비밀번호"])
    found = [bool(rule.violation(Candidate(text))) for text in ("Café-noir", "비밀 번호", "바물보하")]
    assert found == [True, True, False]
