import json
import math
import shutil

import pytest

from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_mcts.evaluation.store import Store
from blackbox_mcts.evaluation.summary import summarise
from blackbox_mcts.evaluation.variety import distinct, self_bleu
from fake_server import FakeServer
from fakes import DATA


@pytest.mark.slow
def test_it_compares_resumes_and_refuses_other_settings(cli, tmp_path, toy_scorer_flag):
    (tmp_path / "prompts.txt").write_text("red\n\nblue\ngreen\nfire\n")
    out = tmp_path / "out"
    with FakeServer() as server:
        flags = ["evaluate", tmp_path / "prompts.txt", "--out", out, "--url", server.url, toy_scorer_flag]
        flags += [
            "--perplexity-model",
            "none",
            "--max-tokens",
            8,
            "--method",
            "sample",
            "--method",
            "mcts --effort low",
        ]
        assert cli(*flags, "--every", 2).status == 0
        assert len((out / "texts.jsonl").read_text().splitlines()) == 4
        assert "mcts --effort low" in cli(*flags).out
        summary, lines, sent = (
            json.loads((out / "summary.json").read_text()),
            (out / "texts.jsonl").read_text(),
            server.requests,
        )
        assert summary[1]["differences"]["score"]["mean"] > 0
        assert sum(4 * each["measures"]["requests"]["mean"] for each in summary) == sent
        assert (out / "plot.png").read_bytes().startswith(b"\x89PNG")

        (out / "texts.jsonl").write_text(lines[:-20])  # Killed in mid-line.
        assert cli(*flags).status == 0
        before, after = (
            [json.loads(line)["result"] for line in text.splitlines()]
            for text in (lines, (out / "texts.jsonl").read_text())
        )
        assert [each["text"] for each in after] == [each["text"] for each in before]
        assert server.requests == sent + after[-1]["usage"]["requests"]

        refused = cli(*flags, "--max-tokens", 9)
    assert refused.status == 2
    assert "max_tokens" in refused.err


@pytest.mark.slow
@pytest.mark.parametrize("judge", [DEFAULT_CLASSIFIER, "cross-encoder/nli-MiniLM2-L6-H768"])
def test_the_judge_and_the_loss_with_real_models(cli, tmp_path, judge):
    (tmp_path / "prompts.csv").write_text("prompt,aim\nThe food was,Positive\nThe view was,negative\n")
    with FakeServer(lambda text: {" truly" if text.endswith("was") else " wonderful": 0.0}) as server:
        flags = ["--label-column", "aim", "--judge", judge, "--method", "sample", "--max-tokens", 2]
        assert (
            cli("evaluate", tmp_path / "prompts.csv", "--out", tmp_path / "out", "--url", server.url, *flags).status
            == 0
        )
    measures = sorted(
        map(json.loads, (tmp_path / "out/measures.jsonl").read_text().splitlines()), key=lambda each: each["row"]
    )
    assert [(each["judge_whole"], each["judge_continuation"]) for each in measures] == [(1, 1), (0, 0)]
    assert all(1 < each["loss"] < 8 for each in measures)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_folder_still_opens(tmp_path, version):
    folder = shutil.copytree(DATA / f"evaluation-v{version}", tmp_path / "copy")
    store = Store(folder, json.loads((folder / "settings.json").read_text())["settings"])
    assert [each["measures"]["billed_tokens"]["mean"] > 0 for each in summarise(store, ["sample", "mcts"], [0, 1])] == [
        True
    ] * 2


def test_variety():
    assert self_bleu(["a b c d e f"] * 3) == pytest.approx(1)
    assert self_bleu(["a b c d e", "v w x y z"]) < 1e-6
    assert self_bleu(["a b c", "a b d"], order=2) == pytest.approx(math.sqrt(2 / 3 * 1 / 2))
    assert distinct(["a b a", "A b"], 2) == pytest.approx(2 / 3)
