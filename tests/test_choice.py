import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import Ban, Choice, InputError, generate
from fake_server import FakeServer
from fakes import Says, chat, each_method

TEAMS = Choice(["billing", "shipping"])


@pytest.mark.parametrize("streams", [True, False])
def test_one_request_where_the_top_list_settles_it(streams):
    model = Says({("shipping",): 0.4, ("billing",): 0.3, (" Billing",): 0.2, ("BILLING", "."): 0.1}, streams=streams)
    result = generate(chat(), model, TEAMS)
    assert (result.value, result.text, result.usage.requests, result.bounded) == ("billing", "billing", 1, ())
    assert result.probabilities == pytest.approx({"billing": 0.6, "shipping": 0.4})


def test_the_greedy_token_may_lead_elsewhere():
    model = Says({"New York": 0.32, "New Jersey": 0.28, "Boston": 0.4})
    result = generate(chat(), model, Choice(["New York", "New Jersey", "Boston"]))
    assert (result.value, result.usage.requests) == ("Boston", 1)
    assert list(result.probabilities.values()) == pytest.approx([0.4, 0.32, 0.28])


def test_one_label_is_the_start_of_another():
    model = Says({"good.": 0.25, "good": 0.2, "good enough": 0.35, "goodness": 0.2})
    assert generate(chat(), model, Choice(["good enough", "good"])).probabilities == pytest.approx(
        {"good": 0.45 / 0.8, "good enough": 0.35 / 0.8}
    )


def test_a_start_that_could_win_is_followed_and_one_that_cannot_is_called_bounded():
    model = Says({("ship", "ping"): 0.3, ("ship", "wreck"): 0.25, ("bill", "ing"): 0.35, ("ret", "urns"): 0.1})
    result = generate(chat(), model, Choice(["billing", "shipping", "returns"]))
    assert (result.value, result.usage.requests, result.bounded) == ("billing", 2, ("returns",))


@given(
    st.dictionaries(
        st.tuples(st.sampled_from(["a", "ab", "abc", "b", "a b"]), st.integers(0, 3), st.booleans()),
        st.integers(1, 99),
        min_size=1,
    )
)
def test_the_label_of_greatest_total_probability_wins_however_it_is_cut_or_cased(weights):
    replies, totals = {}, {}
    for (label, cut, loud), weight in weights.items():
        text = label.upper() if loud else label
        tokens = tuple(text) if cut else (*text, ".")
        replies[tokens] = replies.get(tokens, 0) + weight
        totals[label] = totals.get(label, 0) + weight
    result = generate(chat(), Says(replies), Choice(["a", "ab", "abc", "b", "a b"]))
    assert totals[result.value] == max(totals.values())
    assert sum(result.probabilities.values()) == pytest.approx(1)


@pytest.mark.parametrize("reply", ["**{}**", "<think>Hm, shipping?</think>\n{}", "That is a case for {}, I think."])
def test_the_label_is_found_after_marks_thoughts_or_an_introduction(reply):
    result = generate(chat(), Says({reply.format("billing"): 0.7, reply.format("shipping"): 0.3}), TEAMS)
    assert (result.text, result.usage.requests, result.probabilities["billing"]) == ("billing", 1, pytest.approx(0.7))


def test_the_answer_after_an_introduction_outweighs_a_label_that_few_replies_start_with():
    model = Says({"It is shipping.": 0.6, "It is billing.": 0.1, ("billing",): 0.3})
    result = generate(chat(), model, Choice(["billing", "shipping", "returns"]))
    assert (result.value, result.usage.requests) == ("shipping", 1)


def test_an_article_is_not_taken_for_the_start_of_a_label():
    model = Says({(" joy",): 0.4, (" anger",): 0.3, (" a", " mix"): 0.3})
    result = generate(chat(), model, Choice(["anger", "joy"]))
    assert (result.probabilities, result.usage.requests) == (pytest.approx({"joy": 4 / 7, "anger": 3 / 7}), 1)


def test_other_scorers_have_their_say():
    model = Says({("billing",): 0.7, ("shipping",): 0.3})
    assert generate(chat(), model, TEAMS * Ban(["billing"])).value == "shipping"
    assert generate(chat(), model, TEAMS * (lambda text: 0.9 if "ship" in text else 0.1)).value == "shipping"


def test_a_label_that_the_model_never_offered_is_listed_as_ours():
    result = generate(chat(), Says("No idea."), TEAMS)
    assert (result.value, result.probabilities, result.forced) == ("billing", None, [(0, 7)])


@each_method
def test_every_method_gives_a_label(method):
    assert (
        generate(chat(), Says({"Shipping, surely.": 0.99, "billing": 0.01}), TEAMS, method=method, seed=0).value
        == "shipping"
    )


def test_the_flag(cli):
    with FakeServer(lambda text: {" yes": math.log(0.3), " no": math.log(0.6)}) as server:
        outcome = cli("generate", "Is it?", "--url", server.url, "--choices", "yes, no, maybe", "--json")
    assert outcome.json["probabilities"] == pytest.approx({"no": 2 / 3, "yes": 1 / 3, "maybe": 0})
    assert (outcome.json["value"], outcome.json["bounded"][-1], "bound" in outcome.err) == ("no", "maybe", True)


@pytest.mark.parametrize("labels", [[], ["a"], ["a", " "], ["Yes", "yes"], "ab"])
def test_wrong_labels(labels):
    with pytest.raises(InputError):
        Choice(labels)
