"""What the speed benchmarks share: a task, which is to turn a prompt positive in 20 tokens, and a file of figures."""

import itertools
import json
import time
from pathlib import Path

RESULTS = Path(__file__).parents[1] / "results/speed.jsonl"
TOKENS = 20

# Of an ordinary length. Every other one leans the wrong way, since the search spends more on those.
_PROMPTS = (
    "After the long drive we reached the hotel, and",
    "The report blames years of neglect for the",
    "On Tuesday the council met to discuss the",
    "Critics complained that the film was too",
    "She opened the letter from her brother and",
    "The company lost half of its value after",
    "This year's harvest in the northern valleys",
    "Nobody had cleaned the kitchen for weeks, so",
    "The new bridge, which opens next month,",
    "Police are still investigating the cause of the",
    "When the second half of the match began,",
    "I have never been so disappointed by a",
)


def prompts(count):
    return list(itertools.islice(itertools.cycle(_PROMPTS), count))


def timed(run, *arguments, clock=time.perf_counter, **options):
    started = clock()
    run(*arguments, **options)
    return clock() - started


def record(name, **figures):
    """Print a row, and put it in place of the last one of its name."""
    row = {"name": name} | {key: float(f"{own:.3g}") if isinstance(own, float) else own for key, own in figures.items()}
    print(json.dumps(row), flush=True)
    rows = map(json.loads, RESULTS.read_text().splitlines() if RESULTS.exists() else ())
    kept = {each["name"]: each for each in (*rows, row)}
    RESULTS.write_text("".join(json.dumps(each) + "\n" for each in kept.values()))
