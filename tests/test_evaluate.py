import json
import math
import shutil
import sys
from contextlib import closing

import pytest

from blackbox_adapters.local.classifier import DEFAULT_CLASSIFIER
from blackbox_mcts.evaluation.experiment import measure_texts
from blackbox_mcts.evaluation.store import Store, stored_defaults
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


@pytest.mark.parametrize(("version", "defaults"), [(1, {"max_tokens": 30, "temperature": 1.0}), (2, {}), (3, {})])
def test_a_stored_folder_opens_whole_and_is_upgraded(tmp_path, version, defaults):
    folder = shutil.copytree(DATA / f"evaluation-v{version}", tmp_path / "copy")
    with closing(Store(folder, json.loads((folder / "settings.json").read_text())["settings"])) as store:
        summaries = summarise(store, ["sample", "mcts"], [0, 1])
    assert [summary["measures"]["billed_tokens"]["mean"] > 0 for summary in summaries] == [True, True]
    assert (json.loads((folder / "settings.json").read_text())["format"], stored_defaults(folder)) == (3, defaults)


@pytest.fixture
def command(tmp_path):
    (tmp_path / "prompts.txt").write_text("red\nblue\n")
    flags = ["evaluate", tmp_path / "prompts.txt", "--out", tmp_path / "out", "--perplexity-model=none", "--seed=0"]
    return [*flags, "--max-tokens=8"]


@pytest.mark.parametrize(
    ("flag", "content"),
    [("--scorer={}:level", "def level(text):\n    return 0.6\n"), ("--ban-file={}", "route 66\n")],
)
def test_a_resume_with_an_edited_file_is_refused(cli, command, tmp_path, flag, content):
    file = tmp_path / "mine"
    with FakeServer() as server:
        command += ["--url", server.url, "--method=sample", flag.format(file)]
        file.write_text(content)
        assert cli(*command).status == 0
        file.write_text(content.replace("6", "7"))
        refused = cli(*command)
    assert (refused.status, f"another version of {file}" in refused.err) == (2, True)


def test_a_text_that_ran_out_of_budget_is_made_and_measured_again_under_a_higher_cap(cli, command, tmp_path):
    def results():
        return [json.loads(line)["result"] for line in (tmp_path / "out/texts.jsonl").read_text().splitlines()]

    with FakeServer() as server:
        command += ["--url", server.url, "--method=mcts", "--regex=( lamp){8}"]
        cli(*command, "--max-requests=1")
        assert [result["satisfied"] for result in results()] == [False, False]
        assert cli(*command, "--max-requests=500").status == 0
    assert [result["satisfied"] for result in results()] == [True, True]
    assert len((tmp_path / "out/measures.jsonl").read_text().splitlines()) == 2


def test_variety():
    assert self_bleu(["a b c d e f"] * 3) == pytest.approx(1)
    assert self_bleu(["a b c d e", "v w x y z"]) < 1e-6
    assert self_bleu(["a b c", "a b d"], order=2) == pytest.approx(math.sqrt(2 / 3 * 1 / 2))
    assert distinct(["a b a", "A b"], 2) == pytest.approx(2 / 3)


def test_without_its_extra_it_gives_the_table_and_says_what_to_install(cli, tmp_path, monkeypatch):
    for package in ("matplotlib", "sacrebleu"):
        monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / "prompts.txt").write_text("red\nblue\n")
    flags = ["--out", tmp_path / "out", "--ban=yak", "--method=sample", "--perplexity-model=none", "--max-tokens=3"]
    with FakeServer() as server:
        outcome = cli("evaluate", tmp_path / "prompts.txt", "--url", server.url, *flags)
    assert (outcome.status, "distinct-1" in outcome.out, outcome.err.count("'.[evaluate]'")) == (0, True, 2)


async def test_the_judge_agrees_with_a_text_that_lacks_an_avoided_label(tmp_path):
    class Judge:
        async def agrees(self, text, label):
            return int(label in text)

    with closing(Store(tmp_path, {})) as store:
        store.texts.add({"method": "m", "row": 0, "label": "not:rude", "result": {"prompt": "rude", "text": " kind"}})
        await measure_texts(store, [("m", 0)], Judge(), None)
    assert [store.measures["m", 0][name] for name in ("judge_whole", "judge_continuation")] == [0, 1]
