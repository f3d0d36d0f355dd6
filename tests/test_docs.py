"""The examples of the README and the docs, as they are written."""

import re
from pathlib import Path

import pytest

import blackbox_adapters
import blackbox_mcts
from blackbox_mcts import parse_rules, testing
from pages import PAGES_THAT_RUN, ROOT, SERVER, blocks, first_command
from processes import serving


@pytest.mark.parametrize(
    ("number", "printed"), [(0, r"(?s)\w.* (True|False) \d+"), (1, r"Order\(.+\)"), (2, r"\S+ \{.+\}")]
)
def test_each_example_of_the_readme_runs_alone_in_six_lines(chat_url, capsys, number, printed):
    example = blocks("README.md", "python")[number]
    exec(example.replace(SERVER, chat_url), {"__name__": "example"})
    assert re.search(printed, capsys.readouterr().out)
    assert len(list(filter(None, example.splitlines()))) <= 6


@pytest.mark.parametrize("page", PAGES_THAT_RUN[1:])
def test_the_python_examples_run(page, smollm2, monkeypatch):
    monkeypatch.setattr(blackbox_adapters, "TransformersProvider", lambda name: smollm2)
    # So small a model may loop until its limit.
    monkeypatch.setattr("blackbox_mcts.job.TOKENS_OF_A_REPLY", 120 if "rules" in page else 40)
    names = {"__name__": "example"}
    exec("\n".join(blocks(page, "python")), names)
    assert "extending" in page or names["result"].satisfied  # That page asserts for itself.


def test_the_sql_example_runs(chat_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("blackbox_mcts.job.TOKENS_OF_A_REPLY", 40)
    names = {}
    exec(blocks("docs/sql.md", "python")[0].replace(SERVER, chat_url), names)
    assert (names["result"].satisfied, "orders" in names["result"].value) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "quicker"),
    [
        ("methods", []),
        ("scorers", ["--effort=low"]),
        ("batch", ["--effort=low"]),
        ("evaluate", ["--max-tokens=3", "--judge=none", "--perplexity-model=none"]),
    ],
)
def test_a_pages_first_command_runs(cli, tmp_path, monkeypatch, page, quicker):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("prompt,words\nThe hotel,pool\n")
    Path("prompts.txt").write_text("The hotel\n")
    outcome = cli(*first_command(f"docs/{page}.md"), "--seed=0", *quicker)
    assert outcome.status == 0, outcome.err


def test_the_serving_example_runs(chat_url, tmp_path):
    (phrases := tmp_path / "phrases.txt").write_text("luxurious\n")
    flags = [
        {SERVER: chat_url, "phrases.txt": phrases}.get(each, each) for each in first_command("docs/serving.md")[1:]
    ]
    names = {}
    with serving(*flags, "--max-tokens=40", "--seed=0") as url:
        exec(blocks("docs/serving.md", "python")[0].replace("http://127.0.0.1:8000/v1", url), names)
    assert "breakfast" in names["reply"].choices[0].message.content.lower()


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"`(\w+)", (ROOT / "docs/reference.md").read_text(encoding="utf-8")))
    assert {*blackbox_mcts.__all__, *blackbox_adapters.__all__, *testing.__all__} - listed == set()


def test_the_rules_file_is_read():
    assert parse_rules(*blocks("docs/rules.md", "json")).name == "count * forbid * paragraph 2"


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8")) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                page,
                anchor,
            )
