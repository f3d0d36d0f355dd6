"""`--help` against importing aiohttp and numpy.

python benchmarks/speed/startup.py
"""

import statistics
import subprocess
import sys

from common import record, timed

COMMANDS = (["-m", "blackbox_mcts", "--help"], ["-c", "import aiohttp, numpy"])


def main():
    rounds = [
        [timed(subprocess.run, [sys.executable, *command], check=True, capture_output=True) for command in COMMANDS]
        for _ in range(15)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    record("--help", seconds=ours, ratio=ours / theirs)


if __name__ == "__main__":
    main()
