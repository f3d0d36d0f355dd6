"""What a release promised, in a form that later ones are tested against.

To record one, run this file with a checkout of it and a new folder in `tests/data/releases`.
"""

import argparse
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

MODULES = ("blackbox_mcts", "blackbox_mcts.testing", "blackbox_adapters")
FILES = {
    "rows.csv": "prompt,words\n" + "".join(f"{word},lamp\n" for word in ("red", "blue", "bird", "snow", "fire", "red")),
    "mine.py": "def lamps(text):\n    return 1 - 0.4 ** text.count('lamp')\n",
}
STEERING = ["--scorer=mine.py:lamps", "--min-score=0", "--max-tokens=6"]
BATCH = ["batch", "rows.csv", "--out=texts.jsonl", "--keywords-column=words", *STEERING]
EVALUATE = ["evaluate", "rows.csv", "--out=comparison", "--perplexity-model=none", *STEERING]
CACHED = [
    ["generate", "red", "--cache=cache.db", "--seed=0", f"--method={method}", *STEERING]
    for method in ("sample", "rerank", "ppl-mcts")
]


def through(server):
    """The URL is part of a model's identity, so the fake, whose port varies, is reached as a proxy."""
    return ["--url=http://model.test/v1", "--api=openai", f"--proxy={server.url}"]


def functions():
    """For each public function, class and method, its parameters: name, kind, and whether it is optional."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            own = getattr(module, name)
            found[name] = _parameters(own)
            for member in (each for each in dir(own) if inspect.isclass(own) and not each.startswith("_")):
                found[f"{name}.{member}"] = _parameters(getattr(own, member))
            for field in getattr(own, "__dataclass_fields__", ()):
                found.setdefault(f"{name}.{field}", [])
    return found


def _parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    keys = [key for each in listed for kind in getattr(each.annotation, "__args__", ()) for key in _keys(kind)]
    own = [[each.name, each.kind.name, each.default is not each.empty or "VAR" in each.kind.name] for each in listed]
    return own + [[key, "KEYWORD_ONLY", True] for key in keys]


def _keys(kind):
    return sorted(getattr(kind, "__optional_keys__", ()))


def flags():
    """For each flag of each command, whether it takes a value, and its choices."""
    import blackbox_mcts

    package = next(Path(blackbox_mcts.__file__).parent.glob("*/flags.py")).parent.name  # It is no public module.
    actions = importlib.import_module(f"blackbox_mcts.{package}.flags").build_parser()._actions
    [commands] = (each for each in actions if isinstance(each, argparse._SubParsersAction))
    return {
        f"{command} {flag}": [action.nargs != 0, sorted(action.choices or ())]
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings
    }


def record(checkout, folder):
    from fake_server import FakeServer

    shutil.copytree(checkout / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "docs").mkdir()
    for page in [checkout / "README.md", *checkout.glob("docs/*.md")]:
        blocks = re.findall(r"(?s)```(?:python|sh)\n.*?```\n", page.read_text(encoding="utf-8"))
        if blocks := [each for each in blocks if "benchmarks/" not in each]:
            (folder / "docs" / page.name).write_text("".join(blocks), encoding="utf-8")
    (stored := folder / "stored").mkdir()
    for name, text in FILES.items():
        (stored / name).write_text(text)
    paths = os.pathsep.join(map(str, (checkout, checkout / "adapters", Path(__file__).parent)))
    old = {"cwd": stored, "env": os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}, "text": True}
    ask = "import json, releases; print(json.dumps(releases.functions() | releases.flags()))"
    names = json.loads(subprocess.check_output([sys.executable, "-c", ask], **old))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(own)}" for name, own in names.items())
    (folder / "names.json").write_text(f"{{\n{lines}\n}}\n")
    with FakeServer() as server:
        for command in ([*BATCH, "--max-total-requests=40"], [*EVALUATE, "--every=2"], *CACHED):  # Two are half done.
            subprocess.run([sys.executable, "-m", "blackbox_mcts", *command, *through(server)], check=False, **old)


if __name__ == "__main__":
    record(*(Path(each).resolve() for each in sys.argv[1:]))
