"""One suite of behaviour against every real server. `scripts/test-servers` runs it; a plain test run does not.

With RECORD=1 it also writes what the servers answer into `data/exchanges`, for `test_replays.py`.
"""

import contextlib
import os
import re
import urllib.request

import pytest

import real_servers
from blackbox_adapters import RemoteProvider
from blackbox_adapters.remote.suite import JOBS, Trial, run_job
from blackbox_mcts import Ban, JsonSchema, Query, Sampling, generate
from real_servers import RERANKER, SMOLLM2
from recordings import Recorder
from test_replays import QUESTION, SERVERS, ModelExchanges, ScorerExchanges

CONTEXT = 512
# Ollama does not read the model's chat template, so this is the same in its own language.
OLLAMA_MODELFILE = (
    f"""
PARAMETER num_ctx {CONTEXT}
PARAMETER repeat_penalty 1
TEMPLATE "<|im_start|>system
You are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>
"""
    + """{{ range $i, $m := .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if ne (len (slice $.Messages $i)) 1 }}<|im_end|>
{{ else if ne .Role `assistant` }}<|im_end|>
<|im_start|>assistant
{{ end }}{{ end }}"
"""
)
NO_CALL = "a call was required, and none came"
# What a server cannot do, and what we then tell the user.
CANNOT = {
    ("ollama", "tool call"): "does not support tools",
    ("ollama", "overflow"): "must have cut it",  # On its chat route, which has no field to forbid that.
    # So small a model was not trained for tools, and copies the example in its system message.
    **{(name, "tool call"): NO_CALL for name in ("llamacpp", "vllm", "sglang")},
    ("litellm", "tool call"): NO_CALL,
    ("transformers", "tool call"): NO_CALL,
    # It can only be asked again, in words, which so small a model does not heed.
    ("transformers", "ban"): "is banned",
    ("transformers", "schema"): "not satisfied",
    ("transformers", "ppl-mcts"): "gives no log-probabilities",
}


@contextlib.contextmanager
def running(name, folder):
    with contextlib.ExitStack() as servers:
        if name in ("llamacpp", "litellm"):
            url = servers.enter_context(real_servers.llama_server(SMOLLM2, "-c", 4 * CONTEXT))
        start = {
            "llamacpp": lambda: contextlib.nullcontext(url),
            "litellm": lambda: real_servers.litellm(folder, url),
            "ollama": lambda: real_servers.ollama(folder, SMOLLM2, OLLAMA_MODELFILE),
            "vllm": lambda: real_servers.vllm(SMOLLM2, "--max-model-len", CONTEXT),
            "sglang": lambda: real_servers.sglang(SMOLLM2, "--context-length", CONTEXT),
            "transformers": lambda: real_servers.transformers_serve(SMOLLM2, "--max-model-len", CONTEXT),
        }
        yield servers.enter_context(start[name]())


@contextlib.contextmanager
def recording(name, url, key=""):
    with Recorder(url, key) as recorder:
        recorder.name, recorder.real_url, recorder.key = name, url, key
        yield recorder
    if os.environ.get("RECORD"):
        recorder.save(name)


class TestModels(ModelExchanges):
    @pytest.fixture(scope="class", params=SERVERS)
    @classmethod
    def server(cls, request, tmp_path_factory):
        name = request.param
        key = real_servers.LITELLM_KEY if name == "litellm" else ""
        with running(name, tmp_path_factory.mktemp(name)) as url, recording(name, url, key) as recorder:
            yield recorder

    @pytest.fixture
    def direct(self, server):
        with RemoteProvider(server.real_url, api_key=server.key) as provider:
            yield provider

    @pytest.mark.parametrize("job", JOBS)
    async def test_a_job(self, server, direct, job):
        outcome = await run_job(job, Trial(direct, takes_messages=True, context=CONTEXT))
        if message := CANNOT.get((server.name, job)):
            assert (outcome.works, message in outcome.detail) == (False, True), outcome.detail
        else:
            assert outcome.works, outcome.detail

    def test_a_rewind_in_a_text_glues_nothing_on(self, direct):
        options = {"temperature": 0, "max_tokens": 12, "seed": 0}
        plain = generate("The hotel room was", direct, **options).text
        word = re.findall(r"(?<= )[a-z]{3,}(?=[ ,.])", plain)[-1]
        result = generate("The hotel room was", direct, Ban([word]), **options)
        assert result.satisfied, result.reason
        assert result.text.count(plain[:8]) <= 1

    @pytest.mark.parametrize("api", ["auto", "openai-chat"])
    def test_the_default_length_fits_a_small_context(self, server, api):
        with RemoteProvider(server.real_url, api=api, api_key=server.key) as model:
            assert "Paris" in generate(QUESTION, model, temperature=0, seed=0).text

    def test_a_schema_beyond_the_servers_grammar(self, server, direct):
        schema = {"type": "array", "items": {"enum": ["Paris", "Rome"]}, "uniqueItems": True, "maxItems": 1}
        result = generate(QUESTION, direct, JsonSchema(schema), max_tokens=20, seed=0)
        assert result.satisfied or (server.name, "JSON" in result.reason) == ("transformers", True)


class TestVllmWithAToolParser:
    @pytest.fixture(scope="class")
    @classmethod
    def url(cls):
        parser = "--enable-auto-tool-choice", "--tool-call-parser", "hermes"
        with real_servers.vllm(SMOLLM2, "--max-model-len", CONTEXT, *parser) as url:
            yield url

    async def test_a_tool_call(self, url):
        async with RemoteProvider(url, api="openai-chat") as model:
            outcome = await run_job("tool call", Trial(model, takes_messages=True, context=CONTEXT))
        assert outcome.works, outcome.detail

    async def test_its_own_counters_show_that_a_hang_up_stops_it(self, url):
        def metric(name):
            with urllib.request.urlopen(f"{url}/metrics", timeout=30) as reply:
                return float(re.search(rf"(?m)^vllm:{name}\{{.*\}} (\S+)$", reply.read().decode())[1])

        endless = Query("Once upon a time", fields={"ignore_eos": True})
        before = metric("generation_tokens_total")
        async with RemoteProvider(url) as model:
            async with contextlib.aclosing(model.stream(endless, Sampling(1, length=400, seed=0))) as steps:
                await anext(steps)
            await model.sample(endless, Sampling(1, length=40, seed=0))  # Beside it, the first would gain 40 more.
        assert 40 < metric("generation_tokens_total") - before < 60


class TestVllmAsAScorer(ScorerExchanges):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with real_servers.vllm(RERANKER, "--max-model-len", 64) as url, recording("vllm-scorer", url) as recorder:
            yield recorder
