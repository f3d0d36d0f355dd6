"""Heavy input, heavy callers and faults of the machine."""

import asyncio
import json
import resource
import socket
import sqlite3
import threading
import time
from contextlib import ExitStack, closing

import aiohttp
import pytest
import regex
from yarl import URL

from blackbox_mcts import (
    Budget,
    InputError,
    JsonSchema,
    Regex,
    Sample,
    agenerate,
    generate,
    generate_batch,
    when_finished,
)
from blackbox_mcts.cli import serve_command
from blackbox_mcts.runtime.tasks import cancel
from blackbox_mcts.serving.routes import Service
from fake_server import FakeServer, failure
from fakes import Says, Table, toy_score
from processes import serving, started

BOMB = {
    "$ref": "#/$defs/0",
    "$defs": {str(at): {"allOf": [{"$ref": f"#/$defs/{at + 1}"}] * 2} for at in range(26)}
    | {"26": {"type": "integer"}},
}


@pytest.fixture(scope="module")
def served():
    with FakeServer() as model, serving("--url", f"{model.url}/private-path/v1", "--api=openai") as url:
        yield model, url


async def complete(url, **fields):
    body = {"prompt": "red", "seed": 0} | fields
    async with aiohttp.ClientSession() as session, session.post(f"{url}/completions", json=body) as reply:
        return reply.status, await reply.json()


async def test_a_schema_that_doubles_at_each_level_is_refused(served):
    with pytest.raises(InputError, match="takes too long"):
        JsonSchema(BOMB)
    status, body = await complete(served[1], response_format={"type": "json_schema", "json_schema": {"schema": BOMB}})
    assert (status, "takes too long" in body["error"]["message"]) == (400, True)


async def test_a_long_text_under_a_plain_pattern_is_served(served):
    status, body = await complete(served[1], regex=r"[a-z ]+\.", max_tokens=200)
    assert (status, len(body["choices"][0]["text"].split())) == (200, 200)


async def test_a_prompt_past_the_context_tells_the_caller_the_cause_alone(served, monkeypatch):
    monkeypatch.setattr(served[0], "intercept", lambda *_: failure(400, "This model's maximum context length is 8"))
    status, body = await complete(served[1])
    assert (status, "too long" in str(body), "private-path" in str(body), "127.0" in str(body)) == (
        400,
        True,
        False,
        False,
    )


async def test_a_counted_pattern_never_keeps_the_loop_from_a_deadline():
    model = Table(lambda text: {"word ": 0.0}, jitter=0.02)
    result = await agenerate("P", model, Regex(r"(\w+ ){150}END"), max_tokens=500, budget=Budget(max_seconds=0.2))
    assert result.finish_reason == "budget"
    whole = await agenerate("P", Table(model.logprobs), Regex(r"(\w+ ){150}END"), max_tokens=500)
    assert whole.text == "word " * 150 + "END"


@pytest.mark.parametrize("sent", [b"", b"POST /v1/completions HTTP/1.1\r\nHost: loc"])
async def test_a_caller_who_falls_silent_is_dropped(sent, monkeypatch):
    monkeypatch.setattr(serve_command, "_SECONDS_FOR_A_HEADER", 0.1)
    [bound], is_ready = serve_command._bound("127.0.0.1", 0), asyncio.Event()
    service = Service(None, None, None, "any", jobs=1, queue=0)
    server = asyncio.create_task(serve_command._serve(service, service.application(""), [bound], is_ready.set))
    await is_ready.wait()
    incoming, outgoing = await asyncio.open_connection(*bound.getsockname())
    try:
        outgoing.write(sent)
        assert await asyncio.wait_for(incoming.read(), 10) == b""
    finally:
        outgoing.close()
        await cancel([server])


@pytest.mark.slow
async def test_running_out_of_descriptors_is_one_line_and_passes(served):
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))}
    with started("serve", "--port=0", "--url", served[0].url, "--api=openai", **few) as process:
        url = URL(process.stderr.readline().split()[-1])
        with ExitStack() as callers:
            for _ in range(60):
                callers.enter_context(socket.create_connection((url.host, url.port)))
            assert "too many files" in process.stderr.readline()
            await asyncio.sleep(1.2)  # asyncio tries again every second.
        assert (await complete(str(url), max_tokens=2))[0] == 200
        process.terminate()
        assert "too many files" not in process.stderr.read()


def test_a_batch_goes_on_when_the_cache_cannot_be_written(tmp_path, caplog):
    cache = tmp_path / "cache.db"
    generate("P", Says("Yes."), cache=cache)
    with closing(sqlite3.connect(cache)) as database:
        database.execute("CREATE TRIGGER full BEFORE INSERT ON replies BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
    summary = generate_batch([f"row {row}" for row in range(20)], tmp_path / "out", Says("Yes."), cache=cache)
    assert (summary.satisfied, summary.requests, "disk is full" in caplog.text) == (20, 20, True)


async def test_a_locked_cache_blocks_neither_the_loop_nor_a_deadline(tmp_path):
    await agenerate("P", Says("Yes."), cache=(cache := tmp_path / "cache.db"))
    with closing(sqlite3.connect(cache, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        result = await agenerate("Q", Says("Yes."), cache=cache, budget=Budget(max_seconds=0.1))
    assert result.finish_reason == "budget"


def test_a_plain_function_is_called_one_at_a_time_and_fails_one_row_alone(tmp_path):
    alone = threading.Lock()

    def picky(text):
        assert alone.acquire(blocking=False), "it was called twice at once"
        time.sleep(0.001)
        alone.release()
        return 1 / (text != " 5")

    rows, records, echo = map(str, range(24)), [], Table(lambda text: {f" {text}": 0.0})
    summary = generate_batch(rows, tmp_path / "out", echo, picky, method=Sample(), max_tokens=1, on_row=records.append)
    assert [(each["row"], "ZeroDivisionError" in each["error"]) for each in records if "error" in each] == [(5, True)]
    assert summary.satisfied == 23


def test_a_batch_is_not_resumed_with_a_scorer_that_is_asked_at_other_times(tmp_path):
    generate_batch(["red"], tmp_path / "out", Table(), toy_score, max_tokens=2)
    with pytest.raises(InputError, match="toy_score"):
        generate_batch(["red"], tmp_path / "out", Table(), when_finished(toy_score), max_tokens=2)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "change"), [("ZeroShot", {"template": "It is {}."}), ("Topic", {"threshold": 0.5})])
def test_a_batch_is_not_resumed_with_other_settings_of_a_classifier(tmp_path, kind, change):
    import blackbox_adapters
    import tiny_models

    model = tiny_models.classifier(["entailment", "contradiction"])
    parts = {"model": model.base_model if kind == "Topic" else model}

    def run(**settings):
        build = getattr(blackbox_adapters, f"{kind}Scorer")
        scorer = build("sea", **parts, tokenizer=tiny_models.sentencepiece_tokenizer(), **settings)
        return generate_batch(["red"], tmp_path / "out", Table(), scorer, method=Sample(), max_tokens=2)

    assert run().rows == run().rows == 1
    with pytest.raises(InputError, match=r"scorer 1, .*sea"):
        run(**change)


def test_checking_rows_with_their_own_words_compiles_no_pattern(cli, tmp_path, monkeypatch):
    """That is what made a large file slow to start."""
    (file := tmp_path / "rows.csv").write_text("prompt,words\n" + "".join(f"red,word{row}\n" for row in range(200)))
    compiled, compile = [], regex.compile
    monkeypatch.setattr(regex, "compile", lambda *given, **named: compiled.append(given) or compile(*given, **named))
    with FakeServer() as server:
        flags = ["--out", tmp_path / "out", "--url", server.url, "--keywords-column=words", "--dry-run", "--json"]
        assert cli("batch", file, *flags).json["expected"]["requests"] >= 200
    assert not [each for each in compiled if "word1" in str(each)]


@pytest.mark.parametrize("method", ["mcts", "ppl-mcts", "rerank"])
def test_a_dry_run_of_the_longest_text(cli, toy_scorer_flag, method):
    with FakeServer() as server:
        flags = ["--url", server.url, toy_scorer_flag, f"--method={method}", "--max-tokens=100000"]
        assert cli("generate", "red", *flags, "--dry-run", "--json").json["largest"]["generated_tokens"] >= 100_000


def test_a_broken_schema_is_named_by_its_place():
    with pytest.raises(InputError, match=r"properties.name.maxLength"):
        JsonSchema(json.loads('{"properties": {"name": {"type": "string", "maxLength": "20"}}}'))
