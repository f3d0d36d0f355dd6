"""Requests to six real servers, answered from recordings. `real_tier.py` sends the same ones to the servers themselves.

Each server ran SmolLM2-135M-Instruct with a context of 512 tokens. These tests call the provider and not the search, so
a change to the search leaves the recordings valid.
"""

import json
import math

import pytest

from blackbox_adapters import RemoteClassifier, RemoteProvider, RemoteReranker
from blackbox_mcts import Candidate, InputError, ProviderError, Query, Sampling, Token
from blackbox_mcts.errors import NoLogprobsError
from blackbox_mcts.provider import Hints
from fakes import chat
from recordings import Replayer

SERVERS = ["llamacpp", "ollama", "vllm", "sglang", "litellm", "transformers"]
WITH_TOKENS = ["llamacpp", "vllm", "sglang"]  # Their own routes leave tool calls in the text.
QUESTION = chat("What is the capital of France?")
ANSWER = "The capital of France is Paris."
CAPITAL = {"type": "object", "properties": {"capital": {"type": "string"}}, "required": ["capital"]}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CAPITAL}}]


def greedy(length, n=1):
    return Sampling(n, length=length, seed=0, temperature=0, needs_logprobs=False)


def text_of(steps):
    return b"".join(step.token.data for step in steps).decode()


async def streamed(model, query, how):
    return [step async for step in model.stream(query, how)]


class ModelExchanges:
    """A subclass gives the fixture `server`: a recorder or a replayer, with the `name` of what is behind it."""

    @pytest.fixture
    async def model(self, server):
        async with RemoteProvider(server.url, top_k=3) as provider:
            yield provider
        assert server.unknown == []

    async def test_it_is_recognised(self, server, model):
        assert (await model._api()).server.service == server.name

    async def test_a_stream_and_a_whole_reply_agree(self, server, model):
        query = Query(QUESTION)
        steps = await streamed(model, query, greedy(12))
        [span] = await model.sample(Query(QUESTION), greedy(12))
        assert (text_of(steps), text_of(span.steps)) == (ANSWER, ANSWER)
        assert steps[-1].token.eos and span.steps[-1].token.eos
        assert (query.meter.spent.prompt_tokens, query.meter.spent.generated_tokens) == (37, 8)
        assert (steps[0].top is None) == (server.name == "transformers")

    async def test_a_top_list_has_the_values_of_the_local_model(self, server, model):
        if server.name == "transformers":
            with pytest.raises(NoLogprobsError, match="the default method, which needs none"):
                await model.next_tokens(Query(QUESTION))
            return
        top = await model.next_tokens(Query(QUESTION))
        probabilities = {token.text: math.exp(logprob) for token, logprob in top.logprobs.items()}
        assert [probabilities[word] for word in ("The", "Paris", "As")] == pytest.approx(
            [0.831, 0.041, 0.018], abs=0.01
        )

    async def test_a_begun_reply_is_continued(self, server, model):
        query = Query(QUESTION, tokens=[Token(b"The capital of France is")])
        if server.name == "transformers":
            with pytest.raises(ProviderError, match="cannot continue"):
                await streamed(model, query, greedy(6))
            return
        assert text_of(await streamed(model, query, greedy(6))) == " Paris."

    async def test_a_text_is_continued_and_never_answered(self, server, model):
        query = Query("One, two,", tokens=[Token(b" three"), Token(b",")])
        if server.name == "litellm":  # Its completions route is chat underneath.
            with pytest.raises(ProviderError, match="cannot continue"):
                await streamed(model, query, greedy(2))
            assert (await model.capabilities_for(query)).chat_route
            return
        assert text_of(await streamed(model, query, greedy(2))) == " four,"

    async def test_samples_differ_except_at_temperature_0(self, model):
        alike = await model.sample(Query(QUESTION), greedy(2, n=2))
        hot = Sampling(3, length=4, seed=0, temperature=2, needs_logprobs=False)
        varied = await model.sample(Query(chat("Write a line of a poem.")), hot)
        assert [text_of(span.steps) for span in alike] == ["The capital"] * 2
        assert len({text_of(span.steps) for span in varied}) == 3

    async def test_a_schema_reaches_the_model(self, server, model):
        steps = await streamed(model, Query(QUESTION, hints=Hints(schema=json.dumps(CAPITAL))), greedy(20))
        if server.name == "transformers":  # It has no grammar, and so small a model does not heed the words.
            assert "JSON Schema" in server.seen[-1][1]["messages"][-1]["content"]
        else:
            assert json.loads(text_of(steps)) == {"capital": "Paris"}

    async def test_a_schema_that_a_grammar_may_not_take_is_no_failure(self, model):
        schema = {"type": "array", "items": {"type": "integer", "multipleOf": 3}, "uniqueItems": True}
        query = Query(QUESTION, hints=Hints(schema=json.dumps(schema)))
        assert text_of(await streamed(model, query, greedy(2)))
        assert query.meter.spent.requests <= 3

    async def test_tools_that_are_only_offered_are_no_failure(self, server):
        async with RemoteProvider(
            server.url, api="openai-chat" if server.name in WITH_TOKENS else "auto", top_k=3
        ) as model:
            assert text_of(await streamed(model, Query(QUESTION, fields={"tools": TOOLS}), greedy(2))) == "The capital"

    async def test_a_callers_top_k_is_obeyed(self, server, model):
        query = Query("One, two, three,", fields={"top_k": 1})
        hot = Sampling(1, length=2, seed=0, temperature=2, needs_logprobs=False)
        text = text_of(await streamed(model, query, hot))
        if server.name == "transformers":  # It refuses the field, which is then left out.
            assert ("top_k" in server.seen[-1][1], bool(text)) == (False, True)
        elif server.name == "litellm":
            assert text == text_of(await streamed(model, Query("One, two, three,"), greedy(2)))
        else:
            assert text == " four,"

    async def test_a_length_past_the_context_on_the_chat_route(self, server):
        async with RemoteProvider(server.url, api="openai-chat", top_k=1) as model:
            for length in (490, 2048):  # Only the server can tell that the first is too long.
                assert text_of(await streamed(model, Query(QUESTION), greedy(length))) == ANSWER

    async def test_an_overflow(self, model):
        with pytest.raises(InputError, match="shorten the prompt"):
            await model.sample(Query("a" + " a" * 520), greedy(1))


class ScorerExchanges:
    """The same for vLLM with ms-marco-MiniLM, which has one output and gives logits."""

    async def test_a_reranker_gives_probabilities_for_texts_of_any_length(self, server):
        texts = "Paris is the capital of France.", "I like soup.", "I like soup. " * 40
        async with RemoteReranker(server.url, "What is the capital of France?") as scorer:
            relevant, *others = await scorer.score(list(map(Candidate, texts)))
        assert 0 < min(others) <= max(others) < 0.01 < 0.99 < relevant < 1

    async def test_a_classifier_reads_the_start_of_a_long_text_once_it_is_finished(self, server):
        text = "I like soup. " * 20 + "What is the capital of France? Paris is the capital of France. " * 6
        async with RemoteClassifier(server.url) as scorer:
            of_the_end, of_the_worst = await scorer.score([Candidate(text, finished=False), Candidate(text)])
            [of_the_best] = await (~scorer).score([Candidate(text)])
        assert 0 < of_the_worst < of_the_end < 1
        assert of_the_worst < 1 - of_the_best


class TestRecordedModels(ModelExchanges):
    @pytest.fixture(scope="class", params=SERVERS)
    @classmethod
    def server(cls, request):
        with Replayer(request.param) as replayer:
            replayer.name = request.param
            yield replayer


class TestRecordedScorers(ScorerExchanges):
    @pytest.fixture(scope="class")
    @classmethod
    def server(cls):
        with Replayer("vllm-scorer") as replayer:
            yield replayer
