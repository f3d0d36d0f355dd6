"""A Python function that must parse and pass your asserts. Where it fails, the model writes on from before that line.

python examples/tested_function.py [URL]

THIS IS NO SANDBOX. The model's code runs as you, in a child process that has limits on time, memory and file size and
none of your environment variables. It can still read and delete your files, and reach the network. For any model or
prompt that you do not trust, run this in a container. The library itself never runs a model's code.
"""

import ast
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile

from blackbox_adapters import RemoteProvider, TransformersProvider
from blackbox_mcts import Constraint, Violation, checker, generate

SECONDS = 5
CODE = re.compile(r"(?s)(?:.*?```\w*\n(?=\s*(?:def|import|from|class|#|@)))?(.*?)(?:```|\Z)")
# It prints its verdict last: null, or the last line of the model's that ran and what went wrong.
CHILD = """
import json, os, resource, signal, sys
code, tests, seconds = json.load(sys.stdin)
for limit, most in ((resource.RLIMIT_AS, 2**30), (resource.RLIMIT_FSIZE, 2**20), (resource.RLIMIT_CPU, 2 * seconds)):
    resource.setrlimit(limit, (most, most))
verdicts, line, test, names = os.fdopen(os.dup(1), "w"), 1, "loading it", {"__name__": "reply"}
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

def note_the_line(frame, event, _):
    global line
    if frame.f_code.co_filename == "reply":
        line = frame.f_lineno or line
        return note_the_line

def give_up(*_):
    raise TimeoutError("it does not end")

signal.signal(signal.SIGALRM, give_up)
signal.alarm(seconds)
sys.settrace(note_the_line)
try:
    exec(compile(code, "reply", "exec"), names)
    for test in tests:
        exec(test, names)
    verdict = None
except BaseException as error:
    verdict = [line, f"{test} fails with {error!r:.200}"]
print(json.dumps(verdict), file=verdicts, flush=True)
"""


def failure_of(code: str, tests: list[str]) -> tuple[int, str] | None:
    """The number of the line at which `code` fails, and why."""
    try:
        ast.parse(code)
    except SyntaxError as error:
        return error.lineno or 1, f"it is not Python: {error.msg}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [sys.executable, "-I", "-c", CHILD], cwd=folder, env={}, start_new_session=True, **pipes
        ) as child,
    ):
        try:
            printed, _ = child.communicate(json.dumps([code, tests, SECONDS]).encode(), timeout=3 * SECONDS)
            return json.loads(printed)
        except (subprocess.TimeoutExpired, ValueError):
            return 1, "it does not end, or it ends the program"
        finally:
            with contextlib.suppress(ProcessLookupError):  # With any processes that it has started.
                os.killpg(child.pid, signal.SIGKILL)


def passing(tests: list[str]) -> Constraint:
    @checker(after="reply")
    def passes_the_tests(text: str) -> Violation | None:
        code = CODE.match(text)
        if (failure := failure_of(code[1], tests)) is None:
            return None
        number, reason = failure
        lines = code[1].splitlines(keepends=True)
        start, end = (code.start(1) + len("".join(lines[:count])) for count in (number - 1, number))
        return Violation(start, end=end, reason=reason)

    return passes_the_tests


if __name__ == "__main__":
    model = RemoteProvider(sys.argv[1]) if sys.argv[1:] else TransformersProvider("HuggingFaceTB/SmolLM2-135M-Instruct")
    tests = ["assert last_digit(123) == 3", "assert last_digit(40) == 0"]
    task = [
        {"role": "user", "content": f"Write a Python function that passes this test: {tests[0]}"},
        {"role": "assistant", "content": "```python\n"},
    ]
    result = generate(task, model, passing(tests), temperature=0, max_tokens=60, stop="```")
    print(f"{result.text}\nsatisfied: {result.satisfied}, after {result.usage.requests} requests")
