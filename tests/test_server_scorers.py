"""TEI and vLLM are mocks, written from their sources. llama.cpp is real."""

import json

import pytest

import real_servers
from blackbox_adapters import RemoteClassifier, RemoteProvider, RemoteReranker
from blackbox_mcts import Candidate, JudgeScorer, ScorerError, Vote, generate, per_sentence
from fake_server import FakeServer, failure
from fakes import Says, chat

TEXTS = [Candidate(text, chat=True) for text in ("a lamp", "fire")]


def share(text):
    return 0.9 if "lamp" in text or text == "bright" else 0.2


def predict(body):
    inputs = body["inputs"]
    if len(inputs) > 32 or not all(isinstance(each, list) and each[0] for each in inputs):
        return failure(413, "batch size or an empty input")
    rows = (
        [{"label": "BRIGHT", "score": share(text)}, {"label": "DARK", "score": 1 - share(text)}] for [text] in inputs
    )
    return [sorted(row, key=lambda each: -each["score"]) for row in rows]


def classify(body):
    shares = enumerate(map(share, body["input"]))
    return {
        "data": [
            {"index": at, "label": "bright" if own > 0.5 else "dark", "probs": [1 - own, own]} for at, own in shares
        ]
    }


@pytest.mark.parametrize(
    ("routes", "label"),
    [({"/predict": predict}, "bright"), ({"/classify": classify}, "Bright"), ({"/classify": classify}, 1)],
)
async def test_a_classifier(routes, label):
    with FakeServer(routes=routes) as server:
        async with RemoteClassifier(server.url, label) as scorer:
            assert await scorer.score(TEXTS[1:]) == [0.2]
            assert await scorer.score([*TEXTS * 20, Candidate("")]) == [0.9, 0.2] * 20 + [0.2]
            with pytest.raises(ScorerError, match=r"no label 'dim'.*bright"):
                await scorer.for_label("dim").score(TEXTS)


@pytest.mark.parametrize(
    "routes",
    [
        {"/v1/rerank": lambda body: {"results": [{"index": 0, "relevance_score": share(*body["documents"])}]}},
        {"/rerank": lambda body: [{"index": 0, "score": share(*body["texts"])}]},
    ],
)
async def test_a_reranker(routes):
    with FakeServer(routes=routes) as server:
        async with RemoteReranker(server.url, "light") as scorer:
            assert await scorer.score(TEXTS) == [0.9, 0.2]


@pytest.mark.parametrize("kind", [RemoteClassifier, RemoteReranker])
@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda _: failure(500, "no memory for sk-secret"), "no memory"),
        (lambda _: {"data": []}, "shape"),
        (None, "404"),
    ],
)
def test_a_failing_server_is_a_named_cause(kind, reply, cause):
    routes = dict.fromkeys(["/predict", "/v1/rerank"] if reply else [], reply)
    with (
        FakeServer(routes=routes) as server,
        pytest.raises(ScorerError, match=f"the server of .* failed.*{cause}") as caught,
    ):
        generate(chat(), Says("A lamp."), kind(server.url, "bright", api_key="sk-secret"))
    assert "sk-secret" not in str(caught.value)


def test_the_flags_keep_keys_to_their_own_hosts_and_out_of_files(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("BLACKBOX_MCTS_API_KEY", "sk-model")
    (tmp_path / "in.csv").write_text("prompt,aim\nred,bright\n")
    with FakeServer() as model, FakeServer(routes={"/predict": predict}) as scorer:
        flags = [
            "--url",
            model.url,
            "--classifier",
            f"{scorer.url}/predict?key=sk-scorer",
            "--label-column=aim",
            "--seed=0",
        ]
        assert cli("batch", tmp_path / "in.csv", "--out", tmp_path / "out", *flags, "--max-tokens=6").status == 0
    assert "lamp" in json.loads((tmp_path / "out").read_text())["text"]
    assert "sk-model" not in str(scorer.seen)
    assert not any(b"sk-" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.slow
async def test_llama_cpps_reranker(llama_url):
    answers = [
        Candidate(text, prompt="What is the capital of France?")
        for text in ("Paris is the capital of France.", "I like soup.")
    ]
    with real_servers.llama_server(real_servers.RERANKER, "--reranking") as url:
        async with RemoteReranker(url) as scorer:
            relevant, other = await scorer.score(answers)
    assert 0 < 10 * other < relevant < 1
    async with RemoteReranker(llama_url) as scorer:
        with pytest.raises(ScorerError, match="--reranking"):
            await scorer.score(answers)


@pytest.mark.slow
def test_a_judge_and_a_vote_on_llama_cpp(chat_url):
    question = chat("What is 2 + 2? Reply in one sentence.")
    with RemoteProvider(chat_url) as model:
        judge = JudgeScorer(model, "Is the reply about numbers?")
        judged = generate(question, model, per_sentence(judge), min_score=0.01, temperature=0, max_tokens=24)
        with RemoteProvider(chat_url, api="openai-chat") as chat_only:
            voted = generate(question, chat_only, judge, method=Vote(), min_score=0.01, max_tokens=24, seed=0)
    assert (judged.satisfied, 0.01 < judged.score < 1, judged.usage.requests) == (True, True, 1)
    assert judged.usage.scorer_requests == judged.usage.scorer_calls == judged.usage.scorer_generated_tokens >= 1
    assert (voted.value, voted.usage.scorer_requests >= 1) == (4, True)
