"""The two promises: what was written for a release still runs, and what was stored with it still opens."""

import json
import runpy
import shutil
import sys
from itertools import filterfalse

import pytest

import blackbox_adapters
import releases
from blackbox_mcts import Capabilities, GeDiProvider, LogitProvider, Scorer, Verdict, generate
from blackbox_mcts.cli.flags import build_parser
from blackbox_mcts.testing import check_provider, check_scorer
from fake_server import FakeServer
from fakes import DATA, Table, each_method, toy_score
from pages import PAGES_THAT_RUN, SERVER, arguments_of, blocks, shell_lines
from processes import serving
from real_servers import GPT2, SMOLLM2

# CHANGELOG.md has the upgrade step for each.
DELIBERATE_BREAKS = {"MCTS.fallback", "MCTS(fallback=)"}
NEWEST = DATA / "releases/a19e916"


@pytest.fixture(params=sorted((DATA / "releases").iterdir()), ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param / "stored", tmp_path / "stored"))
    return request.param


def pages_of(release):
    return sorted((release / "docs").iterdir())


def is_still_in_the_manual(page):
    """`test_docs.py` runs today's examples, and a model is slow."""
    today = [block for name in PAGES_THAT_RUN for block in blocks(name, "python")]
    return set(blocks(page, "python")) <= set(today)


def lines_of(file):
    with open(file) as opened:
        return list(map(json.loads, opened))


def names_of(release, *, flags):
    names = json.loads((release / "names.json").read_text())
    return {name: form for name, form in names.items() if (" " in name) == flags}


def broken_calls(name, before, now):
    """The ways to call `name` that the parameters `before` allowed, and those `now` do not."""
    by_place = [parameter for parameter, kind, _ in now if kind.startswith("POSITIONAL")]
    by_name = [parameter for parameter, kind, _ in now if kind != "POSITIONAL_ONLY"]
    for place, (parameter, kind, _) in enumerate(before):
        if kind.startswith("POSITIONAL") and place >= len(by_place):
            yield f"{name}({parameter})"
        if kind != "POSITIONAL_ONLY" and parameter not in by_name:
            yield f"{name}({parameter}=)"
    needed = [(parameter, kind) for parameter, kind, is_optional in before if not is_optional]
    places_needed = sum(kind.startswith("POSITIONAL") for _, kind in needed)
    for place, (parameter, kind, is_optional) in enumerate(now):
        was_needed = place < places_needed if kind.startswith("POSITIONAL") else parameter in dict(needed)
        if not is_optional and not was_needed:
            yield f"{name} without {parameter}"


def test_every_documented_call_is_still_possible(release):
    now, before = releases.functions(), names_of(release, flags=False)
    broken = before.keys() - now
    for name in before.keys() & now:
        if before[name] is not None:
            broken.update(broken_calls(name, before[name], now[name]))
    assert len(before) > 50
    assert broken - DELIBERATE_BREAKS == set()


def test_every_flag_is_still_taken(release):
    now = releases.flags()
    old = names_of(release, flags=True)
    assert len(old) > 100
    for name, (takes_a_value, choices) in old.items():
        assert now[name][0] == takes_a_value, name
        assert not now[name][1] or (choices and set(choices) <= set(now[name][1])), name


def test_its_documented_commands_still_parse(release):
    lines = [line for page in pages_of(release) for line in shell_lines(page)]
    commands = [arguments_of(line) for line in lines if line.startswith(("blackbox", "scripts/run"))]
    assert len(commands) > 8
    for words in commands:
        assert build_parser().parse_args(words).command == words[0]


def test_its_documented_python_still_runs(release, tmp_path, monkeypatch, gpt2, smollm2, positive, chat_url):
    def loaded(name=GPT2):
        return smollm2 if name == SMOLLM2 else gpt2

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(blackbox_adapters, "TransformersProvider", loaded)
    monkeypatch.setattr(blackbox_adapters, "ClassifierScorer", lambda label: positive)
    with serving("--url", chat_url, "--max-tokens=20", "--seed=0") as url:
        for page in filterfalse(is_still_in_the_manual, pages_of(release)):
            # A page's blocks build on one another, and one of them imports nothing.
            names = {"__name__": "example", "GeDiProvider": GeDiProvider, "model": gpt2, **vars(blackbox_adapters)}
            for block in blocks(page, "python"):
                exec(block.replace("http://127.0.0.1:8000/v1", url).replace(SERVER, chat_url), names)
    assert len(lines_of("texts.jsonl")) == 2


def test_its_examples_still_run(release, monkeypatch, capsys, llama_url, chat_url):
    printed = {
        "own_provider_and_scorer": "bird",
        "own_method": ": the",
        "gpt2_for_tests": "The soup was",
        "hosted_endpoint": "The hotel room",
        "checked_sums": "checked (",
    }
    monkeypatch.syspath_prepend(release / "examples")  # One imports its neighbour.
    for example in sorted((release / "examples").glob("*.py")):
        is_unchanged = release != NEWEST and example.read_text() == (NEWEST / "examples" / example.name).read_text()
        if example.stem != "logits_server" and not is_unchanged:  # That one serves until it is stopped.
            monkeypatch.setattr(sys, "argv", [example.stem, chat_url if example.stem == "checked_sums" else llama_url])
            runpy.run_path(str(example), run_name="__main__")
            assert printed[example.stem] in capsys.readouterr().out


class OldProvider(LogitProvider):
    """Every method that the first release knew, and no other."""

    async def next_tokens(self, query, /):
        return await Table().next_tokens(query)

    async def sample(self, query, how, /):
        return await Table().sample(query, how)

    async def capabilities(self, meter, /):
        return Capabilities(top_k=12, context=100, max_n=4, continues=True, identity="old")

    async def encode_prompt(self, prompt, /):
        return None

    async def tokenize(self, text, /):
        return None


class OldScorer(Scorer):
    async def score(self, candidates, /):
        return [toy_score(candidate.text) for candidate in candidates]

    def check(self, candidate, /):
        return Verdict.DEAD if "red" in candidate.text else Verdict.MET if "lamp" in candidate.text else Verdict.UNMET

    def suggest(self, candidate, /):
        return [" lamp"]

    def is_complete(self, candidate, /):
        return False

    def reread(self, candidate, /):
        return None


@each_method
def test_a_provider_and_a_scorer_with_only_the_old_methods(method):
    check_provider(OldProvider())
    check_scorer(OldScorer())
    result = generate("blue", OldProvider(), OldScorer(), method=method, max_tokens=8, seed=0)
    assert result.satisfied == ("lamp" in result.text and "red" not in result.text)
    assert result.satisfied or method.name in ("sample", "rerank")


def test_its_half_done_batch_is_finished_by_the_same_command(release, cli):
    before = lines_of("texts.jsonl")
    with FakeServer() as server:
        assert cli(*releases.BATCH, *releases.through(server)).status == 0
    after = lines_of("texts.jsonl")
    assert (after[: len(before)], sorted(line["row"] for line in after)) == (before, list(range(6)))
    assert server.requests == sum(line["usage"]["requests"] for line in after[len(before) :]) > 0


@pytest.mark.slow
def test_its_half_done_evaluation_is_finished_by_the_same_command(release, cli):
    before = lines_of("comparison/texts.jsonl")
    with FakeServer() as server:
        assert cli(*releases.EVALUATE, *releases.through(server)).status == 0
    after = lines_of("comparison/texts.jsonl")
    assert (after[: len(before)], len(before), len(after)) == (before, 6, 12)
    assert server.requests == sum(line["result"]["usage"]["requests"] for line in after[6:])


@pytest.mark.parametrize("command", releases.CACHED, ids=lambda command: command[4])
def test_what_it_cached_is_answered_from_its_cache(release, cli, command):
    with FakeServer() as server:
        outcome = cli(*command, *releases.through(server))
    assert (outcome.status, len(outcome.out.split()), server.requests) == (0, 6, 0)
