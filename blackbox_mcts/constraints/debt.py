"""What a text still owes, in terms that let the search find a natural place for it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from blackbox_mcts.scorer import Violation


class Place(Enum):
    EXACT = auto()  # At `Debt.start`.
    START = auto()  # As early as it can be.
    WORD = auto()  # Between two words.
    LINE = auto()  # At the start of a line or, where the opener begins with two newlines, of a paragraph.
    AFTER_A_WORD = auto()
    AFTER_A_SENTENCE = auto()
    END = auto()  # Where the model stopped.
    MORE = auto()  # Nowhere: the text has only to go on.


@dataclass(frozen=True, kw_only=True)
class Debt:
    place: Place
    opener: str = ""  # We write this, and the model what follows.
    closer: str = ""  # We write this too, if the model does not soon.
    fits: Callable[[str], object] | None = None  # In place of an opener: any token that passes this.
    count: int = 1
    tokens: int = 0  # About how many the model needs for each.
    start: int = 0  # It goes between these two offsets.
    end: int | None = None
    ends_the_text: bool = False

    @property
    def is_spread(self) -> bool:
        """Whether several belong at intervals through the text."""
        return self.place in (Place.START, Place.WORD, Place.LINE, Place.END)


@dataclass(frozen=True, kw_only=True)
class Overdue(Violation):
    """The text has gone past the last place for something that it owes, such as its own end."""

    debts: tuple[Debt, ...] = ()  # With none, all that any rule is owed.


def place_of(opener: str) -> Place:
    """An opener's leading white space says where it belongs."""
    return {" ": Place.WORD, "\n": Place.LINE}.get(opener[:1], Place.START)
