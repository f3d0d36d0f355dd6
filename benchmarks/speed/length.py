"""The engine's own time for 1,000 tokens, against 100.

python benchmarks/speed/length.py
"""

import time

from common import timed
from free_parts import FreeModel, FreeScorer

from blackbox_mcts import MCTS, PPLMCTS, generate


def main():
    model, scorer = FreeModel(), FreeScorer()

    def seconds(method, tokens, seeds):
        options = {"method": method, "max_tokens": tokens, "clock": time.process_time}
        return sum(timed(generate, "It", model, scorer, seed=seed, **options) for seed in range(seeds)) / seeds

    for method in (MCTS(), PPLMCTS()):
        short, long = seconds(method, 100, 3), seconds(method, 1000, 1)
        print(f"{method.name}: {short:.2f} s and {long:.2f} s, {long / short:.1f} times")


if __name__ == "__main__":
    main()
