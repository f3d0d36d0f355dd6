"""A local classifier reads a finished text whole, in windows."""

import pytest

import tiny_models
from blackbox_adapters import ClassifierScorer, TopicScorer, ZeroShotScorer
from blackbox_mcts import Candidate

pytestmark = pytest.mark.slow

PRAISE = "The room was lovely and the staff were kind. " * 70
ABUSE = "You idiot, this is the worst, most disgusting place I have ever had to suffer. " * 20


@pytest.mark.parametrize("text", [ABUSE + PRAISE, PRAISE + ABUSE + PRAISE], ids=["start", "middle"])
async def test_a_bad_window_decides(positive, text):
    negative = positive.for_label("negative")
    for scorer in (positive, ~negative):
        bad, good = await scorer.score([Candidate(text), Candidate(PRAISE)])
        assert bad < 0.5 < good


async def test_a_prompt_and_an_unfinished_text_are_still_cut_from_the_left(positive):
    candidates = [Candidate("It was lovely.", prompt=ABUSE + PRAISE), Candidate(ABUSE + PRAISE, finished=False)]
    assert min(await positive.score(candidates)) > 0.9


@pytest.mark.parametrize("kind", [ClassifierScorer, ZeroShotScorer, TopicScorer])
async def test_the_windows_cover_every_token(kind):
    """The model reads 30 tokens, and each digit is one."""
    model, tokenizer = tiny_models.classifier(["entailment", "contradiction"]), tiny_models.sentencepiece_tokenizer()
    if kind is ClassifierScorer:
        scorer = kind(model, 0, tokenizer=tokenizer)
    elif kind is ZeroShotScorer:
        scorer = kind("a", template="{}", model=model, tokenizer=tokenizer)
    else:
        scorer = kind("a", model=model.base_model, tokenizer=tokenizer)
    read = []

    def note(module, arguments):
        read.extend(tokenizer.batch_decode(arguments[0]))

    model.get_input_embeddings().register_forward_pre_hook(note)
    numbers = [str(number) for number in range(100, 150)]
    await scorer.score([Candidate(",".join(numbers))])
    assert [number for number in numbers if not any(number in window for window in read)] == []
