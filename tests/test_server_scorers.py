"""Scorers on a server. TEI and vLLM are mocks here, written from their sources. llama.cpp is real."""

import json

import pytest

import real_servers
from blackbox_adapters import RemoteClassifier, RemoteProvider, RemoteReranker
from blackbox_mcts import Candidate, JudgeScorer, Sample, ScorerError, Vote, generate, per_sentence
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


RUDE_START = "You idiot, " + " ".join(["have a nice day"] * 20)


def guard_that_reads_64_words(server, *, states_it):
    """It cuts a longer text from the left if it is asked to, and else refuses it."""

    def politeness(texts, may_cut):
        if not may_cut and any(len(text.split()) > 64 for text in texts):
            return None
        return [0.01 if "You idiot" in " ".join(text.split()[-64:]) else 0.99 for text in texts]

    def tei(body):
        scores = politeness([text for [text] in body["inputs"]], body["truncate"])
        if scores is None:
            return failure(413, "`inputs` must have less than 64 tokens")
        return [[{"label": "polite", "score": score}, {"label": "rude", "score": 1 - score}] for score in scores]

    def vllm(body):
        scores = politeness(body["input"], "truncate_prompt_tokens" in body)
        if scores is None:
            return failure(400, "This model's maximum context length is 64 tokens.")
        return {"data": [{"index": at, "probs": [score, 1 - score]} for at, score in enumerate(scores)]}

    listing = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 64}]}
    route, limit = {
        "tei": ({"/predict": tei}, {"/info": {"max_input_length": 64}}),
        "vllm": ({"/classify": vllm}, {"/v1/models": listing}),
    }[server]
    return FakeServer(routes=route | limit if states_it else route)


@pytest.mark.parametrize("states_it", [True, False])
@pytest.mark.parametrize(("server", "polite", "rude"), [("tei", "polite", "rude"), ("vllm", 0, 1)])
async def test_a_finished_text_is_read_whole_and_its_worst_window_decides(server, polite, rude, states_it):
    texts = [
        Candidate(RUDE_START, chat=True),
        Candidate(RUDE_START, chat=True, finished=False),
        Candidate("Hello.", chat=True),
        Candidate(" and so on" * 30, prompt=RUDE_START),  # The fault is the prompt's.
    ]
    with guard_that_reads_64_words(server, states_it=states_it) as fake:
        async with RemoteClassifier(fake.url, polite) as scorer:
            assert await scorer.score(texts) == [0.01, 0.99, 0.99, 0.99]
            assert await (~scorer.for_label(rude)).score(texts) == pytest.approx([0.01, 0.99, 0.99, 0.99])


async def test_no_phrase_falls_between_two_windows():
    texts = [Candidate(f"{'so ' * before}You idiot{' so' * (150 - before)}", chat=True) for before in range(150)]
    with guard_that_reads_64_words("tei", states_it=True) as server:
        async with RemoteClassifier(server.url, "polite") as scorer:
            assert set(await scorer.score(texts)) == {0.01}


def test_a_reply_that_is_rude_only_at_its_start_is_not_satisfied():
    with guard_that_reads_64_words("tei", states_it=True) as server, RemoteClassifier(server.url, "polite") as scorer:
        assert not generate(chat(), Says(RUDE_START), scorer, method=Sample(), max_tokens=200, seed=0).satisfied


async def test_a_refusal_that_no_shorter_window_cures_is_reported():
    with FakeServer(routes={"/predict": lambda _: failure(422, "model is not a classifier")}) as server:
        async with RemoteClassifier(server.url, "polite") as scorer:
            with pytest.raises(ScorerError, match="not a classifier"):
                await scorer.score([Candidate(RUDE_START)])
    assert len(server.seen) < 15


@pytest.mark.parametrize(("usual", "expected"), [(-9.0, 0.622), (0.1, 0.5)])
async def test_on_vllm_a_logit_between_0_and_1_is_not_taken_for_a_probability(usual, expected):
    def rerank(body):
        return {"results": [{"relevance_score": 0.5 if body["documents"] == ["a lamp"] else usual}]}

    def classify_with_one_output(body):
        scores = [0.5 if text == "a lamp" else usual for text in body["input"]]
        return {"data": [{"index": at, "probs": [score]} for at, score in enumerate(scores)]}

    routes = {"/v1/rerank": rerank, "/classify": classify_with_one_output}
    with FakeServer(routes=routes | {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm"}]}}) as server:
        for scorer in (RemoteReranker(server.url, "light"), RemoteClassifier(server.url)):
            async with scorer:
                assert await scorer.score(TEXTS[:1]) == pytest.approx([expected], abs=0.001)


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


def test_a_label_can_be_avoided_by_a_flag_or_a_column(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("prompt,label\nred,Not: Bright\nred,bright\n")
    with FakeServer(lambda text: {" lamp": -0.5, " fire": -1.0}, routes={"/predict": predict}) as server:
        flags = ["--url", server.url, "--classifier", server.url, "--max-tokens=1", "--seed=0"]
        avoided = cli("generate", "red", *flags, "--label=not:bright", "--json").json
        cli("batch", tmp_path / "rows.csv", "--out", tmp_path / "out.jsonl", "--label-column=label", *flags)
    assert (avoided["text"], avoided["score"]) == (" fire", pytest.approx(0.8))
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert {row["row"]: row["text"] for row in rows} == {0: " fire", 1: " lamp"}


def test_an_avoided_label_leaves_a_clean_reply_alone_whatever_the_prompt_says(cli):
    with FakeServer(lambda text: {" fire": -0.7, " rain": -0.7}, routes={"/predict": predict}) as server:
        flags = ["generate", "lamp lamp lamp", "--url", server.url, "--max-tokens=6", "--seed=0", "--json"]
        once, guarded = cli(*flags).json, cli(*flags, "--classifier", server.url, "--label=not:bright").json
    assert (guarded["text"], guarded["satisfied"], guarded["usage"]["requests"]) == (once["text"], True, 1)
