"""The two promises: what was written for a release still runs, and what was stored with it still opens."""

import json
import runpy
import shutil
import sys

import pytest

import blackbox_adapters
import releases
from blackbox_mcts import Capabilities, GeDiProvider, LogitProvider, Scorer, Verdict, generate
from blackbox_mcts.cli.flags import build_parser
from blackbox_mcts.testing import check_provider, check_scorer
from fake_server import FakeServer
from fakes import DATA, Table, each_method, toy_score
from pages import arguments_of, blocks, shell_lines
from processes import serving


@pytest.fixture(params=sorted((DATA / "releases").iterdir()), ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param / "stored", tmp_path / "stored"))
    return request.param


def pages_of(release):
    return sorted((release / "docs").iterdir())


def lines_of(file):
    with open(file) as opened:
        return list(map(json.loads, opened))


def test_every_call_that_was_possible_still_is(release):
    now = releases.functions()
    for name, before in json.loads((release / "names.json").read_text()).items():
        if " " in name:
            continue
        kinds = {each: kind for each, kind, _ in now[name]}
        for place, (each, kind, _) in enumerate(before):
            if kind.startswith("POSITIONAL"):
                assert now[name][place][1].startswith(("POSITIONAL", "VAR_POSITIONAL")), (name, each)
            if kind == "POSITIONAL_OR_KEYWORD":
                assert now[name][place][:2] == [each, kind], (name, each)
            if kind == "KEYWORD_ONLY":
                assert kinds.get(each) in ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"), (name, each)
        needed = [{each for each, _, is_optional in own if not is_optional} for own in (now[name], before)]
        assert needed[0] <= needed[1], name


def test_every_flag_is_still_taken(release):
    now = releases.flags()
    old = {name: own for name, own in json.loads((release / "names.json").read_text()).items() if " " in name}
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


def test_its_documented_python_still_runs(release, tmp_path, monkeypatch, gpt2, positive):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(blackbox_adapters, "TransformersProvider", lambda *name: gpt2)
    monkeypatch.setattr(blackbox_adapters, "ClassifierScorer", lambda label: positive)
    with FakeServer() as model, serving("--url", model.url, "--api=openai") as url:
        for block in (each for page in pages_of(release) for each in blocks(page, "python")):
            names = {
                "GeDiProvider": GeDiProvider,
                "model": gpt2,
                **vars(blackbox_adapters),
            }  # One block imports nothing.
            exec(block.replace("http://127.0.0.1:8000/v1", url), names)
    assert len(lines_of("texts.jsonl")) == 2


def test_its_examples_still_run(release, monkeypatch, capsys, llama_url):
    starts = {"own_provider_and_scorer": "bird", "gpt2_for_tests": "The soup was", "hosted_endpoint": "The hotel room"}
    for name, words in starts.items():
        monkeypatch.setattr(sys, "argv", [name, llama_url])
        runpy.run_path(str(release / "examples" / f"{name}.py"), run_name="__main__")
        assert words in capsys.readouterr().out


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
        return [toy_score(each.text) for each in candidates]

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
    assert (after[: len(before)], sorted(each["row"] for each in after)) == (before, list(range(6)))
    assert server.requests == sum(each["usage"]["requests"] for each in after[len(before) :]) > 0


@pytest.mark.slow
def test_its_half_done_evaluation_is_finished_by_the_same_command(release, cli):
    before = lines_of("comparison/texts.jsonl")
    with FakeServer() as server:
        assert cli(*releases.EVALUATE, *releases.through(server)).status == 0
    after = lines_of("comparison/texts.jsonl")
    assert (after[: len(before)], len(before), len(after)) == (before, 6, 12)
    assert server.requests == sum(each["result"]["usage"]["requests"] for each in after[6:])


@pytest.mark.parametrize("command", releases.CACHED, ids=lambda command: command[4])
def test_what_it_cached_is_answered_from_its_cache(release, cli, command):
    with FakeServer() as server:
        outcome = cli(*command, *releases.through(server))
    assert (outcome.status, len(outcome.out.split()), server.requests) == (0, 6, 0)
