"""Answers are compared by value."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import Vote, boxed, generate, last_number
from blackbox_mcts.evaluation.grading import is_right
from blackbox_mcts.text.answers import as_answer
from fakes import Says, chat

NUMBERS = {
    r"12{,}400": 12400,
    r"12\,400": 12400,
    r"1,\!200": 1200,
    "12\u202f400": 12400,
    r"\frac{3}{8}": 0.375,
    r"\dfrac38": 0.375,
    r"-\tfrac{1}{4}": -0.25,
    r"\frac{-1}{4}": -0.25,
    r"2\frac{1}{2}": 2.5,
    "2 1/2": 2.5,
    "2½": 2.5,
    "48 cm^2": 48,
    "48cm²": 48,
    r"48\,\text{cm}^{2}": 48,
    "9.8 m/s^2": 9.8,
    r"90^\circ": 90,
    r"15\%": 15,
    r"\$1,200.50": 1200.5,
    "**42**": 42,
    "5 apples": 5,
    "1.5 million": 1_500_000,
    r"3 \times 10^8": 3e8,
    r"3.2 \cdot 10^{-4}": 0.00032,
    "3 × 10⁸": 3e8,
    "2^{10}": 1024,
    "x = −7": -7,
    "x_1 = 0.1": 0.1,
}


@pytest.mark.parametrize(("written", "number"), NUMBERS.items())
def test_a_number_is_read_in_prose_and_in_a_box(written, number):
    assert last_number(f"First 9, and so the answer is {written}.") == number
    assert last_number(rf"First 9, and so $\boxed{{{written}}}$.") == number
    assert boxed(rf"\boxed{{9}}, or rather \boxed{{{written}}}") == number


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (r"So the side is $3\sqrt{4}$.", 6),
        (r"It is \frac{\sqrt{9}}{2}.", 1.5),
        (r"\(r = \frac{1 + 2}{4}\)", 0.75),
        ("It costs $5 and then $3 more.", 3),
        ("Of 12, 400 are left", 400),
        ("The 6 m2 are x_2", 6),
        (r"\frac{1}{0}", None),
        ("999^999", None),
    ],
)
def test_the_last_number_is_taken_whole(text, number):
    assert last_number(text) == number


SAME = [
    [r"\frac{3}{8}", r"\dfrac{3}{8}", "0.375", "3/8", r"\frac{6}{16}", r"\frac{1}{8} + \frac{1}{4}"],
    ["14", r"14 \text{ cm}", "14.0", r"14\mathrm{cm}", "$14$", "14 square feet"],
    ["C", r"\text{C}", "(C)", r"\textbf{(C)}", "C.", "C)", "**C**"],
    ["(1, 2)", "(1,2)", r"\left( 1, 2 \right)", r"(1.0,\ \frac{4}{2})"],
    ["(2, 1)"],
    ["[1, 2)", "[1,2)"],
    [r"\{1, 2\}", r"\{2,1\}"],
    [r"\sqrt{8}", r"2\sqrt2", "2√2"],
    [r"\frac{\pi}{2}", r"0.5\pi", "π/2"],
    ["x^2 + 2x + 1", "(x+1)^2", "y = 1+2x+x^{2}"],
    ["2x"],
    ["2"],
    ["New York", r"\text{New  York}", "New York."],
    ["listen"],
    ["silent"],
    ["10:30"],
    ["1:3"],
    ["2024-01-02"],
    ["2024-02-01"],
    ["3 pm"],
    ["3 am"],
    ["3 or 4"],
]


def test_the_forms_of_one_answer_agree_and_no_others_do():
    values = [{as_answer(form) for form in forms} for forms in SAME]
    assert [found for found in values if len(found) > 1] == []
    assert len(set().union(*values)) == len(SAME)


@pytest.mark.parametrize(
    "text", ["Paris", "A-1003", "C++", "U.S.", "12 Angry Men", "and/or", "X", "max(a, b)", "x-ray"]
)
def test_other_text_stays_as_it_is(text):
    assert as_answer(text) == text


def test_a_majority_in_several_forms_wins():
    weights = {r"\frac{3}{8}": 0.24, r"\dfrac{3}{8}": 0.24, "0.375": 0.24, "8": 0.28}
    model = Says({rf"\boxed{{{answer}}}": weight for answer, weight in weights.items()})
    result = generate(chat(), model, method=Vote(boxed, samples=32, stop_early=False), seed=0)
    assert list(result.probabilities) == [0.375, 8]


@pytest.mark.parametrize(
    ("text", "truth", "right"),
    [
        (r"\boxed{0.375}", r"\frac{3}{8}", True),
        (r"\boxed{(1,2)}", "(1,  2.0)", True),
        (r"\boxed{[1,2]}", "[1, 2]", True),
        (r"\boxed{\text{c}}", "(C)", True),
        (r"\boxed{8}", r"\frac{3}{8}", False),
    ],
)
def test_an_evaluation_grades_by_value(text, truth, right):
    assert is_right(text, None, truth, "boxed") is right


@pytest.mark.slow
def test_a_formula_that_would_take_hours_is_given_up_on_any_thread():
    with ThreadPoolExecutor(1) as thread:
        values = list(thread.map(as_answer, ["9^{9^{9^9}}", r"\sqrt{49}"]))
    assert values == ["9^{9^{9^9}}", 7]


def test_plain_answers_start_no_process_and_load_no_library():
    program = (
        "import subprocess, sys; from blackbox_mcts import boxed; subprocess.Popen = None;"
        r"print(boxed(r'\boxed{\frac{3}{8} \text{ cm}}'), boxed(r'\boxed{(C)}'), 'sympy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0.375 C False\n"


@given(st.lists(st.sampled_from([*"01 ,./-({})$*½²e", r"\frac", r"\text{", r"\,", "^", "10", "cm"]), max_size=12))
def test_any_text_has_a_hashable_answer_or_none(pieces):
    text = "".join(pieces)
    assert isinstance(last_number(text), int | float | None)
    assert isinstance(as_answer(text), int | float | str | None)
