import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_mcts import (
    MCTS,
    Budget,
    Candidate,
    InputError,
    JsonSchema,
    Keywords,
    ProviderError,
    Sample,
    Vote,
    generate,
    generate_batch,
    hard,
    when_finished,
)
from blackbox_mcts.batch.fingerprint import fingerprint
from blackbox_mcts.batch.worker import Worker
from fake_server import FakeServer, failure
from fakes import DATA, TOY, Says, Script, Table, chat, toy_logprobs, toy_score
from processes import lines_in, started, wait_until

WORDS = sorted(TOY["weights"])
PROMPTS = [f"{first} {second}" for first in WORDS for second in WORDS]
SHORT = {"max_tokens": 4, "seed": 1}


def records(out):
    return sorted(map(json.loads, out.read_bytes().splitlines()), key=lambda record: record["row"])


def texts(out):
    return [(record["row"], record["text"]) for record in records(out)]


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def command(tmp_path, out, toy_scorer_flag):
    def build(server, rows=12, out=out):
        (file := tmp_path / "prompts.txt").write_text("\n".join(PROMPTS[:rows]))
        model = ["--url", server.url, "--api=openai"]
        return ["batch", file, "--out", out, *model, toy_scorer_flag, "--min-score=0", "--max-tokens=4", "--seed=1"]

    return build


def test_a_record_is_the_result_with_the_users_columns(out):
    rows = [{"prompt": "red", "id": 7, "note": "a\u2028b"}]
    summary = generate_batch(rows, out, Table(), toy_score, **SHORT)
    [record] = map(json.loads, out.read_text().splitlines())
    alone = generate("red", Table(), toy_score, max_tokens=4, seed=record["seed"]).to_dict()
    assert record | {"usage": None} == {"row": 0, "input": rows[0]} | alone | {"usage": None}
    assert (summary.rows, summary.requests) == (1, alone["usage"]["requests"])


def test_the_texts_do_not_depend_on_concurrency(tmp_path):
    for jobs in (1, 16):
        generate_batch(["red"] * 12, tmp_path / str(jobs), Table(jitter=0.0005), method=Sample(), jobs=jobs, **SHORT)
    assert texts(tmp_path / "1") == texts(tmp_path / "16")
    assert len({text for _, text in texts(tmp_path / "1")}) > 6


@settings(max_examples=25)
@given(st.floats(0, 1))
def test_an_output_cut_at_any_byte_is_completed_without_a_seed_being_given(share):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.jsonl")
        generate_batch(PROMPTS[:6], out, Table(), method=Sample(), max_tokens=4)
        whole, written = texts(out), out.read_bytes()
        out.write_bytes(written[: int(share * len(written))])
        kept, redone = lines_in(out), []
        generate_batch(PROMPTS[:6], out, Table(), method=Sample(), max_tokens=4, on_row=redone.append)
        assert (texts(out), len(redone)) == (whole, 6 - kept)


@pytest.mark.slow
def test_a_killed_batch_resumes_for_little_more_than_an_unbroken_one(cli, command, out, tmp_path):
    with FakeServer(delay=0.005) as server:
        assert cli(*command(server, 144, tmp_path / "whole.jsonl")).status == 0
        unbroken = server.requests
        with started(*command(server, 144)) as process:
            wait_until(lambda: lines_in(out) >= 101)
            process.kill()
        assert lines_in(out) < 144
        summary = cli(*command(server, 144), "--json").json
    assert texts(out) == texts(tmp_path / "whole.jsonl")
    assert server.requests - unbroken <= summary["requests"] <= 1.3 * unbroken


def test_a_failed_row_is_recorded_and_tried_again(cli, command, out):
    def refuse_one(server, request, body):
        return failure(400, "not that one") if str(body["prompt"]).strip("['").startswith(PROMPTS[3]) else None

    with FakeServer(intercept=refuse_one) as server:
        first = cli(*command(server), "--json")
        assert (first.status, first.json["failed"], first.json["satisfied"]) == (1, 1, 11)
        assert "not that one" in records(out)[3]["error"]
        server.intercept, server.bodies = None, []
        assert cli(*command(server)).status == 0
    assert [row for row, _ in texts(out)] == list(range(12))
    assert server.requests == records(out)[3]["usage"]["requests"]


def test_a_model_that_always_fails_stops_the_batch_early(out):
    def broken(text):
        raise ProviderError("no credit")

    summary = generate_batch(PROMPTS, out, Table(broken), **SHORT)
    assert (summary.failed, summary.remaining) == (3, 141)
    assert "no credit" in summary.stopped


@pytest.mark.slow
def test_the_total_cap_holds_across_kills_and_resumes(cli, command, out):
    prices = ["--price-in=1000000", "--price-out=1000000"]
    with FakeServer(delay=0.005) as server:
        capped = [*command(server, 144), *prices, "--max-total-cost=4000"]
        with started(*capped) as process:
            wait_until(lambda: lines_in(out) >= 3)
            process.kill()
        for _ in range(2):
            outcome = cli(*capped)
            assert (outcome.status, "cap" in outcome.err) == (1, True)
        assert 2000 < server.prompt_tokens + server.generated_tokens <= 4000
        assert cli(*command(server, 144), *prices, "--max-total-cost=1e9").status == 0
    assert len(records(out)) == 144


def test_a_cap_on_requests_from_python(out):
    table = Table()
    summary = generate_batch(PROMPTS, out, table, method=Sample(), total_budget=Budget(max_requests=30), **SHORT)
    assert (len(table.queries) <= 30, summary.satisfied, summary.failed) == (True, 7, 0)


@pytest.mark.parametrize(
    ("rows", "flags", "reason"),
    [(5, [], "input"), (4, ["--seed=2"], "seed"), (4, ["--ban=red"], "ban"), (4, ["--effort=low"], "effort")],
)
def test_resuming_with_a_change_is_refused_and_overwrites_nothing(cli, command, tmp_path, rows, flags, reason):
    with FakeServer() as server:
        cli(*command(server, 4))
        again = [*command(server, rows), *flags]
        before, requests = files_in(tmp_path), server.requests
        outcome = cli(*again)
    assert (outcome.status, f"({reason})" in outcome.err) == (2, True)
    assert (files_in(tmp_path), server.requests) == (before, requests)


def test_another_programs_file_is_not_overwritten(out):
    out.write_text("mine\n")
    with pytest.raises(InputError, match="pass a new file"):
        generate_batch(["red"], out, Table())
    assert out.read_text() == "mine\n"


def test_rows_bring_their_own_keywords_and_patterns(cli, tmp_path, out):
    (file := tmp_path / "rows.csv").write_text("Prompt;Words;Form\nred;lamp, bird;\nred;;( red){2}\n")
    with FakeServer() as server:
        columns = ["--keywords-column=words", "--regex-column=form"]
        assert cli("batch", file, "--out", out, "--url", server.url, "--max-tokens=8", "--seed=0", *columns).status == 0
    first, second = records(out)
    assert {"lamp", "bird"} <= set(first["text"].split())
    assert (second["text"], second["input"]["Form"]) == (" red red", "( red){2}")


async def test_rows_bring_their_own_labels(cli, tmp_path, out, positive):
    (file := tmp_path / "rows.tsv").write_text("prompt\tmood\nThe film was\tpositive\nThe film was\tNegative\n")
    assert cli("batch", file, "--out", out, "--label-column=mood", "--max-tokens=6", "--seed=0").status == 0
    good, bad = await positive.score([Candidate(record["text"], prompt=record["prompt"]) for record in records(out)])
    assert bad < 0.5 < good


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_a_bad_row_is_named_before_anything_is_spent(cli, tmp_path, out, flags):
    (file := tmp_path / "rows.csv").write_text("prompt,form\nred,a\nred,(\n")
    with FakeServer() as server:
        outcome = cli("batch", file, "--out", out, "--url", server.url, "--regex-column=form", *flags)
    assert (outcome.status, "line 3" in outcome.err, server.requests) == (2, True, 0)
    assert list(tmp_path.iterdir()) == [file]


def test_a_dry_run_sends_and_writes_nothing(cli, command, out):
    with FakeServer() as server:
        largest = cli(*command(server), "--dry-run", "--json").json["largest"]
        assert (server.requests, out.exists()) == (0, False)
        cli(*command(server))
    assert server.requests <= largest["requests"]


def test_an_output_of_format_1_resumes(tmp_path):
    """The fixture holds the first two of these three rows."""
    shutil.copytree(DATA / "batch-v1", tmp_path, dirs_exist_ok=True)
    out, new = tmp_path / "out.jsonl", []
    before = out.read_bytes()
    options = {"row_scorer": lambda row: Keywords(["lamp"]), "max_tokens": 4, "on_row": new.append}
    summary = generate_batch(["red", "bird", "red"], out, Table(toy_logprobs), **options)
    assert ([record["row"] for record in new], summary.satisfied) == ([2], 3)
    assert out.read_bytes().startswith(before)
    assert summary.requests > sum(record["usage"]["requests"] for record in records(out)[:2])


@pytest.mark.parametrize(("folder", "length"), [("batch-v1-chat", 30), ("batch-v2", 40), ("batch-v3", 40)])
def test_a_stored_run_resumes_with_the_default_length_of_its_format(tmp_path, folder, length):
    """Each fixture holds the first of these rows."""
    shutil.copytree(DATA / folder, tmp_path, dirs_exist_ok=True)
    model = Script(*[" on"] * 40)
    summary = generate_batch([{"prompt": chat("One")}, {"prompt": chat("Two")}], tmp_path / "out.jsonl", model)
    assert (summary.satisfied, [len(record["tokens"]) for record in records(tmp_path / "out.jsonl")]) == (
        2,
        [length] * 2,
    )


def stored_settings(out):
    return json.loads((out.with_name(out.name + ".state") / "settings.json").read_text())


def test_an_upgrade_is_written_once_and_keeps_the_old_defaults(tmp_path, out):
    shutil.copytree(DATA / "batch-v1-chat", tmp_path, dirs_exist_ok=True)
    rows, model = [{"prompt": chat("One")}, {"prompt": chat("Two")}], Script(*[" on"] * 40)
    generate_batch(rows, out, model, total_budget=Budget(max_requests=1))
    upgraded = stored_settings(out)
    assert (upgraded["format"], len(records(out))) == (3, 1)
    generate_batch(rows, out, model)
    assert (stored_settings(out), len(records(out)[1]["tokens"])) == (upgraded, 30)


def test_an_old_output_with_other_scorers_is_refused_and_not_upgraded(tmp_path, out):
    shutil.copytree(DATA / "batch-v1", tmp_path, dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"\(scorers\)"):
        generate_batch(["red", "bird", "red"], out, Table(), Keywords(["snow"]), max_tokens=4)
    assert stored_settings(out)["format"] == 1


@pytest.mark.slow
def test_an_output_of_format_1_resumes_under_scorers_whose_identity_has_grown(tmp_path, out, positive):
    """The fixture holds the first of these rows."""
    shutil.copytree(DATA / "batch-v1-scorers", tmp_path, dirs_exist_ok=True)
    scorer = when_finished(toy_score) * ~positive * positive**2
    summary = generate_batch(["red", "bird"], out, Table(), scorer, method=Sample(), **SHORT)
    assert (summary.remaining, summary.failed, stored_settings(out)["format"]) == (0, 0, 3)


def test_format_2_did_not_store_a_temperature_of_1(tmp_path, out):
    shutil.copytree(DATA / "batch-v2", tmp_path, dirs_exist_ok=True)
    rows = [{"prompt": chat("One")}, {"prompt": chat("Two")}]
    assert generate_batch(rows, out, Script(" on"), method=MCTS(temperature=1.0)).satisfied == 2


def test_the_command_resumes_a_run_of_format_1(cli, tmp_path, out):
    (rows := tmp_path / "rows.txt").write_text("red\nred\n")
    with FakeServer() as server:
        command = ["batch", rows, "--out", out, "--url", server.url, "--chat", "--api=openai-chat", "--seed=0"]
        server.routes["/v1/chat/completions"] = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
        cli(*command, "--max-total-requests=1")
        old = {"format": 1, "settings": stored_settings(out)["settings"]}
        (tmp_path / "out.jsonl.state/settings.json").write_text(json.dumps(old))
        assert cli(*command).status == 0
    first, second = server.bodies
    assert first["max_tokens"] > second["max_tokens"] == 30


def has(word):
    return lambda text: word in text


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"scorer": hard(lambda text: "red" in text)}, {"scorer": hard(lambda text: "red" not in text)}),
        ({"scorer": hard(has("red"))}, {"scorer": hard(has("blue"))}),
        ({"scorer": when_finished(lambda text: 0.6)}, {"scorer": when_finished(lambda text: 0.7)}),
        ({"row_scorer": lambda row: hard(has("red"))}, {"row_scorer": lambda row: hard(has("blue"))}),
        ({"method": Vote(lambda text: text[:2], samples=2)}, {"method": Vote(lambda text: text[:3], samples=2)}),
        ({}, {"method": MCTS(temperature=1.0)}),
    ],
)
def test_a_resume_with_another_function_or_temperature_is_refused(tmp_path, out, first, second):
    for _ in range(2):
        generate_batch(["red"], out, Table(), **first, **SHORT)
    before = files_in(tmp_path)
    with pytest.raises(InputError, match=r"another version of|\(temperature\)"):
        generate_batch(["red"], out, Table(), **second, **SHORT)
    assert files_in(tmp_path) == before


def test_a_digest_that_is_set_to_null_lets_a_harmless_edit_through(tmp_path, out):
    generate_batch(["red"], out, Table(), method=Vote(lambda text: text, samples=2), **SHORT)
    stored = stored_settings(out)
    stored["digests"] = dict.fromkeys(stored["digests"])
    (tmp_path / "out.jsonl.state/settings.json").write_text(json.dumps(stored))
    assert generate_batch(["red"], out, Table(), method=Vote(lambda text: text[:], samples=2), **SHORT).rows == 1
    assert all(stored_settings(out)["digests"].values())


def test_a_resume_with_an_edited_scorer_file_is_refused(cli, command, tmp_path):
    with FakeServer() as server:
        for score, status in ((0.6, 0), (0.7, 2)):
            (tmp_path / "mine.py").write_text(f"def level(text):\n    return {score}\n")
            outcome = cli(*command(server, 2), f"--scorer={tmp_path}/mine.py:level")
            assert outcome.status == status
    assert "(scorer)" in outcome.err


def fingerprint_of(program):
    names = {"re": re, "partial": partial}
    exec(program, names)
    return fingerprint([names["check"]])


@pytest.mark.parametrize(
    "program",
    [
        "LIMIT = 1\ncheck = lambda text: len(text) < LIMIT",
        "WORDS = ['a1']\ncheck = lambda text: any(word in text for word in WORDS)",
        "def helper(text): return text.count('a') > 1\ncheck = lambda text: helper(text)",
        "check = re.compile('a1').search",
        "check = partial(lambda limit, text: len(text) < limit, 1)",
        "def check(text, *, limit=1): return len(text) < limit or check(text[9:])",
        "class Short:\n def __init__(self): self.limit = 1\n def __call__(self, text): return len(text) < self.limit\n"
        "check = Short()",
    ],
)
def test_a_fingerprint_follows_what_a_function_reads(program):
    assert fingerprint_of(program) == fingerprint_of(f"# A comment.\n\n{program}")
    assert fingerprint_of(program) != fingerprint_of(program.replace("1", "2"))


def test_a_fingerprint_leaves_out_the_state_that_a_function_keeps():
    seen, calls = [], 0

    def check(text):
        nonlocal calls
        calls += 1
        seen.append(text)

    before = fingerprint([check])
    check("red")
    assert fingerprint([check]) == before


def test_a_fingerprint_is_the_same_in_another_process():
    program = (
        "from blackbox_mcts.batch.fingerprint import fingerprint; WORDS = set('abcdef'); THING = object();"
        "print(fingerprint([lambda text: text in {'u', 'v', 'w', 'x'} or text in WORDS or THING]))"
    )
    assert len({subprocess.check_output([sys.executable, "-c", program]) for _ in range(2)}) == 1


def test_a_row_that_ran_out_of_budget_is_tried_again_under_a_higher_cap(out):
    def run(cap):
        written, model = [], Table(lambda text: {"<|endoftext|>": 0.0} if text.count("on") > 5 else {" on": 0.0})
        options = {"budget": Budget(max_requests=cap), "seed": 0, "on_row": written.append}
        summary = generate_batch(["on on on on on", "go"], out, model, **options)
        return [record["row"] for record in written], summary.satisfied

    assert (run(3), run(3), run(4), run(None)) == (([0, 1], 1), ([], 1), ([1], 1), ([1], 2))
    assert [row for row, _ in texts(out)] == [0, 1]
    with pytest.raises(InputError, match=r"\(max_requests\)"):
        run(50)


def test_a_dry_run_plans_a_sample_of_a_long_file_and_misses_no_long_prompt(cli, tmp_path, out, monkeypatch):
    planned, run_for = [], Worker.run_for
    monkeypatch.setattr(Worker, "run_for", lambda *arguments: planned.append(1) or run_for(*arguments))

    def expected(short_rows):
        lines = ["red"] * short_rows
        lines.insert(7, "red " * 5000)
        (file := tmp_path / "rows.txt").write_text("\n".join(lines))
        return cli("batch", file, "--out", out, "--url", server.url, "--dry-run", "--json").json["expected"]

    with FakeServer() as server:
        few, more, many = expected(10), expected(11), expected(20_010)
    assert len(planned) < 600
    for name in ("requests", "prompt_tokens", "generated_tokens"):
        assert many[name] == few[name] + 20_000 * (more[name] - few[name])


def test_a_batch_ends_with_its_least_confident_rows(cli, tmp_path, out):
    def model(text):
        prompt, *reply = text.split()
        share = float(prompt)
        return {"<|endoftext|>": 0.0} if reply else {" yes": math.log(share), " no": math.log(1 - share)}

    (file := tmp_path / "rows.txt").write_text("0.9\n0.999\n0.4\n0.7\n")
    with FakeServer(model) as server:
        command = ["batch", file, "--out", out, "--url", server.url, "--choices=yes,no", "--seed=0"]
        first, resumed = cli(*command), cli(*command, "--json")
    assert "Least confident: row 2 (0.60); row 3 (0.70); row 0 (0.90)." in first.err
    assert [doubt["row"] for doubt in resumed.json["least_confident"]] == [2, 3, 0]


def test_a_json_value_is_as_confident_as_its_least_sure_field(out):
    model = Says({'{"a": 1, "b": 2}': 0.7, '{"a": 1, "b": 3}': 0.3})
    summary = generate_batch([{"prompt": chat()}], out, model, JsonSchema({"type": "object"}), seed=0)
    [doubt] = summary.least_confident
    assert (doubt.row, doubt.pointer, doubt.confidence) == (0, "/b", pytest.approx(0.7))
