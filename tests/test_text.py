"""Spaces, stops and characters: how tokens become the text."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import PPLMCTS, Count, Sample, generate
from blackbox_mcts.text.units import UNITS
from fakes import Script, Table, each_method


class Spy:
    def __init__(self):
        self.texts = []

    def __call__(self, text):
        self.texts.append(text)
        return 0.9


@each_method
def test_a_trailing_space_is_held_back_and_required(method):
    model = Table(lambda text: {"ish": -0.01, " soup": -5.0} if text.endswith("had") else {"<|endoftext|>": 0.0})
    result = generate("For lunch we had ", model, method=method, seed=0)
    assert (result.prompt, result.text, result.tokens) == ("For lunch we had ", "soup", ("soup",))
    assert model.queries[0].text == "For lunch we had"


@each_method
def test_a_space_is_supplied_when_the_top_list_has_none(method):
    model = Table(lambda text: {"x": -0.1})
    assert generate("a ", model, method=method, max_tokens=2).text == "x"
    assert model.queries[-1].text == "a "


@each_method
def test_a_stop_is_found_across_tokens_and_in_the_continuation_only(method):
    spy, updates = Spy(), []
    model = Script(" milk", "E", "ND", "ING", "soon")
    result = generate(
        "Notes. END of page one. Next:", model, spy, method=method, stop="END", on_progress=updates.append
    )
    assert (result.text, result.tokens, result.finish_reason) == (" milk", (" milk",), "stop")
    assert not any("END" in text for text in spy.texts)
    assert not any("E" in update.committed for update in updates)


def test_the_start_of_a_stop_is_released_when_it_is_none():
    updates = []
    model = Script(" milk", "E", "GG", " and", " ham")
    result = generate("Next:", model, method=PPLMCTS(wave=1), stop="END", on_progress=updates.append)
    assert (result.text, result.finish_reason) == (" milkEGG and ham", "eos")
    assert list(dict.fromkeys(update.committed for update in updates))[:3] == ["", " milk", " milkEGG"]


@each_method
def test_no_scorer_or_result_sees_half_a_character(method):
    spy, model = Spy(), Script(b" \xf0\x9f", b"\x8c", b"\xa7")
    assert generate("Weather:", model, spy, method=method).text == " 🌧"
    assert generate("Weather:", model, spy, method=method, max_tokens=2).text == " "
    assert set(spy.texts) == {" ", " 🌧"}


@given(st.text("ab é🌧", min_size=1, max_size=12), st.text("abé", min_size=1, max_size=3), st.data())
def test_the_text_does_not_depend_on_how_it_was_cut_into_tokens(text, stop, data):
    raw = text.encode()
    cuts = sorted({0, len(raw), *data.draw(st.lists(st.integers(0, len(raw))))})
    model = Script(*(raw[start:end] for start, end in itertools.pairwise(cuts)))
    result = generate("P", model, method=Sample(), stop=stop, max_tokens=100)
    assert result.text == "".join(result.tokens) == text.split(stop)[0]
    assert result.finish_reason == ("stop" if stop in text else "eos")


@given(st.lists(st.sampled_from(["a", "B", " ", ".", "\n", "- ", "1", "Mr", "ab", "。", "*"]), max_size=30))
def test_a_count_that_has_read_the_start_of_a_text_finds_what_a_new_one_does(pieces):
    patterns = [r"a+b?", r"\bab\b", r"(?m)^- .*$", r"a(?= B)|\.", r"(?<=a)[aB]|a.*\*"]
    for options in [*({"unit": unit} for unit in UNITS), *({"pattern": each} for each in patterns)]:
        growing = Count(at_least=1, **options)
        for text in itertools.accumulate(pieces):
            assert growing.spans(text) == Count(at_least=1, **options).spans(text), (options, text)
