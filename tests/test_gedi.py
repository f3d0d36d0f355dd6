import math

import pytest

import real_servers
from blackbox_mcts import Budget, GeDiProvider, InputError, Query, Sample, Token, generate
from fakes import Table, each_method

CODES = {"glad": "glad:", "grim": "grim:"}
WORDS = {" sun": 0.2, " rain": 0.5, " day": 0.3}
BY_CLASS = {"glad": {" sun": 0.6, " rain": 0.1, " day": 0.3}, "grim": {" sun": 0.1, " rain": 0.6, " day": 0.3}}


def logs(probabilities):
    return {word: math.log(p) for word, p in probabilities.items()}


def toy(label="glad", **settings):
    base, conditional = Table(lambda text: logs(WORDS)), Table(lambda text: logs(BY_CLASS[text[:4]]))
    return GeDiProvider(base, conditional, codes=CODES, label=label, **settings), base, conditional


async def test_the_posterior_is_a_softmax_of_mean_log_likelihoods():
    provider, _, _ = toy(weight=2)
    top = await provider.next_tokens(Query("A", tokens=[Token(b" rain")]))

    def score(word):
        glad, grim = (math.sqrt(own[" rain"] * own[word]) for own in BY_CLASS.values())
        return WORDS[word] * (glad / (glad + grim)) ** 2

    expected = {word: score(word) / sum(map(score, WORDS)) for word in WORDS}
    assert {token.text: value for token, value in top.logprobs.items()} == pytest.approx(logs(expected))


@pytest.mark.parametrize(
    ("label", "weight", "text"), [("glad", 30, " sun"), ("grim", 30, " rain"), ("glad", 0, " rain")]
)
def test_it_tilts_towards_the_label(label, weight, text):
    provider, base, conditional = toy(label, weight=weight)
    result = generate("A", provider, method=Sample(temperature=0), max_tokens=3)
    assert result.text == 3 * text
    assert (len(base.queries), len(conditional.queries), result.usage.requests) == (3, 6, 9)


@each_method
def test_it_runs_under_every_search_within_a_cap(method):
    provider, base, conditional = toy(weight=3)
    result = generate("A", provider, lambda text: 0.9, method=method, max_tokens=6, budget=Budget(max_requests=60))
    assert result.text
    assert len(base.queries) + len(conditional.queries) <= result.usage.requests <= 60


async def test_it_equals_plain_forward_passes_of_a_real_model(gpt2):
    import torch  # Here, so that the quick tier need not wait for it.
    from transformers import AutoModelForCausalLM, AutoTokenizer

    codes = {"good": "A glowing review:\n", "bad": "An angry review:\n"}
    provider = GeDiProvider(gpt2, gpt2, codes=codes, label="good", candidates=8)
    top = await provider.next_tokens(Query("The room was", top_k=8))
    tokenizer = AutoTokenizer.from_pretrained(real_servers.GPT2)
    model = AutoModelForCausalLM.from_pretrained(real_servers.GPT2)
    prompt, ids = tokenizer.encode("The room was"), [token.id for token in top.logprobs]

    def mean_logprob(code):
        with torch.no_grad():
            rows = model(torch.tensor([tokenizer.encode(code) + prompt])).logits[0, -4:].log_softmax(-1)
        return (rows[range(3), prompt].sum() + rows[3, ids]) / 4

    posterior = torch.stack([mean_logprob(code) for code in codes.values()]).log_softmax(0)[0]
    expected = (model(torch.tensor([prompt])).logits[0, -1, ids] + 30 * posterior).log_softmax(0)
    assert list(top.logprobs.values()) == pytest.approx(expected.tolist(), abs=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"codes": {"a": "x"}, "label": "a"}, "two or more"), ({"codes": CODES, "label": "calm"}, "glad, grim")],
)
def test_wrong_settings_name_the_remedy(settings, cause):
    with pytest.raises(InputError, match=cause):
        GeDiProvider(Table(), Table(), **settings)
