"""Installs real servers from conda-forge, once, and runs them on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import filelock
import pytest

HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "blackbox-mcts-tests"
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PACKAGES = {
    "llama": ["llama.cpp=*=cpu*"],
    "ollama": ["ollama=*=cpu*"],
    "llama-cpp-python": ["llama-cpp-python", "llama.cpp=*=cpu*"],
}


@contextlib.contextmanager
def one_process_at_a_time():
    HOME.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(HOME / "lock"):
        yield


@one_process_at_a_time()
def programs(name):
    prefix = HOME / name
    if not (prefix / "installed").exists():
        if not shutil.which("micromamba"):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"micromamba is needed to install {name}")
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", *PACKAGES[name]], check=True)
        (prefix / "installed").touch()
    return prefix / "bin"


@one_process_at_a_time()
def gguf(model):
    file = HOME / f"{Path(model).name}.gguf"
    if not file.exists():
        subprocess.run([sys.executable, Path(__file__).parent / "tools/hf_to_gguf.py", model, file], check=True)
    return file


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, ready_path, env=None):
    url = f"http://127.0.0.1:{port}"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=env, **quiet) as process:
        try:
            deadline = time.monotonic() + 180
            while not answers(url + ready_path):
                assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def answers(url):
    try:
        urllib.request.urlopen(url, timeout=5).close()
    except OSError as error:
        return getattr(error, "code", 503) != 503
    return True


def llama_server(model, *flags):
    port = free_port()
    program = programs("llama") / "llama-server"
    where = ["--host", "127.0.0.1", "--port", port, "--offline", "--no-ui"]
    return serving(
        [program, *(["-m", gguf(model)] if model else []), *where, "-c", 4096, "-np", 4, *flags], port, "/health"
    )


def llama_cpp_python():
    port = free_port()
    program = [programs("llama-cpp-python") / "python", "-m", "llama_cpp.server"]
    flags = ["--model", gguf(GPT2), "--host", "127.0.0.1", "--port", port, "--n_ctx", 1024]
    return serving([*program, *flags], port, "/v1/models")


@contextlib.contextmanager
def ollama(folder):
    port, program = free_port(), programs("ollama") / "ollama"
    own = {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models")}
    env = os.environ | own | {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(f"FROM {gguf(GPT2)}\n")
    with serving([program, "serve"], port, "/api/version", env) as url:
        subprocess.run(
            [program, "create", "gpt2", "-f", folder / "Modelfile"], env=env, check=True, capture_output=True
        )
        yield url
    shutil.rmtree(folder / "models")
