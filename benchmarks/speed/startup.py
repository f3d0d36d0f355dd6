"""`--help` against importing aiohttp and numpy.

python benchmarks/speed/startup.py
"""

import statistics
import subprocess
import sys

from common import timed

COMMANDS = (["-m", "blackbox_mcts", "--help"], ["-c", "import aiohttp, numpy"])


def main():
    rounds = [
        [timed(subprocess.run, [sys.executable, *command], check=True, capture_output=True) for command in COMMANDS]
        for _ in range(15)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"--help {ours * 1000:.0f} ms, the imports {theirs * 1000:.0f} ms: {ours / theirs:.2f} of the time")


if __name__ == "__main__":
    main()
