import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blackbox_mcts import Budget, Candidate, InputError, Keywords, ProviderError, Sample, generate, generate_batch
from fake_server import FakeServer, failure
from fakes import DATA, TOY, Script, Table, chat, toy_logprobs, toy_score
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
        assert cli("batch", file, "--out", out, "--url", server.url, "--max-tokens=8", *columns).status == 0
    first, second = records(out)
    assert {"lamp", "bird"} <= set(first["text"].split())
    assert (second["text"], second["input"]["Form"]) == (" red red", "( red){2}")


async def test_rows_bring_their_own_labels(cli, tmp_path, out, positive):
    (file := tmp_path / "rows.tsv").write_text("prompt\tmood\nThe film was\tpositive\nThe film was\tNegative\n")
    assert cli("batch", file, "--out", out, "--label-column=mood", "--max-tokens=6", "--seed=0").status == 0
    good, bad = await positive.score([Candidate(record["text"], prompt=record["prompt"]) for record in records(out)])
    assert bad < 0.5 < good


def test_a_bad_row_is_named_before_anything_is_spent(cli, tmp_path, out):
    (file := tmp_path / "rows.csv").write_text("prompt,form\nred,a\nred,(\n")
    with FakeServer() as server:
        outcome = cli("batch", file, "--out", out, "--url", server.url, "--regex-column=form")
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


@pytest.mark.parametrize(("folder", "length"), [("batch-v1-chat", 30), ("batch-v2", 40)])
def test_a_stored_run_resumes_with_the_default_length_of_its_format(tmp_path, folder, length):
    """Each fixture holds the first of these rows."""
    shutil.copytree(DATA / folder, tmp_path, dirs_exist_ok=True)
    model = Script(*[" on"] * 40)
    summary = generate_batch([{"prompt": chat("One")}, {"prompt": chat("Two")}], tmp_path / "out.jsonl", model)
    assert (summary.satisfied, [len(record["tokens"]) for record in records(tmp_path / "out.jsonl")]) == (
        2,
        [length] * 2,
    )


def test_the_command_resumes_a_run_of_format_1(cli, tmp_path, out):
    (rows := tmp_path / "rows.txt").write_text("red\nred\n")
    with FakeServer() as server:
        command = ["batch", rows, "--out", out, "--url", server.url, "--chat", "--api=openai-chat"]
        server.routes["/v1/chat/completions"] = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
        cli(*command, "--max-total-requests=1")
        settings = out.with_name(out.name + ".state") / "settings.json"
        settings.write_text(settings.read_text().replace('"format": 2', '"format": 1'))
        assert cli(*command).status == 0
    assert [body["max_tokens"] for body in server.bodies] == [512, 30]
