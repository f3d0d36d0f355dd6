"""The engine's own time for 1,000 tokens, against 100, and under a pattern for 2,000 against 200.

python benchmarks/speed/length.py
"""

import time

from common import timed
from free_parts import FreeModel, FreeScorer

from blackbox_mcts import MCTS, PPLMCTS, Regex, generate


def main():
    model, scorer = FreeModel(), FreeScorer()

    def seconds(method, tokens, seeds):
        options = {"method": method, "max_tokens": tokens, "clock": time.process_time}
        return sum(timed(generate, "It", model, scorer, seed=seed, **options) for seed in range(seeds)) / seeds

    for method in (MCTS(), PPLMCTS()):
        short, long = seconds(method, 100, 3), seconds(method, 1000, 1)
        print(f"{method.name}: {short:.2f} s and {long:.2f} s, {long / short:.1f} times")

    def under_a_pattern(tokens):
        return min(
            timed(generate, "It", model, Regex(r"[^§]+"), max_tokens=tokens, seed=0, clock=time.process_time)
            for _ in range(3)
        )

    print(f"Regex: {under_a_pattern(2000) / under_a_pattern(200) / 10:.2f} times the time a token")


if __name__ == "__main__":
    main()
