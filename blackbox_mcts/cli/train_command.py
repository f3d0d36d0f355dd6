"""`blackbox-mcts train`."""

import re
import tempfile
from collections import Counter
from pathlib import Path

from blackbox_mcts import InputError
from blackbox_mcts.batch.table import label_of, read_rows
from blackbox_mcts.cli.flags import TrainFlags
from blackbox_mcts.cli.terminal import show, show_json, tell
from blackbox_mcts.errors import require_between, require_count

MAX_LABELS = 1000
_WHOLE_NUMBER = re.compile(r"^(?:\+|(-))?0*(\d+)(?:[.,]0{1,2})?$")


def run(flags: TrainFlags) -> int:
    for name in ("epochs", "batch_size", "max_tokens"):
        require_count(name, getattr(flags, name))
    require_count("seed", flags.seed, least=0, most=2**63)
    require_between("learning_rate", flags.learning_rate, 1e-9, 1)
    out = Path(flags.out).resolve()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{flags.out} already holds something; pass a new folder as --out.")
    labels, examples = read_examples(Path(flags.file), flags.column, flags.label_column)
    from blackbox_adapters.local.training import Recipe, Trainer, split

    known, held_out = split(examples, flags.seed)
    if not held_out:
        raise InputError(f"no label in {flags.file} has two different texts; add more rows.")
    out.parent.mkdir(parents=True, exist_ok=True)
    # Made first, so that an unwritable place fails early; renamed last, so that a kill leaves no half model.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}-") as scratch:
        trainer = Trainer(labels, Recipe(**{name: getattr(flags, name) for name in Recipe.__annotations__}))
        trainer.fit(known)
        trainer.save(Path(scratch, "model"))
        Path(scratch, "model").replace(out)
    accuracy = trainer.accuracy(held_out)
    commonest = max(Counter(label for _, label in held_out).values()) / len(held_out)
    if flags.json:
        show_json({"labels": labels, "trained_on": len(known), "held_out": len(held_out), "accuracy": accuracy})
        return 0
    show(f"Accuracy on {len(held_out)} held-out texts, by tokens read (the commonest label alone: {commonest:.3f})")
    for size, share in accuracy.items():
        show(f"{size:>8}  {share:.3f}")
    tell(f"Steer with --classifier {flags.out} and --label, one of: {', '.join(labels)}")
    return 0


def read_examples(path: Path, column: str, label_column: str) -> tuple[list[str], list[tuple[str, int]]]:
    rows = [(row[column].strip(), label_of(row[label_column])) for row in read_rows(path, [column, label_column])]
    # A spreadsheet writes one whole number as 1 or as 1.0. The shortest spelling stands for them all.
    by_length = sorted({label for _, label in rows}, key=lambda label: (-len(label), label))
    shortest = {_WHOLE_NUMBER.sub(r"\1\2", label): label for label in by_length}
    rows = [(text, shortest[_WHOLE_NUMBER.sub(r"\1\2", label)]) for text, label in rows]
    labels = sorted(shortest.values())
    if len(labels) < 2:
        raise InputError(f"the column {label_column!r} of {path} has one class, {labels[0]!r}; add rows of another.")
    if len(labels) > MAX_LABELS:
        raise InputError(f"the column {label_column!r} of {path} has over {MAX_LABELS} classes; check --label-column.")
    index = {label: at for at, label in enumerate(labels)}
    return labels, [(text, index[label]) for text, label in rows]
