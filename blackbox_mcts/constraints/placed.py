"""The base of rules that say where each missing thing belongs."""

from collections.abc import Iterable, Sequence

from blackbox_mcts.constraint import Constraint
from blackbox_mcts.scorer import Candidate
from blackbox_mcts.violation import Missing


class Placed(Constraint):
    """`Constraint` derives what is missing from the suggestions. This does it the other way round."""

    def missing(self, candidate: Candidate, /) -> Sequence[Missing]:
        return ()

    def suggest(self, candidate: Candidate, /) -> Iterable[str]:
        return [part.opener for part in self.missing(candidate) if part.opener]
