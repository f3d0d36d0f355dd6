"""What the paper's search can be told."""

from dataclasses import dataclass
from typing import Literal

from blackbox_mcts.errors import require_between, require_choice, require_count

ROLLOUT_STRIDE = 4  # Tokens between two looks at the score of a roll-out that may end early.


@dataclass(frozen=True, kw_only=True)
class Settings:
    simulations: int = 50
    wave: int = 16
    c_puct: float = 3.0
    temperature: float = 1.0
    alpha: float = 1.0
    rollout: int | Literal["end"] = 0
    rollout_cutoff: float | None = None  # End a roll-out once its score is above this, or below 1 minus this.
    repetition_penalty: float | None = None  # None: control that ignores the logits' offset. 1: no control at all.
    emit: Literal["most-visited", "best-value"] = "most-visited"
    backup: Literal["mean", "max"] = "mean"
    early_stop: bool = True  # At `wave=1` it never changes the text.

    def __post_init__(self) -> None:
        require_count("simulations", self.simulations)
        require_count("wave", self.wave)
        require_between("c_puct", self.c_puct, 0)
        require_between("temperature", self.temperature, 0.01, 100)
        require_between("alpha", self.alpha, 0, 1)
        require_choice("emit", self.emit, ("most-visited", "best-value"))
        require_choice("backup", self.backup, ("mean", "max"))
        if self.rollout != "end":
            require_count("rollout", self.rollout, least=0)
        if self.rollout_cutoff is not None:
            require_between("rollout_cutoff", self.rollout_cutoff, 0.5, 1)
        if self.repetition_penalty is not None:
            require_between("repetition_penalty", self.repetition_penalty, 1, 100)
