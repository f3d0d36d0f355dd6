import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from blackbox_adapters import RemoteProvider
from blackbox_mcts import PPLMCTS, Capabilities, InputError, Query, Rerank, Sample, Sampling, generate
from blackbox_mcts.billing.cache import Cached
from fake_server import FakeServer
from fakes import DATA, Table, each_method, toy_score


class Named(Table):
    async def capabilities(self, meter):
        return Capabilities(identity="toy", samples=True)


@each_method
def test_a_repeated_run_sends_nothing_billed_and_stores_no_key(method, tmp_path):
    def run(seed=0, **options):
        model = RemoteProvider(f"{server.url}?key=url-secret", api_key="sk-secret", **options)
        return generate("red", model, toy_score, method=method, max_tokens=8, seed=seed, cache=tmp_path / "c.db")

    with FakeServer() as server:
        first, again = run(), run()
        assert (again.text, again.logprob, again.usage.requests) == (first.text, first.logprob, 0)
        assert server.requests == first.usage.requests > 0
        assert run(model="another").usage.requests > 0
    assert b"secret" not in (tmp_path / "c.db").read_bytes()


async def test_a_cache_of_format_1_still_opens(tmp_path):
    model = Named()
    async with Cached(model, "toy", shutil.copy(DATA / "cache-v1.sqlite", tmp_path)) as cached:
        top = await cached.next_tokens(Query("red"))
        spans = await cached.sample(Query("red"), Sampling(2, length=2, seed=0))
    assert model.queries == []
    assert top == await model.next_tokens(Query("red"))
    assert spans == await model.sample(Query("red"), Sampling(2, length=2, seed=0))


def test_other_files_are_refused_and_left_alone(tmp_path):
    notes, other, later = (tmp_path / name for name in ("notes.txt", "other.db", "later.db"))
    notes.write_text("my notes\n" * 200)
    sqlite3.connect(other).execute("CREATE TABLE mine (a)").connection.close()
    shutil.copy(DATA / "cache-v1.sqlite", later)
    sqlite3.connect(later).execute("PRAGMA user_version = 99").connection.close()
    for file, cause in ((notes, "not a database"), (other, "another program"), (later, "later release")):
        before = file.read_bytes()
        with pytest.raises(InputError, match=cause):
            generate("red", Named(), method=Sample(), cache=file)
        assert file.read_bytes() == before
    with pytest.raises(InputError, match="identity"):
        generate("red", Table(), cache=tmp_path / "new.db")


@pytest.mark.slow
def test_several_processes_and_a_kill(tmp_path):
    file = tmp_path / "shared.db"
    with FakeServer(delay=0.005) as server:
        command = [sys.executable, "-m", "blackbox_mcts", "generate", "red", "--url", server.url, "--cache", file]
        processes = [
            subprocess.Popen([*command, "--method=ppl-mcts"], stdout=subprocess.PIPE, text=True) for _ in range(3)
        ]
        while server.requests < 12 and processes[0].poll() is None:
            time.sleep(0.005)
        processes[0].kill()
        outputs = [process.communicate()[0] for process in processes]
        assert [process.returncode for process in processes] == [-signal.SIGKILL, 0, 0]
        again = generate("red", RemoteProvider(server.url), method=PPLMCTS(), cache=file)
    assert (outputs[1:], again.usage.requests) == ([again.text + "\n"] * 2, 0)


@pytest.mark.parametrize("method", [Sample(), Rerank(pool=3), PPLMCTS(simulations=4)], ids=lambda method: method.name)
def test_a_run_that_the_first_release_cached_sends_nothing(method, tmp_path):
    cache = shutil.copy(DATA / "cache-v1-runs.sqlite", tmp_path)
    assert (
        generate("red", Named(), toy_score, method=method, max_tokens=4, stop="§", seed=0, cache=cache).usage.requests
        == 0
    )
