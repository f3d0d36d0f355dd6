"""Ray runs on loopback, with no dashboard and no usage statistics."""

import json
import os
import signal

import pytest

from fake_server import FakeServer
from processes import lines_in, started, wait_until

pytest.importorskip("ray")
pytestmark = pytest.mark.slow

SCORER = """
import os, pathlib

def lamps(text):
    pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
    return 1 - 0.4 ** text.count("lamp")
"""


def rows_in(out):
    records = map(json.loads, out.read_bytes().splitlines())
    return sorted((record["row"], record["input"], record["text"], record["score"]) for record in records)


@pytest.fixture(autouse=True)
def no_call_to_another_host(monkeypatch):
    with FakeServer() as proxy:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
        yield
    assert proxy.seen == []


@pytest.fixture
def command(tmp_path):
    (tmp_path / "mine.py").write_text(SCORER)
    (tmp_path / "prompts.txt").write_text("red\nbird\nlamp\n" * 16)
    flags = [f"--scorer={tmp_path}/mine.py:lamps", "--min-score=0", "--max-tokens=4", "--seed=1", "--jobs=2"]
    return lambda server, out: ["batch", tmp_path / "prompts.txt", "--url", server.url, "--out", out, *flags]


def test_two_workers_give_the_rows_of_one_process_though_one_is_killed(cli, command, tmp_path):
    alone, shared = tmp_path / "alone.jsonl", tmp_path / "shared.jsonl"
    with FakeServer(delay=0.02) as server:
        with started(*command(server, shared), "--ray", "--workers=2") as process:
            wait_until(lambda: lines_in(shared) >= 8)
            workers = [int(file.stem) for file in tmp_path.glob("*.pid")]
            os.kill(workers[0], signal.SIGKILL)
            assert (len(workers), process.wait()) == (2, 0), process.stderr.read()
        assert len(list(tmp_path.glob("*.pid"))) == 3
        cli(*command(server, alone))
    assert rows_in(shared) == rows_in(alone)
    assert len(rows_in(shared)) == 48


def test_the_workers_share_one_cap_and_one_process_can_resume(cli, command, tmp_path):
    out = tmp_path / "out.jsonl"
    with FakeServer() as server:
        with started(*command(server, out), "--ray", "--max-total-requests=60") as process:
            assert (process.wait(), "cap" in process.stderr.read()) == (1, True)
        assert 30 < server.requests <= 60
        assert cli(*command(server, out), "--json").json["requests"] == server.requests
    assert len(rows_in(out)) == 48
