import math

import pytest

from blackbox_mcts import Candidate, Scorer, ScorerError, Verdict, generate, hard
from fakes import Script


class Fixed(Scorer):
    def __init__(self, value):
        self.value, self.seen = value, []

    async def score(self, candidates):
        self.seen += candidates
        return [self.value] * len(candidates)


async def test_the_operators():
    combined = Fixed(0.5) ** 2 * ~Fixed(0.2) * (lambda text: 0.1)
    assert await combined.score([Candidate("a")]) == [pytest.approx(0.25 * 0.8 * 0.1)]
    with pytest.raises(TypeError, match="hard constraint"):
        ~(Fixed(1) * hard(str.islower))


def test_each_scorer_must_be_satisfied_on_its_own_before_weights():
    assert generate("a", Script(" b"), Fixed(0.6) ** 5 * Fixed(0.6)).satisfied
    result = generate("a", Script(" b"), Fixed(0.4) ** 0.01 * Fixed(1.0) * hard(str.islower))
    assert not result.satisfied
    assert [score.verdict for score in result.scores] == [Verdict.UNMET, Verdict.MET, Verdict.MET]


def test_a_scorer_gets_the_prompt_or_the_last_user_message():
    scorer = Fixed(1.0)
    generate("a ", Script(" b"), scorer)
    assert scorer.seen[-1] == Candidate("b", prompt="a ", tokens_left=0)
    generate([{"role": "system", "content": "s"}, {"role": "user", "content": "u"}], Script("b"), scorer)
    assert scorer.seen[-1] == Candidate("b", prompt="u", chat=True, tokens_left=0)


@pytest.mark.parametrize("value", [math.nan, 1.5, -0.1, "0.5", None, [0.5]])
def test_a_bad_score_names_the_scorer(value):
    def mine(text):
        return value

    with pytest.raises(ScorerError, match=r"mine returned .* from 0 to 1"):
        generate("a", Script(" b"), mine)


def test_a_scorer_that_raises_is_named():
    def mine(text):
        return 1 / 0

    with pytest.raises(ScorerError, match="mine raised ZeroDivisionError"):
        generate("a", Script(" b"), Fixed(1) * mine)
