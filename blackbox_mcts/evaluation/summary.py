"""From stored texts and measures to means with intervals, and a table of them."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from blackbox_mcts.batch.journal import Record
from blackbox_mcts.evaluation.store import Store
from blackbox_mcts.evaluation.variety import distinct, self_bleu

Grade = Callable[[int, Record], bool]  # From a row and its result: whether that is right.

_RESAMPLES = 2000
_COSTS = ("billed_tokens", "requests", "round_trips", "scored_texts", "seconds")
_SCORERS_COSTS = ("scorer_requests", "scorer_prompt_tokens")

# A measure's heading, and its decimals.
_QUALITY = {
    "accuracy": ("accuracy", 3),
    "score": ("guide's score", 3),
    "satisfied": ("satisfied", 3),
    "judge": ("judge", 3),
    "judge_whole": ("judge, whole", 3),
    "judge_continuation": ("judge, continuation", 3),
    "loss": ("loss", 2),
    "perplexity": ("perplexity", 1),
}
_VARIETY = {"self_bleu_5": ("Self-BLEU-5", 3)} | {f"distinct_{n}": (f"distinct-{n}", 3) for n in (1, 2, 3)}
_COST = {
    name: (name.replace("_", " "), 0 if name.endswith(("tokens", "texts")) else 1) for name in _COSTS + _SCORERS_COSTS
}
_PAIRED = {
    name: (_QUALITY | _COST)[name] for name in ("accuracy", "score", "satisfied", "judge", "loss", "billed_tokens")
}


def summarise(store: Store, methods: Sequence[str], rows: Sequence[int], grade: Grade | None = None) -> list[Record]:
    """A record for each method. Differences are from the first, prompt by prompt."""
    values = {method: [_values(store, method, row, grade) for row in rows] for method in methods}
    if not any(each["scorer_requests"] for own in values.values() for each in own):
        for each in (each for own in values.values() for each in own):
            each.update(dict.fromkeys(_SCORERS_COSTS))
    summaries = []
    for method, own in values.items():
        texts = [store.texts[method, row]["result"]["text"] for row in rows]
        pairs = list(zip(own, values[methods[0]], strict=True))
        means = {name: _interval([each[name] for each in own]) for name in own[0]}
        if loss := means["loss"]:
            means["perplexity"] = {name: math.exp(value) for name, value in loss.items()}
        variety = {"self_bleu_5": self_bleu(texts)} | {f"distinct_{n}": distinct(texts, n) for n in (1, 2, 3)}
        differences = {
            name: _interval([None if None in (a[name], b[name]) else a[name] - b[name] for a, b in pairs])
            for name in own[0]
        }
        measures = means | {name: {"mean": value} for name, value in variety.items() if value is not None}
        summaries.append({"method": method, "texts": len(rows), "measures": measures, "differences": differences})
    return summaries


def tables(summaries: Sequence[Record]) -> str:
    """Markdown."""
    parts = [_table(summaries, "measures", _QUALITY), _table(summaries, "measures", _VARIETY | _COST)]
    if len(summaries) > 1:
        parts.append(f"Less `{summaries[0]['method']}`, prompt by prompt, with 95% bootstrap intervals:")
        parts.append(_table(summaries[1:], "differences", _PAIRED))
    return "\n\n".join(parts)


def _values(store: Store, method: str, row: int, grade: Grade | None) -> Record:
    result, measures = store.texts[method, row]["result"], store.measures[method, row]
    whole, continuation = measures["judge_whole"], measures["judge_continuation"]
    return {
        "accuracy": int(grade(row, result)) if grade else None,
        "score": result["score"],
        "satisfied": int(result["satisfied"]),
        "judge": None if whole is None else (whole + continuation) / 2,
        "judge_whole": whole,
        "judge_continuation": continuation,
        "loss": measures["loss"],
    } | {name: result["usage"].get(name, 0) for name in _COSTS + _SCORERS_COSTS}


def _interval(values: Sequence[float | None]) -> dict[str, float] | None:
    known = np.array([value for value in values if value is not None], dtype=float)
    if not len(known):
        return None
    rng = np.random.default_rng(0)
    low, high = np.quantile([rng.choice(known, len(known)).mean() for _ in range(_RESAMPLES)], [0.025, 0.975])
    return {"mean": float(known.mean()), "low": float(low), "high": float(high)}


def _table(summaries: Sequence[Record], part: str, columns: dict[str, tuple[str, int]]) -> str:
    def cell(value: dict[str, float] | None, decimals: int) -> str:
        if value is None:
            return ""
        if part == "measures":
            return f"{value['mean']:.{decimals}f}"
        return "{mean:+.{0}f} ({low:+.{0}f} to {high:+.{0}f})".format(decimals, **value)

    shown = {name: column for name, column in columns.items() if any(each[part].get(name) for each in summaries)}
    lines = [["method", *(heading for heading, _ in shown.values())]]
    lines += [
        [each["method"], *(cell(each[part].get(name), decimals) for name, (_, decimals) in shown.items())]
        for each in summaries
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
