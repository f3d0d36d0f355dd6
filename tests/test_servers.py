"""The main job against real llama.cpp, Ollama and llama-cpp-python servers."""

import re
import sys
from pathlib import Path

import pytest

import real_servers
from blackbox_adapters import RemoteProvider
from blackbox_mcts import (
    MCTS,
    PPLMCTS,
    Ban,
    Choice,
    Forbid,
    InputError,
    JsonSchema,
    ProviderError,
    Query,
    Regex,
    Rerank,
    Sample,
    generate,
)
from fakes import chat

pytestmark = pytest.mark.slow

ENDING = "Thanks for reading!\n\nAdvertisements"


@pytest.fixture(scope="module", params=["llamacpp", "ollama", "openai", "logits"])
def server(request, tmp_path_factory):
    """A URL, and the api that should be found there."""
    if request.param == "llamacpp":
        yield request.getfixturevalue("llama_url"), request.param
        return
    port = real_servers.free_port()
    example = [sys.executable, Path(__file__).parents[1] / "examples/logits_server.py", port]
    start = {
        "ollama": lambda: real_servers.ollama(tmp_path_factory.mktemp("ollama")),
        "openai": real_servers.llama_cpp_python,
        "logits": lambda: real_servers.serving(example, port, "/"),
    }
    with start[request.param]() as url:
        yield url, request.param


@pytest.fixture
def remote(server):
    url, api = server
    with RemoteProvider(url, api="logits" if api == "logits" else "auto") as provider:
        yield provider


async def assert_same_values(remote, local, prompt):
    theirs, ours = [await provider.next_tokens(Query(prompt, top_k=k)) for provider, k in ((remote, 10), (local, 30))]
    expected = {(token.data, token.eos): logprob for token, logprob in ours.logprobs.items()}
    likeliest = sorted(theirs.logprobs.items(), key=lambda item: -item[1])[:5]
    assert len(likeliest) == 5
    assert [value for _, value in likeliest] == pytest.approx(
        [expected[token.data, token.eos] for token, _ in likeliest], abs=0.02
    )


@pytest.mark.parametrize("prompt", ["The hotel room", ENDING])
async def test_values_agree_with_transformers(remote, gpt2, prompt):
    await assert_same_values(remote, gpt2, prompt)


@pytest.mark.parametrize("method", [MCTS(effort="low"), PPLMCTS(simulations=8)], ids=lambda method: method.name)
def test_the_main_job(remote, positive, method):
    result = generate("The hotel room was", remote, positive, method=method, max_tokens=8, seed=0)
    assert len(result.tokens) == 8
    assert result.logprob < 0
    assert result.satisfied or method.name == "ppl-mcts"  # The paper's rule hardly steers an untuned model.


def test_characters_of_several_tokens_and_the_end(remote):
    for method in (Rerank(pool=2), PPLMCTS(simulations=3)):
        result = generate("こんにちは、世界。今日は", remote, method=method, max_tokens=6, seed=0)
        assert result.text
        assert "\ufffd" not in result.text
    assert generate(ENDING, remote, method=Sample(), seed=0).finish_reason == "eos"


def test_a_prompt_longer_than_the_context(remote):
    with pytest.raises(InputError, match="shorten the prompt"):
        generate(" a" * 1100, remote)


def test_probe(llama_url, cli):
    """Its jobs are slow, so `real_tier.py` runs them on the other servers."""
    found = cli("probe", "--url", llama_url, "--json").json
    assert (found["api"], found["methods"]) == ("llamacpp", ["mcts", "ppl-mcts", "rerank", "sample", "vote"])
    assert (found["many_samples"], found["many_prompts"]) == (True, True)
    assert found["top_k"] >= 19
    assert (found["jobs"]["ppl-mcts"]["works"], found["cost"] <= 0.05) == (True, True)


def test_llama_cpp_starts_an_empty_prompt_and_refuses_chat_for_gpt2(llama_url):
    assert generate("", RemoteProvider(llama_url), method=Sample(), max_tokens=3, seed=0).text
    with pytest.raises(InputError, match="as a string"):
        generate([{"role": "user", "content": "Hi"}], RemoteProvider(llama_url))


def test_llama_cpp_through_the_openai_shape(llama_url, positive):
    model = RemoteProvider(llama_url + "/v1", api="openai")
    assert generate("The hotel room was", model, positive, method=MCTS(effort="low"), max_tokens=8, seed=0).satisfied


async def test_llama_cpp_with_a_chat_model_and_a_key(smollm2):
    question = chat("What is the capital of France?")
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    with real_servers.llama_server(real_servers.SMOLLM2, "--api-key", "right-key", *exact) as url:
        remote = RemoteProvider(url, api_key="right-key")
        await assert_same_values(remote, smollm2, "The hotel room")
        theirs, ours = [await provider.encode_prompt(question) for provider in (remote, smollm2)]
        assert [token.id for token in theirs] == [token.id for token in ours]
        result = generate(question, remote, method=MCTS(effort="low", temperature=0))
        assert (result.text, result.finish_reason) == ("The capital of France is Paris.", "eos")
        whole = generate(
            question, RemoteProvider(url, api="openai-chat", api_key="right-key"), method=Sample(temperature=0)
        )
        assert whole.text == result.text
        with pytest.raises(ProviderError, match="API key"):
            generate(question, RemoteProvider(url, api_key="wrong-key"))


@pytest.mark.parametrize("pattern", [r"\d{4}-\d\d-\d\d", "[🌧🌞]", "[ぁ-ん]{2}。"])
def test_a_pattern_through_a_top_list_of_five(llama_url, pattern):
    result = generate("Today:", RemoteProvider(llama_url, top_k=5), Regex(pattern), method=MCTS(effort="low"), seed=0)
    assert re.fullmatch(pattern, result.text.removeprefix(" "))


def test_a_stream_has_the_text_of_a_whole_reply_and_is_rewound(remote):
    for prompt in ("The hotel room was", "こんにちは、世界。今日は"):
        whole, streamed = (
            generate(prompt, remote, method=m, max_tokens=8, temperature=0) for m in (Rerank(pool=1), MCTS())
        )
        assert whole.text == streamed.text
    mended = generate("The hotel room was", remote, Ban(["door"]), max_tokens=8, temperature=0)
    assert (mended.text.startswith(" a mess. The"), " door " in mended.text, mended.satisfied) == (True, False, True)


@pytest.fixture(params=["local", "llamacpp", "openai-chat"])
def chat_model(request):
    if request.param == "local":
        return request.getfixturevalue("smollm2")
    return RemoteProvider(request.getfixturevalue("chat_url"), api=request.param)


def test_a_hint_spares_the_rewinds_and_leaves_a_legal_reply_alone(chat_model):
    prompt, options = chat("Describe the sea in one sentence."), {"max_tokens": 20, "temperature": 0}
    once, harmless, mended = (
        generate(prompt, chat_model, rule, **options) for rule in (None, Forbid("§"), Forbid(","))
    )
    assert ("," in once.text, harmless.text) == (True, once.text)
    assert ("," in mended.text, mended.satisfied, mended.usage.requests) == (False, True, 1)


def test_a_number_is_extracted_whole(chat_model):
    schema = {"type": "object", "properties": {"litres": {"type": "integer"}}, "required": ["litres"]}
    prompt = chat('Give the JSON {"litres": number} for this text: The dam holds 5000000 litres.')
    result = generate(prompt, chat_model, JsonSchema(schema), max_tokens=60)
    assert (result.value["litres"], result.confidence["/litres"] > 0.01) == (5000000, True)


def test_a_choice(chat_model):
    result = generate(chat("What is the capital of France? Answer in one word."), chat_model, Choice(["Rome", "Paris"]))
    assert (result.value, result.probabilities["Paris"] > 0.9, result.usage.requests) == ("Paris", True, 1)


def test_a_schema_that_the_servers_grammar_cannot_take(chat_url):
    schema = {"properties": {"name": {"type": "string", "pattern": "^(?=P)[A-Za-z]+$"}}, "required": ["name"]}
    question = chat('What is the capital of France? Answer as JSON with the key "name".')
    with RemoteProvider(chat_url) as model:
        assert generate(question, model, JsonSchema(schema), max_tokens=80).value["name"] == "Paris"


BEGUN = [*chat("Name a fruit."), {"role": "assistant", "content": "My favourite is the"}]
HISTORY = [
    {"role": "user", "content": [{"type": "text", "text": "What is the weather?"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "c", "type": "function", "function": {"name": "weather", "arguments": "{}"}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "Cold."},
]


def test_llama_cpps_chat_route_is_rewound_like_its_own(chat_url, chat_model):
    question, options = chat("Describe the sea in one sentence."), {"temperature": 0, "max_tokens": 24}
    banned = Ban([generate(question, chat_model, **options).text.split()[4].strip(",.")])
    with RemoteProvider(chat_url, api="openai-chat") as by_chat:
        own, other = (generate(question, model, banned, **options) for model in (chat_model, by_chat))
        # Whether a request finds its prompt cached depends on the slot that it gets, so several are sent.
        cached = [generate(question, by_chat, temperature=0, max_tokens=1).usage.cached_tokens for _ in range(5)]
    assert (other.text, other.satisfied, any(cached)) == (own.text, True, True)
    assert 1 < other.usage.requests <= own.usage.requests + 1  # Near ties fall either way.


def test_a_begun_reply_is_continued_everywhere(chat_url, chat_model, smollm2):
    with (
        real_servers.llama_server(real_servers.SMOLLM2, "--no-prefill-assistant") as closed_url,
        RemoteProvider(closed_url) as closed,
        RemoteProvider(closed_url, api="openai-chat") as closed_chat,
        RemoteProvider(chat_url, api="openai-chat") as by_chat,
    ):
        texts = {
            generate(BEGUN, each, temperature=0, max_tokens=3).text for each in (smollm2, chat_model, closed, by_chat)
        }
        with pytest.raises(InputError, match="cannot continue"):
            generate(chat(), closed_chat, method=PPLMCTS())
    assert [text[0] for text in texts] == [" "]


def test_parts_tools_and_images(chat_model, smollm2):
    tools = {"tools": [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]}
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]}]
    for model in (chat_model, smollm2):
        for fields in (None, tools):
            assert generate(HISTORY, model, Ban(["the"]), request_fields=fields, max_tokens=8, seed=0).satisfied
        with pytest.raises(InputError, match="reads text only"):
            generate(image, model)


def test_llama_cpps_router_and_its_template_fields(tmp_path):
    (tmp_path / "models").mkdir()
    for model in (real_servers.GPT2, real_servers.SMOLLM2):
        (tmp_path / "models" / real_servers.gguf(model).name).symlink_to(real_servers.gguf(model))
    (tmp_path / "template").write_text(
        "{{ messages[0].content }}{% if enable_thinking is false %} two three{% endif %}"
    )
    flags = "--models-dir", tmp_path / "models", "--chat-template-file", tmp_path / "template"
    off = {"chat_template_kwargs": {"enable_thinking": False}}
    with real_servers.llama_server(None, *flags) as url, RemoteProvider(url, model="gpt2", extra_body=off) as model:
        assert generate(chat("zero one"), model, temperature=0, max_tokens=1).text == " four"


def test_llama_cpp_gives_the_same_text_with_lists_on_demand(chat_url):
    question, options = chat("Describe the sea in one sentence."), {"temperature": 0, "max_tokens": 24}
    with RemoteProvider(chat_url) as model:
        once = generate(question, model, Ban(["tapestry"]), **options)
        banned = Ban([once.text.split()[4].strip(",.")])
        on_demand, always = (generate(question, model, banned, logprobs=asked, **options) for asked in (None, 0))
    assert (once.logprob, once.usage.requests) == (None, 1)
    assert on_demand.text.split()[:6] == always.text.split()[:6] != once.text.split()[:6]  # Later ties fall either way.
    assert on_demand.satisfied
