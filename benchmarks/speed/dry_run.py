"""`batch --dry-run` on 100,000 rows, against a real run of them up to its first billed request. Both in CPU time.

python benchmarks/speed/dry_run.py
"""

import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from common import record

ROWS = 100_000

was_asked = threading.Event()


class Model(BaseHTTPRequestHandler):
    """It has no other route, and answers no request."""

    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        if self.path.endswith("/completions"):
            was_asked.set()
        self.send_error(404)

    def log_message(self, *_):
        pass


def seconds_of(command, *, until=None):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        if until:
            until.wait()
            process.kill()
        _, status, usage = os.wait4(process.pid, 0)
    assert until or not status
    return usage.ru_utime + usage.ru_stime


def main():
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        file = Path(folder, "rows.csv")
        file.write_text(
            "prompt\n" + "".join(f"Write about row {row}{' and more' * (row % 9)}\n" for row in range(ROWS))
        )
        command = [sys.executable, "-m", "blackbox_mcts", "batch", file, f"--out={folder}/out.jsonl", "--ban=tapestry"]
        command += [f"--url=http://127.0.0.1:{server.server_port}/v1", "--api=openai", "--model=any"]
        dry = seconds_of([*command, "--dry-run"])
        assert not was_asked.is_set()
        real = seconds_of(command, until=was_asked)
    record("dry run of 100,000 rows", real_start_seconds=real, times=dry / real)


if __name__ == "__main__":
    main()
