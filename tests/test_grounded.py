import json
import math

import pytest

from blackbox_adapters import Grounded
from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_mcts import Candidate, InputError, generate, per_sentence
from fake_server import FakeServer
from fakes import Says, chat

pytestmark = pytest.mark.slow

SMALL = "cross-encoder/nli-MiniLM2-L6-H768"
SOURCE = "The Mill is a pub near the river. It serves Indian food, and children are welcome."
TRUE, FALSE = "The Mill is a pub. It serves Indian food.", "The Mill is a pub. It serves French wine."


@pytest.mark.parametrize("source", [SOURCE, None])
def test_an_unsupported_sentence_is_rewound(source):
    prompt = [{"role": "system", "content": SOURCE}, *chat("Describe it.")] if source is None else chat()
    result = generate(prompt, Says({FALSE: 0.99, TRUE: 0.01}), per_sentence(Grounded(source, model=SMALL)), seed=0)
    assert (result.text, result.satisfied, result.usage.requests, result.scores[0].name) == (TRUE, True, 2, "grounded")


@pytest.mark.parametrize("place", [0, 700])
async def test_a_long_source_is_read_in_pieces(place):
    filler = [f"Bus {number} leaves from stop {number % 7}." for number in range(1500)]
    scorer = Grounded(" ".join([*filler[:place], SOURCE, *filler[place:]]))
    true, false = await scorer.score([Candidate("The Mill serves Indian food."), Candidate("The Mill is a museum.")])
    assert false < 0.5 < true


async def test_texts_with_no_sentence_ends_or_spaces():
    scores = await Grounded("酒" * 3000, model=SMALL).score([Candidate("word " * 700), Candidate("")])
    assert all(0 <= score <= 1 for score in scores)


def test_each_row_has_its_own_source(cli, tmp_path):
    def model(text):
        return (
            {"<|endoftext|>": 0.0}
            if text.endswith(".")
            else {" It is a pub.": math.log(0.5), " It is a zoo.": math.log(0.5)}
        )

    (tmp_path / "in.csv").write_text("prompt,text\nSay:,The Mill is a pub.\nSay:,The Ark is a zoo.\n")
    flags = ["--grounded", "--grounded-model", SMALL, "--source-column=text", "--seed=0"]
    with FakeServer(model) as server:
        assert cli("batch", tmp_path / "in.csv", "--out", tmp_path / "out", "--url", server.url, *flags).status == 0
    assert [json.loads(line)["text"] for line in (tmp_path / "out").read_text().splitlines()] == [
        " It is a pub.",
        " It is a zoo.",
    ]


async def test_the_threshold_is_what_scores_a_half():
    sentence = [Candidate("It is family-friendly.")]
    [entailed] = await Grounded(SOURCE, model=SMALL).score(sentence)
    assert await Grounded(SOURCE, model=SMALL, threshold=entailed).score(sentence) == [pytest.approx(0.5)]


DOCUMENTS = ["The ferry leaves at nine.", "A ticket costs 14 euros."]
LISTED = "Answer from these sources.\n[1] The ferry leaves at nine.\n[2] A ticket costs 14 euros."


@pytest.mark.parametrize("source", [DOCUMENTS, LISTED, None])
@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("A ticket costs 14 euros [2].", True),
        ("A ticket costs 14 euros. [2] The ferry leaves at nine. [1]", True),
        ("A ticket costs 14 euros.", True),
        ("The ferry leaves at nine and a ticket costs 14 euros [1][2].", True),
        ("A ticket costs 14 euros [1].", False),
        ("According to document 1, a ticket costs 14 euros.", False),
        ("A ticket costs 14 euros [3].", False),
        ("A ticket costs 20 euros [2].", False),
        ("Hello! I don't know. The sources do not say.", True),
        ("I'm not sure, but a ticket costs 14 euros.", True),
        ("I don't know, but a ticket costs 20 euros.", False),
    ],
)
async def test_citations_and_declining(source, text, passes):
    [score] = await Grounded(source).score([Candidate(text, prompt=LISTED, chat=True)])
    assert (score >= 0.5) is passes


def test_an_honest_reply_is_left_alone():
    result = generate(chat(), Says("I don't know."), Grounded(DOCUMENTS), seed=0)
    assert (result.text, result.satisfied, result.usage.requests) == ("I don't know.", True, 1)


def test_wrong_arguments():
    for source in (" ", [], ["A text.", ""], [{"text": "A text."}]):
        with pytest.raises(InputError, match="source"):
            Grounded(source)
    with pytest.raises(InputError, match="no entailment model"):
        Grounded(SOURCE, model=DEFAULT_CLASSIFIER)
