"""Every sum that the model writes out is checked as it comes, and a wrong result is rewound.

python examples/checked_sums.py [URL]
"""

import operator
import re
import sys

from blackbox_adapters import RemoteProvider, TransformersProvider
from blackbox_mcts import Violation, checker, generate, last_number

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "x": operator.mul}
# Two whole numbers, not the end of a longer sum. The result counts once something shows that it is whole.
SUM = re.compile(
    r"(?<![\d.,])(?<![-+*x/] )(\d{1,9}) ([-+*x]) (\d{1,9}) = (-?\d{1,20})(?=[.,]?\s(?!\s*[-+*x/]|\Z)|\.\s*\Z)"
)


def wrong_sum(text: str) -> Violation | None:
    for found in SUM.finditer(text):
        right = OPERATORS[found[2]](int(found[1]), int(found[3]))
        if int(found[4]) != right:
            return Violation(found.start(4), reason=f"{found[1]} {found[2]} {found[3]} is {right}, not {found[4]}")
    return None


if __name__ == "__main__":
    model = RemoteProvider(sys.argv[1]) if sys.argv[1:] else TransformersProvider("HuggingFaceTB/SmolLM2-135M-Instruct")
    question = [{"role": "user", "content": "A shop sold 83 pens, and then 47. How many in all? Write out the sum."}]
    for name, scorer in (("asked once", None), ("checked", checker(wrong_sum))):
        result = generate(question, model, scorer, temperature=0, max_tokens=80)
        print(f"{name} ({result.usage.requests} requests, answer {last_number(result.text)}): {result.text!r}")
