"""Quality against billed tokens, as a picture."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from matplotlib.figure import Figure

from blackbox_mcts.batch.journal import Record

_PANELS = {
    "accuracy": "share of right answers",
    "judge": "judge's accuracy",
    "satisfied": "share that satisfies the guide",
    "loss": "loss (lower is more fluent)",
}


def plot(summaries: Sequence[Record], path: Path) -> None:
    """A line for each method's name, through its settings, with 95% intervals."""

    def family(summary: Record) -> str:
        return str(summary["method"].split()[0])

    def billed(summary: Record) -> float:
        return max(1.0, float(summary["measures"]["billed_tokens"]["mean"]))

    panels = {name: title for name, title in _PANELS.items() if all(each["measures"][name] for each in summaries)}
    if "accuracy" in panels and not any(each["measures"]["score"] for each in summaries):
        del panels["satisfied"]  # There is no guide.
    ordered = sorted(summaries, key=lambda summary: (family(summary), billed(summary)))
    figure = Figure(figsize=(4.2 * len(panels), 3.8), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for label, group in groupby(ordered, key=family):
            members = list(group)
            values = [each["measures"][name] for each in members]
            errors = [[abs(value["mean"] - value[end]) for value in values] for end in ("low", "high")]
            means = [value["mean"] for value in values]
            axes.errorbar(list(map(billed, members)), means, errors, marker="o", elinewidth=0.7, label=label)
        axes.set(xscale="log", xlabel="billed tokens for each text", title=title)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(path, dpi=110)
