"""`RemoteProvider(client)`, with real clients of the openai package."""

import itertools

import openai
import pytest

from blackbox_adapters import RemoteProvider
from blackbox_mcts import InputError, ProviderError, generate
from fake_chat import FakeChat
from fake_server import failure
from fakes import chat


def last_request(server, client, **options):
    with RemoteProvider(client, **options) as model:
        assert generate(chat(), model, seed=0).text == "Yes."
    path, headers = server.seen[-1]
    return path, {name.lower(): value for name, value in headers.items()}


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_clients_address_key_headers_and_query_are_used(kind, monkeypatch):
    monkeypatch.setenv("BLACKBOX_MCTS_API_KEY", "sk-for-another-host")
    extras = {"default_headers": {"X-Team": "blue"}, "default_query": {"region": "eu", "fast": True}}
    with FakeChat("Yes.") as server:
        path, headers = last_request(server, kind(base_url=f"{server.url}/llm", api_key="sk-1", project="p", **extras))
    assert path == "/llm/chat/completions?region=eu&fast=true"
    assert (headers["authorization"], headers["x-team"], headers["openai-project"]) == ("Bearer sk-1", "blue", "p")
    assert not any("stainless" in name or name == "openai-organization" for name in headers)
    assert "another-host" not in str(server.seen)


def test_arguments_win_over_the_client():
    with FakeChat("Yes.") as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="sk-1", default_headers={"X-Team": "blue"})
        _, headers = last_request(server, client, api_key="sk-2", headers={"x-team": "red"})
    assert (headers["authorization"], headers["x-team"]) == ("Bearer sk-2", "red")


@pytest.mark.parametrize(("of_the_client", "of_ours"), [({"azure_deployment": "d"}, {}), ({}, {"model": "d"})])
@pytest.mark.parametrize(
    ("credential", "sent"),
    [
        ({"api_key": "k"}, {"api-key": "k"}),
        ({"api_key": lambda: "k"}, {"api-key": "k"}),
        ({"azure_ad_token": "t"}, {"authorization": "Bearer t"}),
        ({"azure_ad_token_provider": lambda: "t"}, {"authorization": "Bearer t"}),
    ],
)
def test_an_azure_client(of_the_client, of_ours, credential, sent):
    with FakeChat("Yes.") as server:
        client = openai.AzureOpenAI(azure_endpoint=server.url, api_version="v", **of_the_client, **credential)
        path, headers = last_request(server, client, **of_ours)
    assert path == "/openai/deployments/d/chat/completions?api-version=v"
    assert {name: value for name, value in headers.items() if name in ("api-key", "authorization")} == sent


def test_a_key_that_expires_is_fetched_for_every_request_and_never_shown():
    numbers = itertools.count()

    async def fresh_key():
        return f"sk-fresh-{next(numbers)}"

    with FakeChat("", before=lambda _: failure(401, f"bad {server.seen[-1][1]['Authorization']}")) as server:
        model = RemoteProvider(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=fresh_key))
        with model, pytest.raises(ProviderError, match=r"bad Bearer \*\*\*"):
            generate(chat(), model, seed=0)
    assert len({headers["Authorization"] for _, headers in server.seen}) == len(server.seen) > 1


def test_a_function_for_a_key_that_fails_is_named_without_its_words():
    def broken():
        raise RuntimeError("the vault refused sk-secret")

    with FakeChat("") as server, RemoteProvider(openai.OpenAI(base_url=server.url, api_key=broken)) as model:  # noqa: SIM117
        with pytest.raises(ProviderError, match="raised RuntimeError") as raised:
            generate(chat(), model, seed=0)
    assert ("sk-secret" in str(raised.value), server.seen) == (False, [])


def test_what_is_no_usable_client_is_refused():
    with pytest.raises(InputError, match="deployment's name as the model"):
        RemoteProvider(openai.AzureOpenAI(azure_endpoint="http://127.0.0.1:1", api_version="v", api_key="k"))
    with pytest.raises(InputError, match="pass a string, or a client"):
        RemoteProvider(8080)
