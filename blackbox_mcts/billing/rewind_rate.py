"""How often one model's drafts need a repair, which says whether their top lists are worth asking for."""

_COST_OF_A_LIST = 0.2  # In generated tokens: what it adds to a small model's time on llama.cpp.
_TOKENS_OF_THE_FIRST_GUESS = 500  # For one rewind.
_HALF_LIFE = 2000  # Tokens.


class RewindRate:
    def __init__(self) -> None:
        self._rewinds, self._tokens = 1.0, float(_TOKENS_OF_THE_FIRST_GUESS)

    def count(self, tokens: int, *, rewinds: int) -> None:
        kept = 0.5 ** (tokens / _HALF_LIFE)
        self._rewinds, self._tokens = kept * self._rewinds + rewinds, kept * self._tokens + tokens

    def favours_lists(self, price_of_a_fetch: float) -> bool:
        """Whether a list at every token is cheaper than one more request at every rewind."""
        return price_of_a_fetch * self._rewinds / self._tokens > _COST_OF_A_LIST
