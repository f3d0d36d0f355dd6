"""Steer a hosted model, under a budget: python examples/hosted_endpoint.py http://127.0.0.1:8080 [MODEL]

The key, if the server needs one, is read from BLACKBOX_MCTS_API_KEY.
"""

import sys

from blackbox_adapters import ClassifierScorer, RemoteProvider
from blackbox_mcts import Budget, generate

url, name = [*sys.argv[1:], None][:2]
with RemoteProvider(url, model=name) as model:
    happy = ClassifierScorer(label="positive")
    result = generate("The hotel room was", model, happy, max_tokens=20, seed=0, budget=Budget(max_requests=40))

print(result.prompt + result.text)
print(f"score {result.score:.2f} for {result.usage.requests} requests and {result.usage.billed_tokens:.0f} tokens")
