"""Local models: the shared keys and values, tokenizers, and classifiers."""

import asyncio
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny_models
from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_adapters.local.kernels import has_fast_bfloat16
from blackbox_adapters.local.next_logits import NextLogits
from blackbox_adapters.local.prefix_cache import Cursor
from blackbox_mcts import MCTS, PPLMCTS, Candidate, InputError, ProviderError, Query, Sample, Sampling, Token, generate
from real_servers import GPT2, SMOLLM2

pytestmark = pytest.mark.slow

TOKENIZER = tiny_models.sentencepiece_tokenizer()
LLAMA = tiny_models.causal()
CHAT = [{"role": "user", "content": "Describe a lighthouse."}]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def plain_logprobs(model, ids):
    with torch.inference_mode():
        return model(torch.tensor([ids], device=model.device)).logits[0, -1].float().log_softmax(-1)


async def assert_agrees_with(model, provider, prompts, tolerance=1e-3):
    """Two rounds, so that the second builds on what the first cached."""
    queries = [Query(prompt) for prompt in prompts]
    for _ in range(2):
        tops = await asyncio.gather(*map(provider.next_tokens, queries))
        longer = []
        for query, top in zip(queries, tops, strict=True):
            ids = [token.id for token in (*await provider.encode_prompt(query.prompt), *query.tokens)]
            expected = plain_logprobs(model, ids)[[token.id for token in top.logprobs]]
            assert list(top.logprobs.values()) == pytest.approx(expected.tolist(), abs=tolerance)
            longer += [Query(query.prompt, tokens=[*query.tokens, token]) for token in list(top.logprobs)[:2]]
        queries = longer


@pytest.mark.parametrize(("name", "fixture"), [(GPT2, "gpt2"), (SMOLLM2, "smollm2")])
async def test_cached_and_batched_values_equal_a_plain_pass(name, fixture, request):
    provider = request.getfixturevalue(fixture)
    before = provider._model.next_logits.computed_tokens
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    await assert_agrees_with(model, provider, ["Zebras graze", "Zebras graze on the open plain", "Quite"])
    assert 6 < provider._model.next_logits.computed_tokens - before <= 12 + 6  # The prompts once, and a token a node.


async def test_bfloat16_is_closer_than_plain_bfloat16_where_logits_are_near_minus_100(gpt2):
    ours = TransformersProvider(dtype="bfloat16", device="cpu")
    plain = transformers.AutoModelForCausalLM.from_pretrained(GPT2, dtype="bfloat16")
    our_error = plain_error = 0
    for prompt in ("The hotel room", "The hotel room was", "Once upon a time, in a", "She said that the results"):
        exact = (await gpt2.next_tokens(Query(prompt))).logprobs
        values = (await ours.next_tokens(Query(prompt, include=exact))).logprobs
        rough = plain_logprobs(plain, [token.id for token in await gpt2.encode_prompt(prompt)])
        our_error += sum(abs(values[token] - value) for token, value in exact.items())
        plain_error += sum(abs(float(rough[token.id]) - value) for token, value in exact.items())
    assert our_error < 0.8 * plain_error


WINDOWED = {"sliding_window": 3, "use_sliding_window": True, "max_window_layers": 1, "head_dim": 8}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("architecture", "settings", "is_cached"),
    [
        ("llama", {"attention_bias": True}, True),
        ("gpt_neox", {}, True),
        *((name, WINDOWED, True) for name in ("mistral", "qwen2", "qwen3", "gemma3_text")),
        ("bloom", {}, False),
        ("mamba", {}, False),
    ],
)
async def test_any_architecture(architecture, settings, is_cached, by_name, device, tmp_path):
    model = tiny_models.causal(architecture, **settings)
    model.save_pretrained(tmp_path)
    provider = TransformersProvider(tmp_path if by_name else model, tokenizer=TOKENIZER, device=device, dtype="float32")
    before = provider._model.next_logits.computed_tokens
    await assert_agrees_with(model, provider, ["The kettle", "The kettle is boiling, it is"])
    assert (0 < provider._model.next_logits.computed_tokens - before < 20) is is_cached


@given(st.lists(st.lists(st.lists(st.integers(3, 5), min_size=1, max_size=8), min_size=1, max_size=6), max_size=5))
def test_a_small_cache_evicts_and_stays_exact(batches):
    next_logits = NextLogits(LLAMA, 12, is_ours=False)
    for batch in batches:
        with torch.inference_mode():
            logprobs = next_logits([(tuple(ids), Cursor()) for ids in batch]).log_softmax(-1)
        assert torch.allclose(logprobs, torch.stack([plain_logprobs(LLAMA, ids) for ids in batch]), atol=1e-3)
        assert next_logits.cache.tokens <= 12 + 6 * 8  # What one batch needs at once is never refused.


async def test_samples_that_outgrow_their_shared_block_stay_exact():
    provider = TransformersProvider(LLAMA, tokenizer=TOKENIZER)
    spans = await provider.sample(Query("a", top_k=0), Sampling(30, length=40, seed=0))
    assert len(provider._model.next_logits.cache._blocks) > 1
    for span in spans:
        ids = [*TOKENIZER.encode("a"), *(step.token.id for step in span.steps)]
        assert span.steps[-1].logprob == pytest.approx(float(plain_logprobs(LLAMA, ids[:-1])[ids[-1]]), abs=1e-3)


@settings(max_examples=10)
@given(st.lists(st.sampled_from([" is", " a", " boiling", " The kettle"]), min_size=1, max_size=12))
def test_guessing_ahead_changes_no_greedy_text_and_spares_passes(words):
    provider, ids = TransformersProvider(LLAMA, tokenizer=TOKENIZER), TOKENIZER.encode("".join(words))
    run, passes = provider._batcher._run, []
    provider._batcher._run = lambda questions: passes.append(len(questions)) or run(questions)
    for _ in range(2):
        passes.clear()
        [span] = asyncio.run(provider.sample(Query("".join(words)), Sampling(1, length=12, seed=0, temperature=0)))
        written = [step.token.id for step in span.steps]
        assert written == [int(plain_logprobs(LLAMA, ids + written[:at]).argmax()) for at in range(len(written))]
    assert len(passes) <= max(2, len(written) // 2)  # The second text is a copy of the first.


async def test_a_text_longer_than_the_cache_is_computed_once():
    provider = TransformersProvider(LLAMA, tokenizer=TOKENIZER, cache_tokens=16)
    before = provider._model.next_logits.computed_tokens
    for seed in range(2):
        await provider.sample(Query(" is" * 100), Sampling(1, length=10, seed=seed))
    assert 100 < provider._model.next_logits.computed_tokens - before <= 102 + 2 * 10


async def test_a_torch_without_the_private_operators_gives_the_same_values(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(torch.ops, "quantized", object())
    monkeypatch.delattr(torch, "_weight_int8pack_mm")
    LLAMA.save_pretrained(tmp_path)
    for dtype in ("float32", "auto", "int8"):
        provider = TransformersProvider(tmp_path, tokenizer=TOKENIZER, dtype=dtype, device="cpu")
        await assert_agrees_with(LLAMA, provider, ["The kettle"], 0.5 if has_fast_bfloat16() else 1e-3)


async def test_weights_in_8_bits_are_rough_and_have_their_own_identity(tmp_path):
    LLAMA.save_pretrained(tmp_path)
    rough, usual = (TransformersProvider(tmp_path, tokenizer=TOKENIZER, dtype=each) for each in ("int8", "auto"))
    await assert_agrees_with(LLAMA, rough, ["The kettle", "a"], 0.5)
    with pytest.raises(AssertionError):
        await assert_agrees_with(LLAMA, rough, ["The kettle", "a"])
    assert (await rough.capabilities(None)).identity != (await usual.capabilities(None)).identity


async def test_a_prompt_longer_than_one_pass():
    await assert_agrees_with(
        LLAMA, TransformersProvider(LLAMA, tokenizer=TOKENIZER), ["a", " is" * 1200, " is" * 600 + "a"], 1e-2
    )


async def test_sampling_follows_the_nucleus():
    provider = TransformersProvider(LLAMA, tokenizer=TOKENIZER)
    probabilities, ids = plain_logprobs(LLAMA, TOKENIZER.encode("a")).exp().sort(descending=True)
    size = int((probabilities.cumsum(0) < 0.3).sum()) + 1
    spans = await provider.sample(Query("a", top_k=0), Sampling(1500, length=1, seed=0, top_p=0.3))
    counts = Counter(span.steps[0].token.id for span in spans)
    assert set(counts) == set(ids[:size].tolist())
    assert counts[int(ids[0])] / 1500 == pytest.approx(float(probabilities[0] / probabilities[:size].sum()), abs=0.04)


async def test_cancelling_one_query_leaves_its_batch_alone():
    provider = TransformersProvider(LLAMA, tokenizer=TOKENIZER)
    dropped, kept = (asyncio.create_task(provider.next_tokens(Query(prompt))) for prompt in "as")
    for _ in range(6):
        await asyncio.sleep(0)
    dropped.cancel()
    assert len((await kept).logprobs) == 20


async def test_sentencepiece_keeps_its_spaces_and_invents_none():
    provider = TransformersProvider(LLAMA, tokenizer=TOKENIZER)
    ids = TOKENIZER.convert_tokens_to_ids(["▁is", "▁boil", "ing", "<0x0A>", "s", "<0xC3>"])
    assert [provider._vocabulary.token(id).data for id in ids] == [b" is", b" boil", b"ing", b"\n", b"s", b"\xc3"]
    for text in (" is boiling\n", "s", "é"):
        assert b"".join(token.data for token in await provider.tokenize(text)) == text.encode()


@pytest.mark.parametrize("prompt", ["Hello", "<s>Hello", "", CHAT])
async def test_exactly_one_start_token(prompt):
    ids = [token.id for token in await TransformersProvider(LLAMA, tokenizer=TOKENIZER).encode_prompt(prompt)]
    assert (ids[0], ids.count(1)) == (1, 1)


async def test_gpt2s_tokens_are_exact_bytes(gpt2):
    assert [token.data for token in await gpt2.tokenize(" 😀")] == [b" \xf0\x9f\x98", b"\x80"]
    top = await gpt2.next_tokens(Query("Thanks for reading!", top_k=3, include=[Token(b"!", id=0)]))
    assert {Token(b"", id=50256, eos=True), Token(b"!", id=0)} <= top.logprobs.keys()


@pytest.mark.parametrize("prompt", ["", " "])
def test_an_empty_prompt_starts_from_the_start_token(gpt2, prompt):
    result = generate(prompt, gpt2, method=MCTS(effort="low"), max_tokens=5, seed=0)
    assert (result.prompt, len(result.tokens)) == (prompt, 5)


def test_a_trailing_space_changes_nothing_but_where_it_is(gpt2):
    spaced, plain = (
        generate(prompt, gpt2, method=Sample(temperature=0), max_tokens=4)
        for prompt in ("For lunch we had ", "For lunch we had")
    )
    assert spaced.prompt + spaced.text == plain.prompt + plain.text


def test_the_context_is_never_passed(gpt2, caplog):
    with pytest.raises(InputError, match=r"1,100 tokens.*1,024; shorten"):
        generate(" a" * 1100, gpt2)
    model = TransformersProvider(tiny_models.causal(max_position_embeddings=8), tokenizer=TOKENIZER)
    result = generate("The kettle", model, method=Sample(), seed=0)
    assert (len(result.tokens) in (4, 5), result.finish_reason) == (True, "length")  # The last may be half a character.
    assert "only 5 more" in caplog.text


async def test_a_chat_template_is_applied_once(smollm2, gpt2):
    ids = [token.id for token in await smollm2.encode_prompt(CHAT)]
    text = transformers.AutoTokenizer.from_pretrained(SMOLLM2).decode(ids)
    assert text.count("<|im_start|>user") == 1
    assert text.endswith("<|im_start|>assistant\n")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    result = generate(question, smollm2, method=PPLMCTS(simulations=2, repetition_penalty=1), max_tokens=30)
    assert (result.text, result.finish_reason) == ("The capital of France is Paris.", "eos")
    with pytest.raises(InputError, match="as a string"):
        generate(CHAT, gpt2)


@pytest.mark.parametrize(
    ("labels", "label", "index"),
    [
        (["NEGATIVE", "POSITIVE"], "positive", 1),
        (["positive", "negative"], "Positive", 0),
        (["LABEL_0", "LABEL_1"], "LABEL_1", 1),
    ],
)
async def test_a_label_is_found_by_name(labels, label, index):
    model = tiny_models.classifier(labels)
    [score] = await ClassifierScorer(model, label, tokenizer=TOKENIZER).score([Candidate(" is", prompt="The kettle")])
    assert score == pytest.approx(
        model(**TOKENIZER("The kettle is", return_tensors="pt")).logits.softmax(-1)[0, index].item(), abs=1e-5
    )


def test_a_label_is_never_guessed():
    with pytest.raises(InputError, match="no label 'positive'; pass one of LABEL_0, LABEL_1"):
        ClassifierScorer(tiny_models.classifier(["LABEL_0", "LABEL_1"]), "positive", tokenizer=TOKENIZER)


def test_a_model_without_a_trained_head_is_refused():
    with pytest.raises(InputError, match="would be random"):
        ClassifierScorer(GPT2, "LABEL_0")


async def test_what_a_classifier_reads(positive):
    awful = "This is awful, dreadful and boring. "
    candidates = [
        Candidate("It is a film.", prompt=awful),
        Candidate("It is a film.", prompt=awful, chat=True),
        Candidate("It is a film."),
        Candidate("I love it, it is wonderful. " * 80, prompt=awful * 200),
    ]
    whole, reply, alone, long = await positive.score(candidates)
    assert whole < 0.1
    assert reply == pytest.approx(alone)
    assert long > 0.9
    assert [whole] == pytest.approx(await positive.score(candidates[:1]), abs=1e-4)


async def test_the_default_precision_stays_near_float32(gpt2, positive):
    tolerance = 0.5 if has_fast_bfloat16() else 0.02
    exact = (await gpt2.next_tokens(Query("The hotel room was"))).logprobs
    top = await TransformersProvider(device="cpu").next_tokens(Query("The hotel room was", include=exact))
    assert {token: top.logprobs[token] for token in exact} == pytest.approx(exact, abs=tolerance)
    texts = [Candidate("It was a film"), Candidate("It was, all in all, an ordinary day")]
    quick = await ClassifierScorer(label="positive", device="cpu").score(texts)
    assert quick == pytest.approx(await positive.score(texts), abs=tolerance / 5)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "electra"])
async def test_a_classifier_that_we_load_gives_the_plain_scores(architecture, device, tmp_path):
    model = tiny_models.classifier(["no", "yes"], architecture)
    model.save_pretrained(tmp_path)
    texts = ["a", "The kettle is boiling", "The kettle is", "The kettle is boiling is"]
    scorer = ClassifierScorer(tmp_path, "yes", tokenizer=TOKENIZER, device=device, dtype="float32")
    plain = [model(**TOKENIZER(text, return_tensors="pt")).logits.softmax(-1)[0, 1].item() for text in texts]
    assert await scorer.score(list(map(Candidate, texts))) == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mamba"])
def test_a_search_on_models_in_the_default_precision(architecture, device, tmp_path):
    tiny_models.causal(architecture).save_pretrained(tmp_path / "model")
    tiny_models.classifier(["no", "yes"]).save_pretrained(tmp_path / "guide")
    model = TransformersProvider(tmp_path / "model", tokenizer=TOKENIZER, device=device)
    guide = ClassifierScorer(tmp_path / "guide", "yes", tokenizer=TOKENIZER, device=device)
    ours, plain = (
        sum(generate("The kettle", model, guide, method=method, max_tokens=8, seed=seed).score for seed in range(3))
        for method in (MCTS(), Sample())
    )
    assert ours > plain


def with_room_for(model, tokens):
    def check(_, arguments, options):
        if options["input_ids"].numel() > tokens:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(check, with_kwargs=True)
    return model


async def test_running_out_of_memory_halves_the_batch():
    provider = TransformersProvider(tiny_models.causal(), tokenizer=TOKENIZER)
    with_room_for(provider._model.next_logits._decoder._model, 5)
    await assert_agrees_with(LLAMA, provider, list("abcdefghijkl"))
    with pytest.raises(ProviderError, match="out of memory for a single text"):
        await provider.next_tokens(Query("a rather long prompt"))

    texts, labels = list(map(Candidate, "abcdefghijkl")), ["no", "yes"]
    tight, roomy = with_room_for(tiny_models.classifier(labels), 10), tiny_models.classifier(labels)
    scores = [await ClassifierScorer(model, "yes", tokenizer=TOKENIZER).score(texts) for model in (tight, roomy)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)


@NO_GPU
async def test_running_out_of_real_cuda_memory():
    provider = TransformersProvider(tiny_models.causal(vocab_size=2**20), tokenizer=TOKENIZER, device="cuda")
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 2**28  # The logits of 128 rows take twice this.
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.get_device_properties().total_memory)
    try:
        assert len(await provider.sample(Query("a", top_k=0), Sampling(128, length=2, seed=0))) == 128
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


async def test_closing_frees_the_keys_and_values():
    async with TransformersProvider(LLAMA, tokenizer=TOKENIZER) as provider:
        first = await provider.next_tokens(Query("The kettle"))
    assert provider._model.next_logits.cache.tokens == 0
    assert (await provider.next_tokens(Query("The kettle"))).logprobs == pytest.approx(first.logprobs, abs=1e-5)
