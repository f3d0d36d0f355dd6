"""The command line as a process of its own, for tests that kill it or call it."""

import contextlib
import os
import re
import subprocess
import sys
import time


@contextlib.contextmanager
def started(*arguments, **options):
    command = [sys.executable, "-m", "blackbox_mcts", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.002)


def lines_in(file):
    return file.read_bytes().count(b"\n") if file.exists() else 0


@contextlib.contextmanager
def server(*flags, stdout=subprocess.DEVNULL, **variables):
    """The process and its URL."""
    with started("serve", "--port=0", *flags, stdout=stdout, env=os.environ | variables) as process:
        announcement = next(line for line in process.stderr if "blackbox-mcts" in line)
        found = re.search(r"Serving on (\S+)", announcement)
        assert found, announcement
        yield process, found[1]


@contextlib.contextmanager
def serving(*flags, **variables):
    with server(*flags, **variables) as (_, url):
        yield url
