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

PAGES_FOR_DEVELOPERS = ("architecture.md", "benchmarks.md", "paper.md", "speed.md")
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
    """For each public function, class and member, its parameters: name, kind, and whether it is optional."""
    found = {}
    for name, value in _public().items():
        found[name] = _parameters(value)
        for member in _members(value):
            found[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    return found


def documented_functions(checkout):
    """The part of `functions()` that the user docs show, which is all that a release promises.

    A member counts if one section shows it together with its class, and a keyword if one page does. Parameters are None
    for what the docs name and never call.
    """
    pages = [page for page in checkout.glob("docs/*.md") if page.name not in PAGES_FOR_DEVELOPERS]
    pages += [checkout / "README.md", *checkout.glob("examples/*.py")]
    sections = [code for page in pages for code in _code_in_parts(page, "\n## ")]
    whole_pages = [code for page in pages for code in _code_in_parts(page, "\n# ")]
    public, documented = _public(), {}
    for name, parameters in functions().items():
        owner, _, member = name.partition(".")
        code = _beside(owner, sections)
        if _shows(code, member if _is_its_own(public[owner], member, public.values()) else name):
            is_called = re.search(rf"\b{member or owner}\(", code)
            documented[name] = _documented_parameters(parameters, _beside(owner, whole_pages)) if is_called else None
    return documented


def _beside(name, texts):
    """The texts that show `name`, or an attribute that is named after it, as `result.usage` is."""
    return "\n".join(text for text in texts if re.search(rf"\b{name}\b|\.{name.lower()}\b", text))


def _is_its_own(owner, member, public):
    """A field, or a member of a base class. A subclass's method must be shown as `Choice.value` to count."""
    if member in getattr(owner, "__dataclass_fields__", ()):
        return True
    return member in vars(owner) and not any(base in public for base in getattr(owner, "__mro__", ())[1:])


def _shows(code, name):
    """A flag counts for the argument that it is named after."""
    return re.search(rf"\b{re.escape(name).replace('_', '[_-]')}\b", code)


def _documented_parameters(parameters, code):
    kept = []
    for name, kind, is_optional in parameters:
        if kind == "POSITIONAL_OR_KEYWORD" and not re.search(rf"\b{name}=", code):
            kind = "POSITIONAL_ONLY"
        if kind.startswith("POSITIONAL") or not is_optional or _shows(code, name):
            kept.append([name, kind, is_optional])
    return kept


def _code_in_parts(page, heading):
    """The list of public names is about another thing on each line."""
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".py":
        return [text]
    sections = text.splitlines() if page.name == "reference.md" else text.split(heading)
    return ["\n".join(re.findall(r"(?s)```.*?```|`[^`]+`", section)) for section in sections]


def _public():
    return {name: getattr(module, name) for module in map(importlib.import_module, MODULES) for name in module.__all__}


def _members(value):
    names = [*dir(value), *getattr(value, "__dataclass_fields__", ())] if inspect.isclass(value) else []
    return [name for name in names if not name.startswith("_")]


def _parameters(function):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return []
    found = []
    for parameter in signature.parameters.values():
        if not parameter.kind.name.startswith("VAR"):
            found.append([parameter.name, parameter.kind.name, parameter.default is not parameter.empty])
        for options in getattr(parameter.annotation, "__args__", ()):  # As in `**options: Unpack[Options]`.
            found += [[key, "KEYWORD_ONLY", True] for key in sorted(getattr(options, "__optional_keys__", ()))]
    return found


def flags():
    """For each flag of each command, whether it takes a value, and its choices."""
    import blackbox_mcts

    package = next(Path(blackbox_mcts.__file__).parent.glob("*/flags.py")).parent.name  # It is no public module.
    actions = importlib.import_module(f"blackbox_mcts.{package}.flags").build_parser()._actions
    [commands] = (action for action in actions if isinstance(action, argparse._SubParsersAction))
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
        if blocks := [block for block in blocks if "benchmarks/" not in block]:
            (folder / "docs" / page.name).write_text("".join(blocks), encoding="utf-8")
    (stored := folder / "stored").mkdir()
    for name, text in FILES.items():
        (stored / name).write_text(text)
    record_names(checkout, folder)
    with FakeServer() as server:
        for command in ([*BATCH, "--max-total-requests=40"], [*EVALUATE, "--every=2"], *CACHED):  # Two are half done.
            arguments = [sys.executable, "-m", "blackbox_mcts", *command, *through(server)]
            subprocess.run(arguments, check=False, cwd=stored, env=_environment_of(checkout))


def record_names(checkout, folder):
    program = (
        "import json, pathlib, releases;"
        "print(json.dumps(releases.documented_functions(pathlib.Path.cwd()) | releases.flags()))"
    )
    written = subprocess.check_output([sys.executable, "-c", program], cwd=checkout, env=_environment_of(checkout))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(form)}" for name, form in json.loads(written).items())
    (folder / "names.json").write_text(f"{{\n{lines}\n}}\n")


def _environment_of(checkout):
    paths = os.pathsep.join(map(str, (checkout, checkout / "adapters", Path(__file__).parent)))
    return os.environ | {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}


if __name__ == "__main__":
    record(*(Path(argument).resolve() for argument in sys.argv[1:]))
