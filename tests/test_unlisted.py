"""Top lists on demand, where they slow the server down."""

import zlib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from blackbox_mcts import Ban, Budget, Forbid, Keywords, Step, Token, TopTokens, generate
from fakes import Says, chat

WORDS = st.sampled_from([" the", " sea", " was", " dark", " Oslo", " Rome", " 17", ",", " ant", "ler", ".", "\n"])
REPLIES = st.dictionaries(st.lists(WORDS, max_size=30).map(tuple), st.floats(0.1, 1), min_size=1, max_size=6)
RULES = [Ban(["dark"]), Ban(["Oslo", "the sea"]), Ban(["antler"], on_fail="redact"), Forbid(r"\d+")]
STORMS = {"The sea was dark and wide.": 3, "The sea was grey and wide.": 1}


class SlowLists(Says):
    def __init__(self, replies, *, takes_dictation=True):
        super().__init__(replies)
        self._takes_dictation, self.listed = takes_dictation, []

    async def capabilities(self, meter):
        return replace(await super().capabilities(meter), slow_top_lists=True)

    async def stream(self, query, how):
        self.listed.append(not how.skips_logprobs)
        if dictated := query.hints.dictated if self._takes_dictation else ():
            for at, token in enumerate(dictated):
                top = self._top([*query.tokens, *dictated[:at]])
                yield Step(token, logprob=top.logprobs[token], top=top)
        else:
            async for step in super().stream(query, how):
                yield Step(step.token) if how.skips_logprobs else step

    def _top(self, tokens):
        top = super()._top(tokens).logprobs
        return TopTokens({Token(each.data, id=zlib.crc32(each.data), eos=each.eos): top[each] for each in top})


@given(REPLIES, st.sampled_from(RULES), st.integers(0, 99), st.sampled_from([None, 0]), st.booleans())
def test_the_text_does_not_depend_on_when_the_lists_are_fetched(replies, rule, seed, temperature, takes_dictation):
    options = {"seed": seed, "temperature": temperature, "max_tokens": 40}
    on_demand = generate(chat(), SlowLists(replies, takes_dictation=takes_dictation), rule, **options)
    always = generate(chat(), SlowLists(replies), rule, logprobs=0, **options)
    assert (on_demand.text, on_demand.satisfied) == (always.text, always.satisfied)


def test_a_reply_that_breaks_nothing_takes_one_request_and_no_list():
    model = SlowLists(STORMS)
    result = generate(chat(), model, Ban(["tapestry"]), temperature=0)
    assert (result.text, result.satisfied, model.listed) == ("The sea was dark and wide.", True, [False])


def test_a_repair_fetches_its_lists_in_one_request():
    model = SlowLists(STORMS)
    result = generate(chat(), model, Ban(["dark"]), temperature=0)
    assert (result.text, model.listed[:2], len(model.listed)) == ("The sea was grey and wide.", [False, True], 3)


def test_lists_come_with_the_draft_while_faults_are_frequent():
    model = SlowLists(STORMS)
    for _ in range(12):
        generate(chat(), model, Ban(["dark"]), temperature=0)
    model.listed.clear()
    generate(chat(), model, Ban(["dark"]), temperature=0)
    assert model.listed == [True, True]


def test_lists_come_with_the_draft_where_the_prompt_is_dear():
    model = SlowLists(STORMS)
    generate(chat("Describe the sea. " * 500), model, Ban(["dark"]), temperature=0)
    assert model.listed == [True, True]


@pytest.mark.parametrize(
    ("scorer", "options"),
    [(Ban(["dark"]), {"budget": Budget(max_requests=9)}), (Ban(["dark"]), {"logprobs": 0}), (Keywords(["grey"]), {})],
)
def test_lists_come_with_the_draft_where_requests_are_capped_or_more_reads_them(scorer, options):
    model = SlowLists(STORMS)
    assert generate(chat(), model, scorer, temperature=0, **options).satisfied
    assert all(model.listed)
