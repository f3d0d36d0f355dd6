"""The default search beside `rerank --pool 50` through one server, prompt by prompt.

python benchmarks/speed/server.py URL [PROMPTS]
"""

import sys
from collections import Counter

from common import TOKENS, prompts, record, timed

from blackbox_adapters import ClassifierScorer, RemoteProvider
from blackbox_mcts import MCTS, Rerank, generate


def main():
    count = int(sys.argv[2]) if sys.argv[2:] else 10
    scorer, seconds = ClassifierScorer(label="positive"), Counter()
    with RemoteProvider(sys.argv[1]) as model:
        for seed, prompt in enumerate(prompts(count + 1)):
            for method in (Rerank(pool=50), MCTS()):
                taken = timed(generate, prompt, model, scorer, method=method, max_tokens=TOKENS, seed=seed)
                seconds[method.name] += taken / count if seed else 0  # The first is a warm-up.
    ours, theirs = seconds["mcts"], seconds["rerank"]
    record("sentiment through a server", rerank_seconds=theirs, ratio=ours / theirs)


if __name__ == "__main__":
    main()
