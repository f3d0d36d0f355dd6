"""Templates, and what `batch` and `evaluate` take from a row."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import InputError, generate_batch
from blackbox_mcts.batch.prompting import Prompting
from blackbox_mcts.evaluation.grading import is_right
from fake_server import FakeServer
from fakes import Says

END = "<|endoftext|>"


def lines_of(file):
    return sorted(map(json.loads, file.read_text().splitlines()), key=lambda record: record["row"])


@given(st.text("{}ab\\1", min_size=1), st.text("{}ab\\1", min_size=1))
def test_braces_in_a_cell_stay_text(a, b):
    prompting = Prompting("prompt", '{a} {{b}} {"b": {B}} {}')
    assert prompting.prompt({"a": a, "b": b}) == f'{a} {{b}} {{"b": {b}}} {{}}'


def test_a_template_from_python(tmp_path):
    rows, out = [{"city": " Oslo ", "tags": ["cold"], "note": ""}], tmp_path / "out.jsonl"
    generate_batch(rows, out, Says("Yes."), template="{city}: {tags}{note}")
    assert lines_of(out)[0]["prompt"] == 'Oslo: ["cold"]'
    with pytest.raises(InputError, match="template"):
        generate_batch(rows, out, Says("Yes."), template="{city}")
    with pytest.raises(InputError, match="nothing for the template"):
        generate_batch(rows, tmp_path / "other.jsonl", Says("Yes."), template="{note}?")


@pytest.mark.parametrize("command", ["batch", "evaluate"])
@pytest.mark.parametrize(
    ("name", "content"), [("a.csv", "Shops\n\ncity;size\nOslo;3\n"), ("a.jsonl", '{"city": "Oslo", "size": 3}\n')]
)
@pytest.mark.parametrize("template", ["{town}", "{city} {town}"])
def test_a_missing_column_lists_those_that_exist(cli, tmp_path, command, name, content, template):
    (tmp_path / name).write_text(content)
    outcome = cli(command, tmp_path / name, "--out", tmp_path / "out", "--template", template, "--ban=x")
    assert (outcome.status, "'town'" in outcome.err, "'city', 'size'" in outcome.err) == (2, True, True)


def test_a_schema_a_source_and_a_ban_from_columns(cli, tmp_path):
    def model(text):
        return {END: 0.0} if text.endswith('"') else {' "red"': math.log(0.9), ' "blue"': math.log(0.1)}

    quoted = {"type": "string", "x-quoted": True}
    rows = [{"text": "a blue car", "shape": quoted}, {"text": "red", "shape": json.dumps(quoted)}]
    rows.append({"text": "any", "shape": {"type": "string"}, "never": "red"})
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--template=Red or not:{text}", "--json-schema-column=shape", "--source-column=text", "--ban-column=never"]
    with FakeServer(model) as server:
        assert cli("batch", tmp_path / "in.jsonl", "--out", tmp_path / "out", "--url", server.url, *flags).status == 0
    assert [record["value"] for record in lines_of(tmp_path / "out")] == ["blue", "red", "[redacted]"]


@pytest.mark.slow
def test_accuracy_against_the_bill(cli, tmp_path):
    def model(text):
        return {" 7": math.log(0.8), " 5": math.log(0.2)} if text.endswith("?") else {END: 0.0}

    (tmp_path / "in.csv").write_text("sum,right,never\n" + "".join(f"{n} + {5 - n},5.0,7\n" for n in range(20)))
    with FakeServer(model) as server:
        flags = [
            "evaluate",
            tmp_path / "in.csv",
            "--out",
            tmp_path / "out",
            "--url",
            server.url,
            "--perplexity-model=none",
        ]
        flags += ["--template={sum}?", "--answer-column=right", "--ban-column=never", "--on-fail=rewind"]
        assert "accuracy" in cli(*flags).out
        (tmp_path / "in.csv").write_text((tmp_path / "in.csv").read_text().replace(",7", ",8"))
        assert cli(*flags).status == 2
    summary = {
        each["method"].split()[0]: each["measures"] for each in json.loads((tmp_path / "out/summary.json").read_text())
    }
    accuracy = {name: each["accuracy"]["mean"] for name, each in summary.items()}
    assert (
        accuracy["once"] < 0.5 < min(accuracy["retry"], accuracy["best-of"]) < accuracy["mcts"] == accuracy["vote"] == 1
    )
    assert summary["once"]["requests"]["mean"] == 1 < summary["retry"]["requests"]["mean"]
    assert (tmp_path / "out/plot.png").exists()


@pytest.mark.parametrize(
    ("text", "value", "truth", "answer", "right"),
    [
        ("3 and 2 make 5.", None, "5.0", None, True),
        ("5 less 2 is 3.", None, 5, None, False),
        (r"\boxed{5} of 9", None, 5, "boxed", True),
        ("It is Paris.", None, "paris", None, True),
        ("A Parisian.", None, "Paris", None, False),
        ("Billing", "billing", "BILLING", None, True),
        ('{"a": 1}', None, '{"a":1}', None, True),
        ('{"a": 1}', {"a": 1}, {"a": 2}, None, False),
        ("true", True, "TRUE", None, True),
    ],
)
def test_grading(text, value, truth, answer, right):
    assert is_right(text, value, truth, answer) is right
