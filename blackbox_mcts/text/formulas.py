"""The value of a LaTeX formula, by `math-verify`.

It runs in a process of its own, started for the first formula. A model can write one that takes hours, and only a
process can be stopped from any thread.
"""

import atexit
import contextlib
import functools
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

SECONDS = 3.0  # For one formula. A usual one takes a hundredth of that.


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def ask(self, formula: str) -> int | float | str | None:
        with self._lock:
            try:
                answer = self._exchange(formula)
            except BaseException:
                self._stop()  # Or its late answer would be taken for that of the next formula.
                raise
            if not answer:
                self._stop()
            value: int | float | str | None = json.loads(answer or b"null")
            return value

    def _exchange(self, formula: str) -> bytes:
        """Empty if the process ran out of time."""
        if self._process is None or self._process.poll() is not None:
            self._start()
        assert self._process and self._process.stdin and self._process.stdout
        self._process.stdin.write(json.dumps(formula).encode() + b"\n")
        self._process.stdin.flush()
        return self._process.stdout.readline()

    def _start(self) -> None:
        self._stop()
        # With -P, the modules beside the program do not hide those of the standard library.
        command = [sys.executable, "-P", str(Path(__file__).with_name("formula_worker.py")), str(SECONDS)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert self._process.stdout
        if not self._process.stdout.readline():
            raise ImportError("math-verify, which reads formulas, did not load; install it with pip.")

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


@functools.cache
def _worker_of(process_id: int) -> _Worker:
    """A forked process must not share its parent's pipes."""
    return _Worker()


@functools.lru_cache(maxsize=4096)
def formula_value(formula: str) -> int | float | str | None:
    """A real number, or else LaTeX that is the same for equal formulas. None if it cannot be read in time."""
    return _worker_of(os.getpid()).ask(formula)
