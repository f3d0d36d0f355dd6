"""The command line, as a user runs it."""

import io
import os
import pty
import signal
import subprocess
import sys
import termios
import time

import pytest

from fake_server import FakeServer, failure

COMMAND = [sys.executable, "-m", "blackbox_mcts"]


@pytest.fixture
def server():
    with FakeServer() as running:
        yield running


def imported(*arguments):
    run = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True)
    assert run.returncode == 0
    return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


@pytest.mark.slow
def test_the_main_job_on_gpt2(cli):
    outcome = cli("generate", "The hotel room was", "--label", "positive", "--max-tokens", 20, "--seed", 0, "--json")
    assert (outcome.status, outcome.json["method"], outcome.json["satisfied"]) == (0, "mcts", True)
    assert "".join(outcome.json["tokens"]) == outcome.json["text"]
    keys = "prompt text tokens score scores satisfied logprob seed method finish_reason alternatives usage"
    keys += " reason forced reasoning value confidence probabilities bounded logprobs tool_calls"
    keys += " overruled reasoning_details"
    assert set(outcome.json) == set(keys.split())


def test_help_and_a_remote_run_import_nothing_heavy(server, toy_scorer_flag):
    assert not {"aiohttp", "numpy", "torch"} & imported("generate", "--help")
    assert {"aiohttp", "torch"} & imported("generate", "red", "--url", server.url, toy_scorer_flag) == {"aiohttp"}


def test_the_text_alone_goes_to_stdout_and_the_status_says_if_it_is_satisfied(cli, server, toy_scorer_flag):
    flags = ["red", "--url", server.url, toy_scorer_flag, "--seed", 0]
    plain = cli("generate", *flags)
    assert (plain.status, plain.out, plain.err) == (0, cli("generate", *flags, "--json").json["text"] + "\n", "")
    unmet = cli("generate", *flags, "--min-score", 1, "--max-tokens", 4)
    assert (unmet.status, len(unmet.out.split())) == (3, 4)
    assert "lamps" in unmet.err


def test_the_prompt_can_come_from_stdin(cli, server, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\ufeffé red\r\n".encode())))
    assert cli("generate", "-", "--url", server.url, "--json").json["prompt"] == "é red"


def test_a_methods_own_flags_choose_it(cli, server):
    assert cli("generate", "red", "--url", server.url, "--pool", 2, "--json").json["method"] == "rerank"
    assert "no effect" in cli("generate", "red", "--url", server.url, "--method", "sample", "--wave", 2).err


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--max-tokens", 0], 2, "max_tokens is 0"),
        (["--max-tokens", "many"], 2, "--max-tokens"),
        (["--c-puct", "nan"], 2, "c_puct"),
        (["--wave", 2, "--pool", 2], 2, "--method"),
        (["--max-cost", 1], 2, "price"),
        (["--api", "vllm"], 2, "--url"),
        (["--url", "127.0.0.1:8080"], 2, "http://"),
        (["--scorer", "missing.py:f"], 2, "does not exist"),
        (["--scorer", "mine.py"], 2, "FILE.py:NAME"),
        pytest.param(["--label", "cheerful"], 2, "NEGATIVE, POSITIVE", marks=pytest.mark.slow),
        pytest.param(["--device", "cuda:99"], 2, "not available", marks=pytest.mark.slow),
        pytest.param(["--model", "./no/such/model"], 1, "cannot load", marks=pytest.mark.slow),
    ],
)
def test_bad_input_gives_one_line(cli, flags, status, words):
    outcome = cli("generate", "red", *flags)
    lines = [line for line in outcome.err.splitlines() if line and "Loading weights" not in line]
    assert (outcome.status, outcome.out, len(lines)) == (status, "", 1)
    assert words in lines[0]


@pytest.mark.parametrize(
    ("source", "status"),
    [("f = lambda t: float('nan')", 1), ("f = lambda t: 1 / 0", 1), ("def f(", 2), ("f = 3", 2), ("g = len", 2)],
)
def test_a_bad_scorer_gives_one_line(cli, server, tmp_path, source, status):
    (tmp_path / "bad.py").write_text(source)
    outcome = cli("generate", "red", "--url", server.url, "--scorer", f"{tmp_path}/bad.py:f")
    errors = [line for line in outcome.err.splitlines() if "Stopped early" not in line]
    assert (outcome.status, len(errors)) == (status, 1)


@pytest.mark.parametrize("prompt", ["", " "])
def test_an_empty_prompt_is_never_sent(cli, server, prompt):
    outcome = cli("generate", prompt, "--url", server.url)
    assert (outcome.status, server.requests) == (2, 0)
    assert "pass a prompt" in outcome.err


def test_the_best_text_is_printed_when_the_endpoint_dies(cli):
    with FakeServer(intercept=lambda server, *_: failure(503) if server.requests > 12 else None) as server:
        outcome = cli("generate", "red", "--url", server.url, "--max-tokens", 200, "--ban", "lamp,red")
    assert outcome.status == 1
    assert outcome.out.strip()
    assert f"{server.requests} requests" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mcts", "ppl-mcts"])
def test_ctrl_c_prints_the_best_text_so_far(method):
    with FakeServer(delay=0.02) as server:
        process = subprocess.Popen(
            [
                *COMMAND,
                "generate",
                "red",
                "--url",
                server.url,
                "--max-tokens",
                "5000",
                "--method",
                method,
                "--ban=lamp",
            ],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        )
        while server.requests < 20 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err.count("\n")) == (130, 1)
    assert out.strip()


def test_a_terminal_gets_a_progress_bar_and_no_control_codes_from_the_model():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with FakeServer(lambda text: {" \x1b]0;title\x07": 0.0}) as server:
        command = [*COMMAND, "generate", "red", "--url", server.url, "--max-tokens", "3"]
        subprocess.run(command, stdout=theirs, stderr=theirs, check=True, timeout=60)
    shown = os.read(ours, 2**16).decode()
    assert "0/3" in shown
    assert "\\x1b]0;title" in shown
    assert "\x1b]" not in shown
