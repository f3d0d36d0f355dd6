"""What an operator needs of `serve`: caps, a log, metrics, traces, a clean stop, and workers."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families

from blackbox_mcts import Ban, generate
from blackbox_mcts.serving.allowance import MOST_REQUESTS
from fake_chat import FakeChat
from fake_server import failure
from fakes import Says, chat
from guarded import Answer, Dictated, ask, fetch, opened
from processes import server, serving, wait_until

LONG = " ".join(f"word{number}" for number in range(150))
KEY = {"Authorization": "Bearer k"}


@pytest.fixture
def model():
    with Dictated() as running:
        yield running


def metric(url, name, **labels):
    families = text_string_to_metric_families(fetch(url.replace("/v1", "/metrics"), headers=KEY).raw)
    samples = (sample for family in families for sample in family.samples if sample.name == f"blackbox_mcts_{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_a_cap_holds_for_the_whole_call(model):
    with serving(*model.flags, "--max-requests=2") as url:
        sent = model.requests
        [reply] = fetch(f"{url}/completions", {"prompt": [model.will_say("Yes.")] * 20}).events
    assert model.requests - sent == 2
    assert [choice["finish_reason"] for choice in reply["choices"]] == ["stop"] * 2 + ["length"] * 18


@pytest.mark.slow
def test_without_flags_a_call_is_finite(model):
    with serving(*model.flags) as url:
        sent, prompts = model.requests, [model.will_say("It is 7.")] * 20
        fields = {"method": "vote", "n": 8, "ban": ["It"], "on_fail": "rewind"}
        assert fetch(f"{url}/completions", {"prompt": prompts} | fields).status == 200
    assert MOST_REQUESTS / 2 < model.requests - sent <= MOST_REQUESTS


def test_a_callers_rules_are_checked_off_the_loop_that_serves_the_others(model, tmp_path):
    """The server's own check stands in for a slow pattern. It blocks until the other caller has been served."""
    (tmp_path / "mine.py").write_text(
        "import pathlib, time\nfrom blackbox_mcts import checker\n"
        f"folder = pathlib.Path({str(tmp_path)!r})\n"
        "@checker\ndef check(text):\n"
        "    while 'Slow' in text and not (folder / 'go').exists():\n"
        "        (folder / 'stuck').touch(), time.sleep(0.01)\n"
    )
    rules = [{"rule": "forbid", "pattern": f"zeppelin{number}"} for number in range(100)]
    with serving(*model.flags, f"--scorer={tmp_path / 'mine.py'}:check") as url, ThreadPoolExecutor() as pool:
        slow = pool.submit(ask, url, model.will_say("Slow one."), rules=rules)
        try:
            wait_until((tmp_path / "stuck").exists)
            assert ask(url, model.will_say("Quick one.")).text == "Quick one."
        finally:
            (tmp_path / "go").touch()
        assert slow.result().text == "Slow one."


def test_callers_with_rules_of_their_own_share_the_limits_on_the_model(model):
    model.pace = 0.01
    with serving(*model.flags, "--concurrency=2") as url, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: ask(url, model.will_say("A reply of some length."), ban=f"w{number}"), range(16)))
    assert model.most_in_flight in (2, 3)  # The mock counts a reply until it has closed it.


def test_a_huge_number_is_the_callers_fault(model):
    with serving(*model.flags) as url:
        for name in ("temperature", "top_p", "min_confidence", "max_tokens", "top_k", "presence_penalty"):
            assert ask(url, "Hi", **{name: 10**400}).status in ((200, 400) if name == "top_k" else (400,))


@pytest.mark.parametrize("logs_text", [False, True])
def test_each_call_has_a_log_line_and_metrics(model, logs_text):
    flags = "--private", "--price-in=1", "--price-out=2", *(["--log-text"] if logs_text else [])
    with server(*model.flags, *flags, stdout=subprocess.PIPE, BLACKBOX_MCTS_SERVER_KEY="k") as (process, url):
        answer = ask(
            url, model.will_say("Quince is at ann@example.org."), KEY | {"x-request-id": "mine-1"}, stream=True
        )
        refused = ask(url, "Hi", {"x-request-id": "no good"})
        served, unknown = (json.loads(process.stdout.readline()) for _ in range(2))
        assert fetch(url.replace("/v1", "/metrics")).status == 401
        assert metric(url, "repairs_total", rule="private", repair="redact") == 1
        assert metric(url, "calls_total", outcome="satisfied") == metric(url, "upstream_requests_total") == 1
    assert (answer.headers["x-request-id"], refused.headers["x-request-id"]) == ("mine-1", unknown["id"])
    assert (unknown["status"], unknown["id"][:4]) == (401, "req_")
    expected = {"id": "mine-1", "status": 200, "outcome": "satisfied", "requests": 1}
    assert (expected | {"repairs": [{"rule": "private", "repair": "redact", "count": 1}]}).items() <= served.items()
    assert (served["cost"] > 0, "Quince" in str(served), "ann@" in str(served)) == (True, logs_text, False)


def test_an_output_that_nobody_reads_holds_up_no_caller(model):
    with server(*model.flags, "--log-text", stdout=subprocess.PIPE) as (_, url):
        assert [ask(url, model.will_say("Hi.") + "long " * 10_000).text for _ in range(4)] == ["Hi."] * 4


@pytest.mark.parametrize("fields", [{}, {"ban": "zeppelin"}])
def test_a_callers_trace_goes_on_upstream(model, fields):
    parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    with serving(*model.flags) as url:
        ask(url, "Hi", {"traceparent": parent, "baggage": "user=ann"}, **fields)
    headers = {name.lower(): value for name, value in model.seen[-1][1].items()}
    assert (headers["traceparent"][:35], "baggage" in headers) == (parent[:35], False)


def test_the_library_has_a_span_without_text():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    generate(chat(), Says("The capital is Paris."), Ban(["Paris"]))
    [span] = exporter.get_finished_spans()
    provider.shutdown()
    assert (span.name, span.attributes["blackbox_mcts.repairs"]) == ("blackbox_mcts.generate", ("ban: redact",))
    assert "Paris" not in span.to_json()


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.split(":")[2].split("/")[0]))) == 0


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("signals", [1, 2])
def test_sigterm_lets_a_stream_finish_and_a_second_one_ends_it_with_an_error(model, signals, workers):
    model.pace = 0.2
    with server(*model.flags, f"--workers={workers}") as (process, url):
        body = {"messages": chat(model.will_say(LONG)), "stream": True}
        with opened(f"{url}/chat/completions", body) as response:
            first = response.readline()
            process.send_signal(signal.SIGTERM)
            wait_until(lambda: not is_listening(url))
            if signals == 2:
                process.send_signal(signal.SIGTERM)
            else:
                model.pace = 0
            answer = Answer(200, {}, (first + response.read()).decode())
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert answer.text == LONG if signals == 1 else "stopping" in answer.events[-1]["error"]["message"]


@pytest.mark.slow
def test_workers_share_the_callers_and_add_up_their_metrics(model):
    with server(*model.flags, "--workers=2", BLACKBOX_MCTS_SERVER_KEY="k") as (process, url):
        with ThreadPoolExecutor(8) as pool:
            answers = list(pool.map(lambda number: ask(url, model.will_say(f"No. {number}"), KEY), range(40)))
        assert [answer.text for answer in answers] == [f"No. {number}" for number in range(40)]
        wait_until(lambda: metric(url, "calls_total") == 40)
        [first, _] = [child for child in psutil.Process(process.pid).children() if "spawn_main" in str(child.cmdline())]
        first.kill()
        assert (process.wait(), "a worker has ended" in process.stderr.read()) == (1, True)


@pytest.mark.slow
def test_a_workers_mistake_is_told_once(cli):
    outcome = cli("serve", "--port=0", "--workers=2", "--forbid=(")
    assert (outcome.status, outcome.err.count("is broken")) == (2, 1)


def test_the_upstreams_rate_limit_and_overflow_keep_their_meaning():
    refusals = {
        "busy": lambda: failure(429, "slow down", {"retry-after-ms": "1"}),
        "long": lambda: failure(400, "too long", code="context_length_exceeded"),
    }
    model = FakeChat("Hi.", before=lambda body: refusals.get(body["messages"][-1]["content"], lambda: None)())
    with model, serving("--url", f"{model.url}/v1/chat/completions") as url:
        busy, long = ask(url, "busy"), ask(url, "long")
        habits = {"modalities": ["text"], "prompt_cache_options": {"ttl": "30m"}, "top_p": 0}
        assert ask(url, "Hi", **habits).text == "Hi."
    assert (busy.status, "Retry-After" in busy.headers, "x-should-retry" in busy.headers) == (429, True, False)
    assert (long.status, long.events[0]["error"]["code"]) == (400, "context_length_exceeded")


def test_a_response_is_what_the_sdk_requires(model):
    from openai.types.responses import Response

    with serving(*model.flags) as url:
        body = {"input": model.will_say("Hello."), "include": ["message.output_text.logprobs"], "stream": True}
        events = fetch(f"{url}/responses", body).events
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    [part] = Response.model_validate(events[-1]["response"]).output[0].content
    assert "".join(token.token for token in part.logprobs) == "Hello."
