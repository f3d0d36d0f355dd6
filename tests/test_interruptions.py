"""`batch` and `evaluate` lose nothing to a kill, a full disk, a second run or a refused prompt."""

import json
import random
import resource
import time

import pytest

from fake_server import FakeServer, failure
from fakes import chat
from processes import lines_in, started, wait_until

ROWS = 120
KILLS = 8


class Job:
    def __init__(self, name, folder, server):
        self.server, self.prompts = server, folder / "prompts.jsonl"
        self.prompts.write_text("".join(json.dumps({"prompt": f"row{row}: red"}) + "\n" for row in range(ROWS)))
        self.texts = folder / ("out" if name == "batch" else "out/texts.jsonl")
        self.command = [name, self.prompts, "--out", folder / "out", "--url", server.url, "--api=openai", "--ban=zebra"]
        self.command += ["--method=sample", "--max-tokens=4", "--jobs=2", "--seed=0"]
        self.command += ["--perplexity-model=none"] * (name == "evaluate")

    def rows(self):
        return sorted(json.loads(line)["row"] for line in self.texts.read_text().splitlines())


@pytest.fixture(params=["batch", "evaluate"])
def job(request, tmp_path):
    with FakeServer() as server:
        yield Job(request.param, tmp_path, server)


@pytest.mark.slow
def test_kills_at_random_moments(job, cli):
    rng, job.server.delay = random.Random(0), 0.01
    for _ in range(KILLS):
        sent = job.server.requests
        with started(*job.command) as process:
            if rng.random() < 0.8:  # The others die while they start.
                wait_until(lambda sent=sent: job.server.requests > sent)
                time.sleep(rng.uniform(0, 0.03))
            else:
                time.sleep(rng.uniform(0.1, 0.6))
            process.kill()
    assert lines_in(job.texts) > 0
    assert cli(*job.command).status == 0
    assert job.rows() == list(range(ROWS))
    assert job.server.requests <= ROWS + KILLS * 2


def with_room_for(size):
    """No file can grow past it, as on a full disk."""
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.slow
def test_a_full_disk_stops_the_spending_and_loses_no_row(job, cli):
    for size in (100, 9_000, 20_000):
        with started(*job.command, **with_room_for(size)) as process:
            said = process.stderr.read()
            assert (process.wait(), "free space" in said, "Traceback" in said) == (1, True, False), said
    assert 0 < lines_in(job.texts) <= job.server.requests < ROWS / 2
    assert cli(*job.command).status == 0
    assert job.rows() == list(range(ROWS))
    assert job.server.requests <= ROWS + 3 * 3


def test_a_second_run_is_refused_before_it_pays(job, cli):
    job.server.delay = 30
    with started(*job.command):
        wait_until(lambda: job.server.requests)
        outcome = cli(*job.command)
    assert (outcome.status, "another run" in outcome.err, job.server.requests) == (2, True, 1)


@pytest.mark.slow
def test_a_refused_prompt_is_named_and_the_others_go_on(job, cli):
    job.server.intercept = lambda _, __, body: failure(400, "not that one") if "row7:" in body["prompt"] else None
    outcome = cli(*job.command)
    assert (outcome.status, "Row 7" in outcome.err, "not that one" in outcome.err) == (1, True, True)
    job.server.intercept, job.server.bodies = None, []
    assert (cli(*job.command).status, job.rows(), job.server.requests) == (0, list(range(ROWS)), 1)


def test_a_prompt_may_be_chat_messages(job, cli):
    job.prompts.write_text(json.dumps({"prompt": chat("Hello")}))
    job.server.routes["/v1/chat/completions"] = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    assert (cli(*job.command).status, job.server.bodies[-1]["messages"]) == (0, chat("Hello"))
