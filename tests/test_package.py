"""Installed outside the checkout, and the examples."""

import os
import runpy
import subprocess
import sys

import pytest

from pages import ROOT, SERVER, blocks, first_command

pytestmark = pytest.mark.slow


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_readmes_first_examples(source, tmp_path, chat_url):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
        [package] = (tmp_path / "dist").glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is no git checkout")
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, package)
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    for name in ("blackbox_mcts", "blackbox_adapters"):
        assert run(sys.executable, "-c", f"import {name}; print({name}.__file__)", **outside).startswith(str(site))
        assert (site / name / "py.typed").exists()
    assert {file.relative_to(site) for file in site.glob("blackbox_mcts/**/*.py")} == {
        file.relative_to(ROOT) for file in ROOT.glob("blackbox_mcts/**/*.py")
    }
    server = ["--url", chat_url] if source == "git" else []  # Loading the model once is enough.
    reply = run(site / "bin/blackbox-mcts", *first_command("README.md"), *server, **outside)
    assert (reply.startswith("The sea is"), "myster" in reply, "[redacted]" in reply) == (True, False, False)
    printed = run(sys.executable, "-c", blocks("README.md", "python")[0].replace(SERVER, chat_url), **outside)
    assert (printed.split()[-2], "myster" in printed.lower()) == ("True", False)


def example(name, capsys, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_offline_examples(capsys, monkeypatch):
    assert "bird" in example("own_provider_and_scorer.py", capsys, monkeypatch).splitlines()[0]
    monkeypatch.syspath_prepend(ROOT / "examples")
    own = example("own_method.py", capsys, monkeypatch)
    assert (own.split()[0], own.count("bird") > 1, "cat" in own) == ("SpanBeam:", True, False)
    assert example("gpt2_for_tests.py", capsys, monkeypatch).startswith("The soup was")


def test_the_hosted_example(capsys, monkeypatch, llama_url):
    assert example("hosted_endpoint.py", capsys, monkeypatch, llama_url).startswith("The hotel room was")
