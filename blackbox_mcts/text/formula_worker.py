"""The program that `formulas.py` starts. It reads a formula from each line of its input, and writes its value.

Both are JSON. It imports nothing of ours, so it runs from its path, however this package was installed.
"""

import faulthandler
import json
import sys
from typing import Any

import math_verify  # type: ignore[import-untyped]
import sympy  # type: ignore[import-untyped]

_DIGITS = 30  # Far more than a float has, so that two forms of one irrational number round to the same float.
_LONGEST_VALUE = 1000  # Characters.


def value_of(formula: str) -> int | float | str | None:
    found = math_verify.parse(
        f"\\boxed{{{formula}}}",
        [math_verify.LatexExtractionConfig(boxed_match_priority=0)],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,  # Its own limit is a signal, which cannot stop a long multiplication.
    )
    if not found:
        return None
    value = _expanded(found[0])
    if isinstance(value, sympy.Expr) and value.is_number and value.is_real:
        return int(value) if value.is_Integer else float(value.evalf(_DIGITS))
    return str(sympy.latex(value))


def _expanded(expression: Any) -> Any:
    exact = expression.doit().replace(lambda part: part.is_Float, lambda part: sympy.Rational(str(part)))
    return exact.expand() if hasattr(exact, "expand") else exact


def main(seconds: float) -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        # A thread of the interpreter's own ends this process, even in the middle of `9^{9^9}`.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            written = json.dumps(value_of(json.loads(line)), allow_nan=False)
        except Exception:  # SymPy raises errors of every kind for what it cannot evaluate.
            written = "null"
        faulthandler.cancel_dump_traceback_later()
        print(written if len(written) <= _LONGEST_VALUE else "null", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
