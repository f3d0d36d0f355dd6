"""Where sentences end."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_mcts import Count, Sample, generate
from blackbox_mcts.text import sentences
from blackbox_mcts.text.sentences import decided_part, sentence_ends, whole_sentences
from fakes import Says, chat

# A bar stands at each end but the last.
TEXTS = [
    "Norvik Ltd. Europe opened a depot in May.",
    "See Fig. 3 and Eq. 2 for the slope.",
    "Pack three things: 1. a map, 2. a torch and 3. a coat.",
    '"Is the ferry late?" Mira asked.',
    '"Run!" Mr. Okafor shouted.| We ran.',
    '"Is the ferry late?"| Mira looked up.',
    "「フェリーは遅れていますか？」とミラは聞いた。",
    "**Done.**| We ship today.",
    "_Really?_| Yes.",
    "यह घर है।| वह बड़ा है।",
    "هل أنت بخير؟| نعم.",
    "Take vitamin C.| It helps.",
    "John F. Italo left at 5 p.m. on Monday.| Odd.",
    'He said, "Go home.| It is late."| We went.',
    "It costs 14 euros [2].| It is cheap. [1]| Buy it.[3]| Now.",
    "Steps: 1. Mix it.| 2. Bake it.",
    "The answer is 5.| 6 is wrong.",
    "Wait... what is it?| See example.com/a?b=1 now.",
    "It is for me.| Mira said no.| Ships leave in May.| Ours took 396 m.| Read Brown v. Board.",
    "it rained.| we left.",
]


@pytest.mark.parametrize("marked", TEXTS)
def test_a_text_is_split_where_a_reader_would_split_it(marked):
    text, parts = marked.replace("|", ""), marked.split("|")
    assert list(sentence_ends(text)) == list(itertools.accumulate(map(len, parts[:-1])))
    assert len(Count("sentences", at_least=1).spans(text)) == len(parts)


@pytest.mark.parametrize("marked", TEXTS)
def test_a_limit_of_one_keeps_the_whole_first_sentence(marked):
    model = Says(tuple(marked.replace("|", "")))
    result = generate(chat(), model, method=Sample(), max_sentences=1, seed=0)
    assert result.text == marked.split("|")[0]


@pytest.mark.parametrize(
    ("text", "whole"),
    [("It rained. We met Dr.", "It rained."), ('He asked, "Why?"', 'He asked, "Why?"'), ("It is 3", "")],
)
def test_whole_sentences(text, whole):
    assert whole_sentences(text) == whole


PIECES = [
    *' ..?"\n[]*:1',
    "2",
    " It",
    "alo",
    " A",
    " C",
    " Ltd",
    " Mira",
    " asked",
    " we",
    "。",
    "」",
    "と",
    " [2]",
    "\ud800",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=16))
def test_more_text_undoes_no_end_and_adds_none_to_the_decided_part(pieces):
    whole = "".join(pieces)
    final = list(sentence_ends(whole))
    for size in range(len(whole)):
        ends = list(sentence_ends(whole[:size]))
        assert ends == final[: len(ends)]
        assert all(end >= len(decided_part(whole[:size])) for end in final[len(ends) :])


def test_the_library_reads_an_amount_that_grows_linearly(monkeypatch):
    read = []
    monkeypatch.setattr(sentences, "_library_splits", lambda before, word: read.append(len(before + word)) or True)

    def characters_read(count):
        read.clear()
        growing = Count("sentences", at_least=1)
        for text in itertools.accumulate(["The", " cat", " saw", " Tom.", " "] * count):
            growing.spans(text)
        return sum(read)

    assert 0 < characters_read(400) < 11 * characters_read(40)
