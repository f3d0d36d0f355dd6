"""The examples of the README and the docs, as they are written."""

import re
from pathlib import Path

import pytest

import blackbox_adapters
from blackbox_mcts import parse_rules

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    "page", ["README.md", "docs/rules.md", "docs/typed-answers.md", "docs/extending.md", "docs/judges-and-votes.md"]
)
def test_the_python_examples_run(page, smollm2, monkeypatch):
    monkeypatch.setattr(blackbox_adapters, "TransformersProvider", lambda name: smollm2)
    names = {"__name__": "example"}
    exec("\n".join(blocks(page, "python")), names)
    assert "result" not in names or names["result"].satisfied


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
