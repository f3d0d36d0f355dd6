"""Installs real servers from conda-forge and PyPI, once, and runs them on loopback."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import filelock
import psutil
import pytest

HOME = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "blackbox-mcts-tests"
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PACKAGES = {
    "llama": ["llama.cpp=*=cpu*"],
    "ollama": ["ollama=*=cpu*"],
    "postgres": ["postgresql"],
    "llama-cpp-python": ["llama-cpp-python", "llama.cpp=*=cpu*"],
}
LITELLM_KEY = f"sk-{secrets.token_hex(32)}"  # The proxy does not start without one.
SECONDS_TO_START = 600
TOOLS = Path(__file__).parent / "tools"
# Each list is one `pip install`. The wheels of vLLM and SGLang would bring CUDA, so their needs are listed apart.
# The launchers in tools/ use private names of these very versions.
PIP_STEPS = {
    "litellm": [["litellm[proxy]==1.108.22"]],
    "vllm": [
        ["torch==2.13.0"],
        ["-r", TOOLS / "vllm-requirements.txt"],
        ["--no-deps", "vllm==0.36.0", "xgrammar==0.2.9", "compressed-tensors==0.20.1"],
    ],
    "sglang": [
        ["torch==2.13.0"],
        ["-r", TOOLS / "sglang-requirements.txt"],
        ["--no-deps", "sglang==1.0.1", "xgrammar==0.2.9", "compressed-tensors==0.18.0", "torchvision==0.28.0"],
    ],
}


@contextlib.contextmanager
def one_process_at_a_time(name="lock"):
    HOME.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(HOME / name):
        yield


@one_process_at_a_time()
def programs(name, home=HOME):
    prefix = home / name
    if not (prefix / "installed").exists():
        if not shutil.which("micromamba"):
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"micromamba is needed to install {name}")
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", *PACKAGES[name]], check=True)
        (prefix / "installed").touch()
    return prefix / "bin"


def python_programs(name):
    """The bin folder of a virtual environment that holds one server, whose needs would clash with ours."""
    prefix = HOME / name
    with one_process_at_a_time(f"{name}.lock"):
        if not (prefix / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
            for arguments in PIP_STEPS[name]:
                subprocess.run([prefix / "bin/pip", "install", "--quiet", *arguments], check=True)
            (prefix / "installed").touch()
    return prefix / "bin"


@one_process_at_a_time()
def gguf(model):
    file = HOME / f"{Path(model).name}.gguf"
    if not file.exists():
        subprocess.run([sys.executable, TOOLS / "hf_to_gguf.py", model, file], check=True)
    return file


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, ready_path, env=None):
    url, command = f"http://127.0.0.1:{port}", list(map(str, command))
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + SECONDS_TO_START
            while not answers(url + ready_path):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-3000:]}")
                time.sleep(0.2)
            yield url
        finally:
            stop(process)


def stop(process):
    """With its workers, which vLLM and SGLang may leave running."""
    workers = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    process.terminate()
    try:
        process.wait(timeout=15)
    except subprocess.TimeoutExpired:
        process.kill()
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()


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
def ollama(folder, model=GPT2, modelfile=""):
    port, program = free_port(), programs("ollama") / "ollama"
    private = {"HOME": str(folder), "OLLAMA_MODELS": str(folder / "models")}
    env = os.environ | private | {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(f"FROM {gguf(model)}\n{modelfile}")
    with serving([program, "serve"], port, "/api/version", env) as url:
        create = [program, "create", Path(model).name.lower(), "-f", folder / "Modelfile"]
        subprocess.run(create, env=env, check=True, capture_output=True)
        yield url
    shutil.rmtree(folder / "models")


@contextlib.contextmanager
def postgres():
    """Gives the arguments of `psycopg.connect`. The server refuses to run as root, and so then runs as nobody."""
    port, password, user = free_port(), secrets.token_hex(16), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        installed = programs("postgres", folder)  # Where that user can read it.
        (folder / "password").write_text(password)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [installed / program, "-D", folder / "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--no-sync", "-U", "test", "-A", "scram-sha-256", "--pwfile", folder / "password")
        run("pg_ctl", "start", "-l", folder / "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            yield {"host": "127.0.0.1", "port": port, "user": "test", "password": password, "dbname": "postgres"}
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def vllm(model, *flags):
    port = free_port()
    program = [python_programs("vllm") / "python", TOOLS / "vllm_on_cpu.py", "serve", model]
    where = ["--host", "127.0.0.1", "--port", port]
    on_cpu = ["--dtype", "float32", "--enforce-eager", "-cc", '{"custom_ops":["none"]}']
    memory = ["--max-num-seqs", 16, "--kv-cache-memory-bytes", 500_000_000]
    return serving([*program, *where, *on_cpu, *memory, *flags], port, "/health")


def sglang(model, *flags):
    from huggingface_hub import snapshot_download

    port, folder = free_port(), snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    program = [python_programs("sglang") / "python", TOOLS / "sglang_on_cpu.py", "--model-path", folder]
    where = ["--served-model-name", model, "--host", "127.0.0.1", "--port", port]
    on_cpu = ["--device", "cpu", "--dtype", "float32", "--disable-overlap-schedule", "--skip-server-warmup"]
    backends = ["--attention-backend", "torch_native", "--sampling-backend", "pytorch", "--grammar-backend", "xgrammar"]
    memory = ["--max-total-tokens", 4096, "--max-running-requests", 16]
    return serving([*program, *where, *on_cpu, *backends, *memory, *flags], port, "/v1/models")


def transformers_serve(model, *flags):
    port = free_port()
    program = [python_programs("vllm") / "transformers", "serve", model]
    where = ["--host", "127.0.0.1", "--port", port]
    return serving([*program, *where, "--device", "cpu", "--dtype", "float32", *flags], port, "/health")


def litellm(folder, upstream_url):
    """The proxy, with one model of a kind for which it turns completions into chat, as it does for most."""
    port = free_port()
    upstream = {"model": "lm_studio/smol", "api_base": f"{upstream_url}/v1", "api_key": "none"}
    (folder / "litellm.yaml").write_text(
        json.dumps({"model_list": [{"model_name": "smol", "litellm_params": upstream}]})
    )
    # It would fetch these lists as it starts.
    lists = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    env = os.environ | {f"LITELLM_LOCAL_{name}": "True" for name in lists} | {"LITELLM_MASTER_KEY": LITELLM_KEY}
    program = [python_programs("litellm") / "litellm", "--config", folder / "litellm.yaml", "--telemetry", "False"]
    return serving([*program, "--host", "127.0.0.1", "--port", port], port, "/health/liveliness", env)
