"""The default search's constants. Values are in log-odds, and bills in generated tokens."""

import math
from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True, kw_only=True)
class Tuning:
    # The allowance is the bill of the best of `tokens / max_tokens` samples, kept between these two counts.
    tokens: int
    fewest_replies: int  # Fewer would leave a long reply no room to be turned.
    most_replies: int
    widest: int  # Samples at one step, where the text is far from good.
    wave: int  # Samples between two decisions.
    parents: int  # Nodes that share a wave.
    branches: int  # Words from the top lists that are tried after each wave. They are not billed.
    new_words: int  # Words that may be screened for that, in a wave.
    good_enough: float  # The value at which a step gets half of `widest`.
    returns: int  # How often it may go back, when the best finished text is not satisfied.
    places: int  # The most that are tried for a keyword, where drafts are cheap.
    retries: int  # Further requests for a fault that does not go away.

    span: int = 4  # The shortest step: a classifier cannot tell much from fewer tokens.
    prompt_share: float = 0.4  # Of the allowance, for resending the prompt. Steps get longer until that is enough.
    first_draft_share: float = 0.25  # If one request's prompt costs more of the allowance, it goes straight to a pool.
    usual_share: float = 0.7  # Of the planned samples, as measured: for the expected bill.
    cheap_wave: float = 25.0  # The price that the other constants are for.
    margin: float = 2.0  # Above `good_enough`, the rest is drafted in one go and a finished text is accepted.
    fall: float = 2.5  # A draft is hung up once its value is this far below where it started, or is below even odds.
    tokens_before_judging: int = 8  # The score of a reply's first few words says little about the rest.
    softness: float = 1.2  # The range over which the spending at a step falls from most to least.
    reread_weight: float = 0.5
    cost_of_a_cut_sentence: float = 1.0
    cost_of_a_repeat: float = 0.5  # More than saying a good word once more gains from a classifier.
    drafts_from_a_step: int = 3  # If so many fail, the step itself is likely to be at fault.

    def for_waves_at(self, price: float) -> Self:
        """A dear wave must promise more. So less counts as good, a draft gets more slack, and more words are read."""
        dearness = max(1, price / self.cheap_wave)
        return replace(
            self,
            good_enough=self.good_enough - 2 * math.log(dearness),
            fall=self.fall + 2 * math.log(dearness),
            new_words=round(self.new_words * min(dearness, 4)),
        )


TUNINGS = {
    "low": Tuning(
        tokens=320,
        fewest_replies=4,
        most_replies=16,
        widest=6,
        wave=3,
        parents=1,
        branches=3,
        new_words=24,
        good_enough=4,
        returns=0,
        places=4,
        retries=3,
    ),
    "medium": Tuning(
        tokens=840,
        fewest_replies=8,
        most_replies=42,
        widest=12,
        wave=4,
        parents=2,
        branches=3,
        new_words=32,
        good_enough=5.5,
        returns=2,
        places=12,
        retries=5,
    ),
    "high": Tuning(
        tokens=1400,
        fewest_replies=16,
        most_replies=70,
        widest=24,
        wave=8,
        parents=3,
        branches=5,
        new_words=64,
        good_enough=6.5,
        returns=8,
        places=24,
        retries=12,
    ),
}
