"""Tells a model's control tokens from text, where a server names them like any other."""

import re

from blackbox_mcts import Token, TopTokens

_CONTROL = re.compile(r"<[|｜][\w▁]+[|｜]?>|<\w+\|>")


class Ends:
    def __init__(self) -> None:
        self._names: set[bytes] = set()

    def learn(self, name: bytes | None) -> None:
        """From a reply that stopped at it."""
        self._names.update(filter(None, [name]))

    def marked(self, top: TopTokens) -> TopTokens:
        """A known end becomes the end token. A control token that is not known to be one is left out."""
        odd = [token for token in top.logprobs if token.data.startswith((b"<", b"[")) and self._is_no_text(token.data)]
        if not odd:
            return top
        ends = {Token(b"", id=token.id, eos=True): top.logprobs[token] for token in odd if token.data in self._names}
        others = {token: logprob for token, logprob in top.logprobs.items() if token not in odd}
        return TopTokens(ends | others, logit_offset=top.logit_offset)

    def _is_no_text(self, data: bytes) -> bool:
        return data in self._names or bool(_CONTROL.fullmatch(data.decode(errors="replace")))
