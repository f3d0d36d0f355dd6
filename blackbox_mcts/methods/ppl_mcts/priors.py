"""The paper's priors: a softmax over the whole vocabulary after temperature and repetition penalty."""

import math
from collections.abc import Collection

from blackbox_mcts.provider import Token, TopTokens, by_likelihood

# Without raw logits, a penalty of 1.2 takes one nat from a token already seen.
_NATS_PER_UNIT_OF_PENALTY = 5.0


def log_priors(
    top: TopTokens, *, seen: Collection[bytes], k: int, temperature: float, penalty: float, offset: float | None
) -> dict[Token, float]:
    """The `k` best tokens, not renormalised among themselves. With an `offset`, the penalty acts on raw logits."""
    plain = dict(by_likelihood(top.logprobs))
    if not plain:
        return {}
    adjusted = {
        token: (_penalise(logprob, penalty, offset) if token.data in seen else logprob) / temperature
        for token, logprob in plain.items()
    }
    peak = max(*adjusted.values(), max(plain.values()) / temperature)
    total = sum(math.exp(value - peak) for value in adjusted.values()) + _unlisted_mass(top, plain, temperature, peak)
    log_total = peak + math.log(max(total, 1e-300))
    return {token: value - log_total for token, value in by_likelihood(adjusted)[:k]}


def _penalise(logprob: float, penalty: float, offset: float | None) -> float:
    if offset is None:
        return logprob - _NATS_PER_UNIT_OF_PENALTY * (penalty - 1)
    logit = logprob + offset
    return (logit / penalty if logit > 0 else logit * penalty) - offset


def _unlisted_mass(top: TopTokens, plain: dict[Token, float], temperature: float, peak: float) -> float:
    """The tempered mass outside the list, over `exp(peak)`. Unless reported, its tokens are like the last listed."""
    if top.log_tempered_mass is not None:
        listed = sum(math.exp(logprob / temperature - peak) for logprob in plain.values())
        return max(0.0, math.exp(top.log_tempered_mass - peak) - listed)
    missing = 1 - sum(math.exp(logprob) for logprob in plain.values())
    if missing <= 1e-9:
        return 0.0
    least = min(min(plain.values()), math.log(missing))
    return math.exp(math.log(missing) - least + least / temperature - peak)
