import json
import random

import pytest

import tiny_models
from blackbox_adapters import ClassifierScorer
from blackbox_adapters.local.training import split
from blackbox_mcts import Candidate, generate
from blackbox_mcts.cli.train_command import read_examples
from fakes import DATA, Table

pytestmark = pytest.mark.slow


def train_tiny_guide(cli, folder):
    """Texts that start with `a` are `yes`. Only training on prefixes teaches that from one token."""
    rng = random.Random(0)
    rows = [
        f"{first} {''.join(rng.choices('si', k=12))},{label}" for first, label in (("a", "Yes"), ("is", "no")) * 100
    ]
    (folder / "rows.csv").write_text("\n".join(["text,label", *rows]))
    tiny_models.classifier(["x", "y", "z"]).save_pretrained(folder / "base")
    tiny_models.sentencepiece_tokenizer().save_pretrained(folder / "base")
    flags = ["--model", folder / "base", "--learning-rate", 0.003, "--epochs", 8, "--json"]
    return cli("train", folder / "rows.csv", "--out", folder / "guide", *flags)


def test_a_trained_guide_reads_prefixes_and_steers(cli, tmp_path):
    report = train_tiny_guide(cli, tmp_path).json
    assert (report["labels"], report["accuracy"]["2"], report["accuracy"]["whole"]) == (["no", "yes"], 1, 1)
    model = Table(lambda text: {" is": -0.3, " a": -1.4})
    guide = ClassifierScorer(tmp_path / "guide", "Yes", reads="continuation")
    assert generate("P", model, guide, max_tokens=1, seed=0).text == " a"
    assert cli("train", tmp_path / "rows.csv", "--out", tmp_path / "guide").status == 2


async def test_a_guide_of_format_1_still_opens():
    assert json.loads((DATA / "guide-v1/config.json").read_text())["blackbox_mcts_format"] == 1
    yes, no = await ClassifierScorer(DATA / "guide-v1", "yes").score([Candidate("a si"), Candidate("is si")])
    assert no < 0.5 < yes


def test_no_held_out_text_is_trained_on():
    known, held_out = split([(f"text {index % 30}", index % 2) for index in range(90)], seed=0)
    assert {label for _, label in held_out} == {0, 1}
    assert not {text for text, _ in known} & {text for text, _ in held_out}


@pytest.mark.parametrize(
    ("content", "words"), [("text,label\na,Good\nb,ｇood. \n", "one class, 'good'"), ("text,mood\na,b\n", "'label'")]
)
def test_a_bad_training_file_is_refused_by_name(cli, tmp_path, content, words):
    (tmp_path / "rows.csv").write_text(content)
    outcome = cli("train", tmp_path / "rows.csv", "--out", tmp_path / "guide")
    assert (outcome.status, words in outcome.err, (tmp_path / "guide").exists()) == (2, True, False)


def test_a_whole_number_is_one_label_however_it_is_written(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\na,1\nb,1.0\nc,0\nd,1.5\n")
    labels, examples = read_examples(tmp_path / "rows.csv", "text", "label")
    assert (labels, [label for _, label in examples]) == (["0", "1", "1.5"], [1, 1, 0, 2])
