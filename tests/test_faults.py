"""A server that fails, throttles, lies about what it can do, or tries to get at the key."""

import asyncio
import itertools
import traceback

import pytest
from aiohttp import web

from blackbox_adapters import RemoteProvider
from blackbox_adapters.remote import faults, transport
from blackbox_adapters.remote.endpoint import Endpoint
from blackbox_adapters.remote.limiter import Limiter
from blackbox_adapters.remote.turnstile import Turnstile
from blackbox_mcts import MCTS, PPLMCTS, InputError, ProviderError, Rerank, generate
from fake_server import FakeServer, failure, prompts_in
from fakes import toy_score
from real_servers import free_port

KEY = "sk-very-secret-123456"
SEARCHES = [MCTS(), PPLMCTS(simulations=16, wave=8)]


def steer(server, method=None, max_tokens=10, **options):
    with RemoteProvider(server.url, **options) as model:
        return generate("red", model, toy_score, method=method, max_tokens=max_tokens, seed=0)


def drop(request):
    request.transport.close()
    return web.Response()


FAULTS = {
    "429": lambda request: failure(429, headers={"Retry-After": "0"}),
    "500": lambda request: failure(500),
    "html": lambda request: web.Response(status=502, text="<html>Bad gateway</html>", content_type="text/html"),
    "html in a 200": lambda request: web.Response(text="<html>Wait</html>", content_type="text/html"),
    "dropped": drop,
    "half a body": lambda request: web.Response(text='{"choices": [{"te', content_type="application/json"),
    "error in a 200": lambda request: {"error": {"code": 503, "message": "upstream"}},
    "no choices": lambda request: {"choices": None},
}


@pytest.mark.slow
@pytest.mark.parametrize("method", SEARCHES, ids=lambda method: method.name)
@pytest.mark.parametrize(
    "names", [*([name] for name in FAULTS), list(FAULTS)], ids=lambda names: names[0] if len(names) == 1 else "all"
)
def test_every_fourth_request_failing_changes_nothing_but_the_bill(method, names):
    cycle = itertools.cycle(names)

    def flaky(server, request, body):
        return FAULTS[next(cycle)](request) if server.requests % 4 == 1 else None

    with FakeServer() as healthy, FakeServer(intercept=flaky, jitter=0.003) as server:
        result = steer(server, method)
        assert result.text == steer(healthy, method, concurrency=1).text
    assert result.usage.requests == server.requests


@pytest.mark.parametrize("method", ["mcts", "ppl-mcts"])
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda: failure(401, "Incorrect API key"), "API key"),
        (lambda: failure(402), "no credit"),
        (lambda: failure(429, "No credit", type="insufficient_quota", code="credit_balance_exhausted"), "no credit"),
        (lambda: failure(404, "The model `x` does not exist"), "does not exist"),
        (lambda: failure(400, "Logprobs is not enabled"), "Logprobs is not enabled"),
        (lambda: failure(429, headers={"Retry-After": "3600"}), "3600 s"),
        (lambda: {"hello": "world"}, "unexpected shape"),
    ],
)
def test_a_lasting_failure_ends_within_three_requests(cli, method, reply, cause):
    with FakeServer(intercept=lambda *_: reply()) as server:
        outcome = cli("generate", "red", "--url", server.url, "--method", method)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (1, "", 1)
    assert cause in outcome.err
    assert 1 <= server.requests <= 3


def test_only_a_method_that_needs_log_probabilities_fails_without_them(cli):
    reply = {"choices": [{"index": 0, "text": " was", "finish_reason": "length", "logprobs": None}]}
    with FakeServer(intercept=lambda *_: reply) as server:
        outcome = cli("generate", "red", "--url", server.url, "--method", "ppl-mcts")
        assert (outcome.status, "no log-prob" in outcome.err, server.requests) == (1, True, 1)
        assert cli("generate", "red", "--url", server.url).out == " was\n"


def test_no_credit_cancels_the_rest_of_the_wave():
    def runs_dry(server, *_):
        return failure(429, type="insufficient_quota") if server.requests > 1 else None

    with FakeServer(intercept=runs_dry, honours_n=False) as server, pytest.raises(ProviderError, match="no credit"):
        steer(server, Rerank(), concurrency=1)
    assert server.requests == 2


def test_a_passing_limit_that_sounds_like_a_quota_is_retried():
    body = {"status": 429, "error": "INSUFFICIENT QUOTA", "message": "Too many requests at once"}

    with FakeServer(
        intercept=lambda server, *_: web.json_response(body, status=429) if server.requests < 3 else None
    ) as server:
        assert steer(server).finish_reason == "length"


@pytest.mark.parametrize("method", SEARCHES, ids=lambda method: method.name)
@pytest.mark.parametrize("message", ["Failed to parse input at pos 0: \ufffd", "it broke"])
def test_one_bad_prefix_loses_its_branch_alone(method, message, caplog):
    bad = []

    def one_bad(server, request, body):
        longer = [prompt for prompt in prompts_in(body) if prompt != "red"]
        bad[:] = bad or longer[:1]
        return failure(500, message) if set(bad) & set(longer) else None

    with FakeServer(intercept=one_bad) as server:
        result = steer(server, method)
    assert result.finish_reason == "length"
    assert not ("red" + result.text).startswith(bad[0])
    assert sum(bad[0] in prompts_in(body) for body in server.bodies) <= 2 * faults.ATTEMPTS
    assert "lost" in caplog.text


@pytest.mark.parametrize("method", SEARCHES, ids=lambda method: method.name)
@pytest.mark.parametrize("fault", ["500", "dropped", "html"])
def test_when_the_endpoint_dies_the_error_carries_the_text_and_the_usage(method, fault):
    dead = []

    def dies(server, request, body):
        dead.extend(prompt for prompt in prompts_in(body) if len(prompt.split()) > 8)
        return FAULTS[fault](request) if dead else None

    with FakeServer(intercept=dies) as server, pytest.raises(ProviderError) as raised:
        steer(server, method, max_tokens=30, concurrency=1)
    assert raised.value.partial.text
    assert raised.value.partial.usage.requests - server.requests in (0, 1)  # One may be cancelled as it is sent.


def test_an_unreachable_server(cli):
    outcome = cli("generate", "red", "--url", f"http://127.0.0.1:{free_port()}")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert "cannot reach" in outcome.err


def test_a_silent_server_times_out():
    with FakeServer(intercept=lambda *_: asyncio.sleep(60)) as server, pytest.raises(ProviderError, match="timeout"):
        steer(server, timeout=0.1)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
    ],
)
def test_retry_after_is_read(headers, seconds):
    assert faults.classify(429, headers, None, "here", str).retry_after == seconds


def test_retry_after_and_the_rate_limit_are_waited_for():
    def gaps(first_reply, **options):
        times = []

        def stamp(server, *_):
            times.append(asyncio.get_running_loop().time())
            return first_reply if server.requests == 1 else None

        with FakeServer(intercept=stamp, honours_n=False) as server:
            steer(server, Rerank(pool=4), **options)
        return [later - times[0] for later in times[1:]]

    assert gaps(failure(429, headers={"Retry-After": "0.3"}))[0] >= 0.3
    assert gaps(None, requests_per_minute=300)[-1] >= 0.4


async def test_the_limit_on_requests_in_flight_halves_under_throttling():
    limiter, running, release = Limiter(8, None), [], asyncio.Event()

    async def request():
        async with limiter.slot():
            running.append(asyncio.current_task())
            await release.wait()
            if len(running) <= 8:
                limiter.throttled(sent_at=0.001)

    limiter.succeeded()
    tasks = [asyncio.create_task(request()) for _ in range(20)]
    await asyncio.sleep(0.01)
    assert len(running) == 8
    release.set()
    release.clear()
    await asyncio.sleep(0.01)
    assert len(running) == 8 + 4
    release.set()
    await asyncio.gather(*tasks)


@pytest.mark.parametrize("status", [400, 500])
def test_n_and_many_prompts_are_tried_and_not_assumed(status):
    def strict(server, request, body):
        return failure(status) if len(prompts_in(body)) > 1 else failure(400) if "n" in body else None

    for method in SEARCHES:
        with FakeServer(honours_n=False) as plain, FakeServer(intercept=strict) as server:
            assert steer(server, method).text == steer(plain, method).text
        assert sum("n" in body or len(prompts_in(body)) > 1 for body in server.bodies) <= 3


def test_a_passing_fault_is_not_taken_for_a_missing_ability():
    with FakeServer(intercept=lambda server, *_: failure(503) if server.requests == 2 else None) as server:
        steer(server, SEARCHES[1])
    assert len(prompts_in(server.bodies[1])) > 1
    assert any(len(prompts_in(body)) > 1 for body in server.bodies[2:])


def test_our_own_top_k_is_lowered_but_the_users_is_sent_as_given():
    def at_most_five(server, request, body):
        return failure(400, "logprobs is too large") if body["logprobs"] > 5 else None

    with FakeServer(intercept=at_most_five) as server:
        assert steer(server, SEARCHES[1]).finish_reason == "length"
        with pytest.raises(ProviderError, match="too large"):
            steer(server, SEARCHES[1], top_k=7)
    assert server.bodies[-1]["logprobs"] == 7


def test_the_key_is_sent_and_never_shown(monkeypatch, caplog):
    monkeypatch.setenv("MY_KEY", KEY + "\n")

    def echo(server, request, body):
        return failure(400, f"{'x' * 270} bad {request.headers['Authorization']} at {request.path_qs}")

    with FakeServer(intercept=echo) as server, pytest.raises(ProviderError) as raised:
        model = RemoteProvider(f"{server.url}?token=also-secret", api_key_env="MY_KEY")
        generate("red", model)
    assert server.seen[-1][1]["Authorization"] == f"Bearer {KEY}"
    shown = "".join(traceback.format_exception(raised.value)[1:][-1:]) + repr(raised.value) + repr(model) + caplog.text
    assert "sk-very" not in shown
    assert "also-secret" not in shown


def test_a_redirect_is_not_followed():
    with FakeServer() as other:
        moved = {"Location": f"{other.url}/v1/completions"}
        with FakeServer(intercept=lambda *_: web.Response(status=307, headers=moved)) as server:  # noqa: SIM117
            with pytest.raises(ProviderError, match="redirect"):
                steer(server, api_key=KEY, headers={"api-key": KEY})
    assert other.seen == []


def test_a_huge_reply_is_refused_without_being_read_whole(monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 2**20)
    written = []

    async def endless(server, request, body):
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(500):
            await response.write(b" " * 2**20)
            written.append(1)
        return response

    with FakeServer(intercept=endless) as server, pytest.raises(ProviderError, match="more than 1 MiB"):
        steer(server)
    assert len(written) < 100
    assert server.requests == 1


def test_a_proxy_headers_and_body_fields(cli, monkeypatch):
    target = f"127.0.0.1:{free_port()}"
    with FakeServer() as proxy:
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        flags = ["--header", "X-Team: blue", "--extra-body", '{"user": "me", "presence_penalty": null}']
        assert cli("generate", "red", "--url", f"http://{target}", *flags).status == 0
    assert (proxy.seen[-1][1]["Host"], proxy.seen[-1][1]["X-Team"]) == (target, "blue")
    assert proxy.bodies[-1]["user"] == "me"
    assert "presence_penalty" not in proxy.bodies[-1]


@pytest.mark.parametrize(
    ("given", "route", "expected"),
    [
        ("http://h", "completions", "http://h/v1/completions"),
        ("http://h/v1/", "/props", "http://h/props"),
        ("http://h/team/llm?x=1", "completions", "http://h/team/llm/v1/completions?x=1"),
        ("http://h/beta", "completions", "http://h/beta/completions"),
        ("http://h/inference/v1/completions", "models", "http://h/inference/v1/models"),
        (
            "http://h/openai/deployments/d?api-version=1",
            "chat/completions",
            "http://h/openai/deployments/d/chat/completions?api-version=1",
        ),
    ],
)
def test_urls_keep_their_path_and_query(given, route, expected):
    assert str(Endpoint(given, key="", headers={}, proxy=None).url(route)) == expected


@pytest.mark.parametrize(
    "options", [{"url": "localhost:8080"}, {"api_key": "a\nb"}, {"api_key_env": KEY}, {"top_k": 0}]
)
def test_wrong_connection_settings(options):
    with pytest.raises(InputError) as raised:
        RemoteProvider(**{"url": "http://127.0.0.1:1"} | options)
    assert KEY not in str(raised.value)


async def test_generations_act_on_their_replies_one_after_another():
    turnstile, steps = Turnstile(), []

    async def act(generation):
        await turnstile.admit(generation)
        for _ in range(3):
            steps.append(generation)
            await asyncio.sleep(0)

    hung_up, *others = (asyncio.create_task(act(each)) for each in "xabab")
    await asyncio.sleep(0)
    hung_up.cancel()
    await asyncio.gather(*others)
    assert "".join(steps).lstrip("x") == "a" * 6 + "b" * 6
