"""The examples of the README and the docs, as they are written."""

import ast
import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import blackbox_adapters
import blackbox_mcts
from blackbox_mcts import parse_rules, testing
from blackbox_mcts.cli.flags import build_parser
from fake_chat import FakeChat
from guarded import call_of
from pages import GUARD, PAGES_WITH_A_LOCAL_MODEL, ROOT, SERVER, arguments_of, blocks, first_command, shell_lines
from processes import serving


@pytest.mark.parametrize(
    ("page", "number", "printed"),
    [
        ("README.md", 0, r"(?is)(?!.*myster)(\S+\s+){3,50}True \d+"),
        ("README.md", 1, r"Order\(city='Lisbon', parcels=3\)"),
        ("README.md", 3, r"(?is)select\b.*\bfrom orders\b.*"),
        ("docs/quickstart.md", 0, r"(?is)(?!No good reply).*\bcoffee\b.*"),
        ("docs/quickstart.md", 1, r"7 \{.+\}"),
    ],
    ids=["ban", "typed", "sql", "keyword", "vote"],
)
def test_each_first_example_runs_alone_and_succeeds(chat_url, capsys, tmp_path, monkeypatch, page, number, printed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("blackbox_mcts.job.TOKENS_OF_A_REPLY", 120)  # So small a model may loop until its limit.
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id INTEGER, city TEXT)")
    exec(blocks(page, "python")[number].replace(SERVER, chat_url), {"__name__": "example"})
    assert re.fullmatch(printed, capsys.readouterr().out.strip())


def test_the_readmes_tool_call_is_repaired(capsys):
    def calls(body):
        order_id = 1002 if body["messages"][-1]["role"] == "tool" else "the last one"
        return {"content": "", "tool_calls": [call_of("cancel_order", order_id=order_id)]}, "tool_calls"

    with FakeChat("", before=calls) as model:
        exec(blocks("README.md", "python")[2].replace(SERVER, f"{model.url}/v1/chat/completions"), {})
    [call] = ast.literal_eval(capsys.readouterr().out)
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == ("cancel_order", {"order_id": 1002})


def test_the_recipes_for_langchain_and_pydantic_ai(capsys):
    def reply(body):
        is_an_order = "parcels" in str(body["messages"])
        return '{"city": "Lisbon", "parcels": "3"}' if is_an_order else "Call +1 415 555 0134 now."

    with FakeChat(reply, "vllm") as model:
        _, *flags = first_command("docs/recipes.md")
        with serving(*(flag.replace(SERVER, f"{model.url}/v1/chat/completions") for flag in flags)) as url:
            for recipe in blocks("docs/recipes.md", "python")[:2]:  # LiteLLM is no dependency of the tests.
                with ThreadPoolExecutor(1) as thread:  # `run_sync` leaves an event loop in its thread.
                    thread.submit(exec, recipe.replace(GUARD, url), {"__name__": "example"}).result()
    assert capsys.readouterr().out.splitlines() == ["Call [phone] now.", "Order(city='Lisbon', parcels=3)"]


@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.md", "docs/recipes.md"])
def test_its_commands_parse(page):
    lines = [line for line in shell_lines(page) if re.match(r"(blackbox-mcts|scripts/run) \w", line)]
    assert {build_parser().parse_args(arguments_of(line)).command for line in lines} & {"generate", "serve"}


@pytest.mark.parametrize("page", PAGES_WITH_A_LOCAL_MODEL)
def test_the_python_examples_run(page, smollm2, monkeypatch):
    monkeypatch.setattr(blackbox_adapters, "TransformersProvider", lambda name: smollm2)
    # So small a model may loop until its limit.
    monkeypatch.setattr("blackbox_mcts.job.TOKENS_OF_A_REPLY", 120 if "rules" in page else 40)
    names = {"__name__": "example"}
    exec("\n".join(blocks(page, "python")), names)
    assert "extending" in page or names["result"].satisfied  # That page asserts for itself.


def test_the_sql_example_runs(tmp_path, monkeypatch):
    """The README's has the same prompt, and meets a real model."""
    monkeypatch.chdir(tmp_path)
    names = {}
    with FakeChat("SELECT COUNT(*) FROM orders;") as model:
        exec(blocks("docs/sql.md", "python")[0].replace(SERVER, f"{model.url}/v1/chat/completions"), names)
    assert (names["result"].satisfied, "FROM orders" in names["result"].value) == (True, True)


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
        exec(blocks("docs/serving.md", "python")[0].replace(GUARD, url), names)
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
