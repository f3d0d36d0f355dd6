"""A simple ban, from public names alone. This runs with no model and no network."""

import re

from blackbox_mcts import Candidate, Constraint, Reword, Violation, generate
from blackbox_mcts.testing import ScriptedProvider


class SimpleBan(Constraint):
    def __init__(self, words: list[str]) -> None:
        self._pattern = re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b", re.IGNORECASE)

    def violation(self, candidate: Candidate) -> Violation | None:
        found = self._pattern.search(candidate.text, candidate.settled)
        # At the end of an unfinished text, "ant" may yet become "antler".
        if found and (candidate.finished or found.end() < len(candidate.text)):
            return Violation(found.start(), end=found.end(), reason=f"{found[0]!r} is banned", repair=Reword())
        return None

    def settled(self, candidate: Candidate) -> int:
        """Only the last word can still become a banned one, so all that comes before it may be streamed."""
        return re.search(r"\w*\Z", candidate.text).start()


if __name__ == "__main__":
    script = {
        "The": {" vast": 0.9, " blue": 0.1},
        "The vast": {" sea": 1},
        "The blue": {" sea": 1},
        "The blue sea": {" off": 1},
        "The blue sea off": {" Crete": 0.9, " Malta": 0.1},
    }
    result = generate("The", ScriptedProvider(script), SimpleBan(["vast", "Crete"]), temperature=0)
    print(f"The{result.text}")
    for struck in result.overruled:
        print(f"{struck.repair}: {struck.text!r}, with a probability of {struck.probability:.1f}")
