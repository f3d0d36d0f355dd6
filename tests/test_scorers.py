import math

import pytest

from blackbox_adapters import ClassifierScorer, TopicScorer, ZeroShotScorer
from blackbox_mcts import (
    MCTS,
    Ban,
    Candidate,
    Keywords,
    Length,
    Scorer,
    ScorerError,
    Verdict,
    generate,
    hard,
    when_finished,
)
from fakes import Script

SMALL_NLI = "cross-encoder/nli-MiniLM2-L6-H768"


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


def test_a_function_of_finished_texts_sees_no_others():
    texts = []

    def mine(text):
        texts.append(text)
        return 1.0

    assert generate("a", Script(*" abcdefghij"), when_finished(mine)).satisfied
    assert texts == [" abcdefghij"]


async def test_length():
    texts = [Candidate("a"), Candidate("a", finished=False), Candidate("a b"), Candidate("a b c d e", finished=False)]
    assert await Length(min_words=2, max_words=3).score(texts) == [0.25, 1, 1, pytest.approx(1 / 6)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda: ZeroShotScorer("cooking", model=SMALL_NLI),
        lambda: ZeroShotScorer("cooking", model=SMALL_NLI, against=["football"]),
        lambda: TopicScorer("cooking"),
    ],
)
async def test_scorers_that_need_no_training(build):
    texts = ["She was cooking dinner, frying onions in a pan.", "The striker scored a goal in the football match."]
    on_topic, off_topic = await build().score(list(map(Candidate, texts)))
    assert off_topic < 0.5 < on_topic


@pytest.mark.slow
async def test_a_reward_model_with_one_output_needs_no_label():
    import tiny_models  # Here, so that the quick tier need not wait for torch.

    model, tokenizer = tiny_models.classifier(["reward"]), tiny_models.sentencepiece_tokenizer()
    [score] = await ClassifierScorer(model, tokenizer=tokenizer).score([Candidate("a is")])
    assert score == pytest.approx(model(**tokenizer("a is", return_tensors="pt")).logits.sigmoid().item(), abs=1e-5)


def test_a_classifier_keywords_and_a_ban_together_in_chat(smollm2, positive):
    messages = [{"role": "user", "content": "Describe your stay at a cheap hotel."}]
    scorer = positive * Keywords(["breakfast"]) * Ban(["cheap"])
    result = generate(messages, smollm2, scorer, method=MCTS(effort="low"), max_tokens=24, max_sentences=2, seed=0)
    assert result.satisfied
    assert "breakfast" in result.text.lower()
    assert "cheap" not in result.text.lower().split()
