"""GeDi (Krause et al., 2020): a class-conditional model tilts another model's next token towards one class."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from blackbox_mcts.billing.meter import Meter
from blackbox_mcts.billing.metered import Metered
from blackbox_mcts.errors import InputError, ProviderError, require_between, require_choice, require_count
from blackbox_mcts.provider import Capabilities, LogitProvider, Prompt, Query, Token, TopTokens, by_likelihood
from blackbox_mcts.runtime.tasks import gather

Tokens = tuple[Token, ...]

_REMEMBERED_TEXTS = 20_000


class GeDiProvider(LogitProvider):
    """`base`, with `weight` times the log-posterior of `label` added to each of its likeliest tokens.

    Each next token costs one request to `base`, and one to `conditional` for each class. All of them are billed.

    Args:
        conditional: A model with `base`'s vocabulary that was tuned on texts with their class's code in front.
        codes: Each class's code, such as {"joy": "joy\\n", "fear": "fear\\n"}.
        candidates: How many of `base`'s tokens are weighed. By default, its usual top list.
    """

    def __init__(
        self,
        base: LogitProvider,
        conditional: LogitProvider,
        *,
        codes: Mapping[str, str],
        label: str,
        weight: float = 30.0,
        candidates: int | None = None,
    ) -> None:
        if len(set(codes.values())) < max(2, len(codes)):
            raise InputError("GeDi compares classes; pass two or more, each with a code of its own.")
        require_choice("label", label, codes)
        require_between("weight", weight, 0)
        if candidates is not None:
            require_count("candidates", candidates)
        self._base, self._conditional = base, conditional
        self._codes, self._target = list(codes.values()), list(codes).index(label)
        self._weight, self._candidates = weight, candidates
        self._likelihoods: dict[tuple[str, Tokens], np.ndarray] = {}  # Of whole texts, under each class.

    async def next_tokens(self, query: Query, /) -> TopTokens:
        wider = replace(query, top_k=self._candidates or query.top_k, temperature=1.0)
        offered = dict(by_likelihood((await _ask(self._base, wider)).logprobs))
        if not offered:
            return TopTokens({})
        opening, tokens = await self._as_tokens(query)
        so_far = await self._likelihood(opening, tokens, query.meter)
        totals = so_far + await self._next_values(opening, tokens, offered, query.meter)
        posterior = _log_softmax(totals / (len(tokens) + 1))[:, self._target]
        scores = _log_softmax(np.array(list(offered.values())) + self._weight * posterior)
        tilted = dict(zip(offered, scores.tolist(), strict=True))
        listed = dict(by_likelihood(tilted)[: query.top_k]) | {t: tilted[t] for t in query.include if t in tilted}
        self._remember({(opening, (*tokens, t)): row for t, row in zip(offered, totals, strict=True) if t in listed})
        return TopTokens(listed)

    async def capabilities(self, meter: Meter, /) -> Capabilities:
        base, conditional = await gather(each.capabilities(meter) for each in (self._base, self._conditional))
        settings = base.identity, conditional.identity, self._codes, self._target, self._weight, self._candidates
        identity = f"gedi {settings}" if base.identity and conditional.identity else None
        from_top_lists = replace(base, samples=False, max_n=None, takes_schema=False, slow_top_lists=False)
        return replace(from_top_lists, charges_meter=True, identity=identity)

    async def encode_prompt(self, prompt: Prompt, /) -> Sequence[Token] | None:
        return await self._base.encode_prompt(prompt)

    async def tokenize(self, text: str, /) -> Sequence[Token] | None:
        return await self._base.tokenize(text)

    async def aclose(self) -> None:
        await gather(each.aclose() for each in (self._base, self._conditional))

    async def _as_tokens(self, query: Query) -> tuple[str, Tokens]:
        """The text that the classes are judged on. A prompt that cannot be tokenised is only its context."""
        prompt = query.prompt if isinstance(query.prompt, str) else ""
        spelled = await self._conditional.tokenize(prompt)
        return "" if spelled else prompt, (*(spelled or ()), *query.tokens)

    async def _likelihood(self, opening: str, tokens: Tokens, meter: Meter) -> np.ndarray:
        known = len(tokens)
        while known and (opening, tokens[:known]) not in self._likelihoods:
            known -= 1
        total = self._likelihoods.get((opening, tokens[:known]), np.zeros(len(self._codes)))
        positions = range(known, len(tokens))
        for [step] in await gather(self._next_values(opening, tokens[:at], [tokens[at]], meter) for at in positions):
            total = total + step
        self._remember({(opening, tokens): total})
        return total

    async def _next_values(self, opening: str, tokens: Tokens, wanted: Collection[Token], meter: Meter) -> np.ndarray:
        """A row for each wanted token and a column for each class. One that is not listed is like the last listed."""
        size = (await self._conditional.capabilities(meter)).top_k

        async def column(code: str) -> list[float]:
            lead = await self._conditional.encode_prompt(code + opening)
            query = Query(code + opening, tokens=tokens, top_k=size, include=wanted, prompt_tokens=lead, meter=meter)
            ranked = by_likelihood((await _ask(self._conditional, query)).logprobs)
            if not ranked:
                raise ProviderError("the conditional model returned an empty top list; pass one that lists tokens.")
            values = {(token.data, token.eos): value for token, value in ranked}  # Only one side may know ids.
            return [values.get((token.data, token.eos), ranked[-1][1]) for token in wanted]

        return np.array(await gather(map(column, self._codes))).T

    def _remember(self, likelihoods: Mapping[tuple[str, Tokens], np.ndarray]) -> None:
        if len(self._likelihoods) > _REMEMBERED_TEXTS:
            self._likelihoods = dict(list(self._likelihoods.items())[_REMEMBERED_TEXTS // 2 :])
        self._likelihoods.update({text: row.copy() for text, row in likelihoods.items()})  # A view keeps its table.


async def _ask(provider: LogitProvider, query: Query) -> TopTokens:
    bills_itself = (await provider.capabilities(query.meter)).charges_meter
    return await (provider if bills_itself else Metered(provider)).next_tokens(query)


def _log_softmax(values: np.ndarray) -> np.ndarray:
    normalised: np.ndarray = values - np.logaddexp.reduce(values, axis=-1, keepdims=True)
    return normalised
