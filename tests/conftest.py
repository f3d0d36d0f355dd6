import json
import os
import random
import secrets

import pytest
from hypothesis import settings

import real_servers
from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_adapters.remote import transport
from blackbox_mcts.cli.main import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # More threads than cores make a model many times slower.
    for name in ("OMP_NUM_THREADS", "LLAMA_ARG_THREADS"):
        os.environ.setdefault(name, str(max(1, os.cpu_count() // int(workers))))


@pytest.fixture(scope="session")
def gpt2():
    return TransformersProvider(real_servers.GPT2, device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def smollm2():
    return TransformersProvider(real_servers.SMOLLM2, device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def positive():
    return ClassifierScorer(label="positive", device="cpu", dtype="float32")


@pytest.fixture(scope="session")
def llama_url():
    with real_servers.llama_server(real_servers.GPT2) as url:
        yield url


@pytest.fixture(scope="session")
def chat_url():
    with real_servers.llama_server(real_servers.SMOLLM2) as url:
        yield url


@pytest.fixture(scope="session", autouse=True)
def short_backoff():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transport, "_BACKOFF", lambda state: 0.001)
        patch.setattr(transport, "_JITTER", lambda state: 0.0)
        patch.delenv("BLACKBOX_MCTS_API_KEY", raising=False)
        yield


@pytest.fixture(autouse=True)
def repeatable_fresh_seeds(monkeypatch):
    """A run with no seed draws one. Here the draws repeat, unless TEST_SEED asks for others."""
    monkeypatch.setattr(secrets, "randbits", random.Random(os.environ.get("TEST_SEED", "0")).getrandbits)


class Outcome:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        return Outcome(main(list(map(str, arguments))), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def toy_scorer_flag(tmp_path_factory):
    file = tmp_path_factory.mktemp("scorer") / "mine.py"
    file.write_text("def lamps(text):\n    return 1 - 0.4 ** text.count('lamp')\n")
    return f"--scorer={file}:lamps"


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that the workers end at about the same time."""
    for item in items:
        if {"gpt2", "smollm2", "positive", "llama_url", "chat_url"} & set(item.fixturenames):
            item.add_marker("slow")
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


def pytest_ignore_collect(collection_path, config):
    """The quick tier does not wait for the imports of files that it has no test in."""
    is_a_module = collection_path.suffix == ".py" and config.option.markexpr == "not slow"
    return (is_a_module and "\npytestmark = pytest.mark.slow" in collection_path.read_text(encoding="utf-8")) or None
