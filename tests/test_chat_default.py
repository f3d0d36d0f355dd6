"""The command line asks a chat model as a chat, and what was stored keeps the way in which it was begun."""

import json

import pytest

from blackbox_adapters import RemoteProvider
from blackbox_adapters.model_names import names_a_chat_model
from blackbox_mcts import generate
from fake_server import FakeServer
from fakes import chat

REPLY = {"choices": [{"message": {"content": "A lamp."}, "finish_reason": "stop"}]}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.txt").write_text("red\nblue\n")
    with FakeServer(routes={"/v1/chat/completions": REPLY}) as running:
        running.flags = ["--url", running.url, "--model=Tiny-Instruct", "--max-tokens=4", "--seed=0"]
        yield running


def chats_among(server):
    return ["messages" in body for body in server.bodies]


def test_the_names_of_chat_models():
    chats = [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "google/gemma-3-1b-it",
        "m/Llama-2-7b-chat.Q4_0.gguf",
        "x:1b-instruct",
    ]
    others = ["Qwen/Qwen2.5-0.5B", "/home/chat/gpt2/", "bitnet", "gpt-3.5-turbo-instruct", None]
    assert list(filter(names_a_chat_model, chats + others)) == chats


@pytest.mark.parametrize(
    ("flags", "prompt"),
    [
        ([], chat("red")),
        (["--no-chat"], "red"),
        (["--model=Tiny"], "red"),
        (["--model=Tiny", "--chat"], chat("red")),
        (["--cache=new.db"], chat("red")),
    ],
)
def test_the_name_decides_unless_a_flag_does(cli, server, flags, prompt):
    assert cli("generate", "red", *server.flags, *flags, "--json").json["prompt"] == prompt
    assert set(chats_among(server)) == {prompt != "red"}


@pytest.mark.parametrize(("begun_with", "is_a_chat"), [([], True), (["--no-chat"], False)])
def test_a_batch_goes_on_as_it_was_begun(cli, server, tmp_path, begun_with, is_a_chat):
    command, out = ["batch", "prompts.txt", "--out=out.jsonl", *server.flags], tmp_path / "out.jsonl"
    assert cli(*command, *begun_with).status == 0
    out.write_text(out.read_text().splitlines(keepends=True)[0])
    assert cli(*command).status == 0
    assert (len(out.read_text().splitlines()), set(chats_among(server))) == (2, {is_a_chat})
    # Earlier releases stored no such key for a prompt that they continued.
    assert ("chat" in json.loads((tmp_path / "out.jsonl.state/settings.json").read_text())["settings"]) == is_a_chat


@pytest.mark.parametrize(("begun_with", "is_a_chat"), [([], True), (["--no-chat"], False)])
def test_an_evaluation_goes_on_as_it_was_begun(cli, server, monkeypatch, begun_with, is_a_chat):
    monkeypatch.setattr("blackbox_mcts.cli.evaluate_command._report", lambda *_: None)
    command = ["evaluate", "prompts.txt", "--out=out", "--ban=yak", "--method=sample", "--perplexity-model=none"]
    assert cli(*command, *server.flags, *begun_with, "--every=2").status == 0
    sent = server.requests
    assert cli(*command, *server.flags).status == 0
    assert (server.requests > sent, set(chats_among(server))) == (True, {is_a_chat})


def test_a_cache_of_continued_prompts_is_still_found(cli, server):
    with RemoteProvider(server.url, model="Tiny-Instruct") as provider:
        text = generate("red", provider, max_tokens=4, seed=0, cache="old.db").text
    sent = server.requests
    outcome = cli("generate", "red", *server.flags, "--cache=old.db")
    assert (outcome.out, server.requests, "pass --chat" in outcome.err) == (text + "\n", sent, True)
