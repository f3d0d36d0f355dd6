"""A batch's peak memory at 100,000 rows, against 10,000. Each size runs in a process of its own.

python benchmarks/speed/batch_memory.py
"""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from common import record
from free_parts import FreeModel

from blackbox_mcts import Sample, generate_batch


def peak_mebibytes(rows):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        with file.open("w") as opened:
            opened.write("id,prompt\n")
            opened.writelines(f"{row},This is the prompt of row number {row}\n" for row in range(rows))
        summary = generate_batch(file, Path(folder, "out.jsonl"), FreeModel(), method=Sample(), max_tokens=2)
    assert summary.satisfied == rows
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        small, large = processes.map(peak_mebibytes, (10_000, 100_000))
    record("memory after 100,000 rows", mib_after_10_000=small, growth=large / small - 1)


if __name__ == "__main__":
    main()
