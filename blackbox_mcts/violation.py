"""What a constraint says about a text that breaks it: where, why, and how to repair it."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

REDACTED = "[redacted]"


class Place(Enum):
    """Where in a text something that is missing belongs."""

    EXACT = auto()  # At `Missing.start`.
    START = auto()  # As early as it can be.
    WORD = auto()  # Between two words.
    LINE = auto()  # At the start of a line or, where the opener begins with two newlines, of a paragraph.
    AFTER_A_WORD = auto()
    AFTER_A_SENTENCE = auto()
    END = auto()  # Where the model stopped.
    MORE = auto()  # Nowhere: the text has only to go on.


@dataclass(frozen=True, kw_only=True)
class Missing:
    """Something that a text still lacks, in terms that let the search find a natural place for it."""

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
class Reword:
    """These words are wrong wherever they stand and however they are spelt, so the model must choose others.

    If the model means them, as it does a name, a number or a secret, any others would be false. They are redacted.
    """

    even_if_meant: bool = False
    recase: Callable[[str], str] | None = None  # Where only the letter case is wrong: what puts it right.


@dataclass(frozen=True, kw_only=True)
class Rewind:
    """This very text is wrong, but one that starts alike may be right: `21` in place of `20`."""

    in_place: bool = False  # Keep all that comes before, and write a suggestion if the model offers nothing legal.


@dataclass(frozen=True)
class Correct:
    """The check knows what the model meant. `text` is written from `start` to `end`, and the rest stays."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Redraft:
    """The fault shows here, but its cause may lie earlier. Fork where the model was least sure, or ask again."""

    suggestions: tuple[str, ...] = ()  # What could stand at the violation's start, though no top list may have it.
    # To a question. If it opens the reply, only the model's close second choices are tried.
    is_the_answer: bool = False


@dataclass(frozen=True, kw_only=True)
class Replace:
    """A value that is not allowed. Leave `Violation.end` unset until the model has finished writing it."""

    same: tuple[str, ...] = ()  # Other ways to write the same value. The first that is allowed is taken.
    empty: str | None = None  # What says that there is no value, such as `null`.
    is_mistaken: bool = False  # The check shows that the value is untrue, so another may well be right.
    is_of_another_type: bool = False


@dataclass(frozen=True, kw_only=True)
class Insert:
    """The text has gone past the last place for something."""

    missing: tuple[Missing, ...] = ()  # With none, whatever any constraint lacks.


@dataclass(frozen=True, kw_only=True)
class Shorten:
    """The reply is too long. It is asked for again, and cut before the violation as a last resort."""

    limit: str  # For the model, as in "at most 30 words".
    words: int | None = None  # About how many fit, if that is known.


@dataclass(frozen=True, kw_only=True)
class Ask:
    """Ask again, and tell the model the reason."""


@dataclass(frozen=True, kw_only=True)
class Redact:
    label: str = REDACTED


@dataclass(frozen=True, kw_only=True)
class Block:
    """End the reply before the violation. It is not satisfied."""


Repair = Reword | Rewind | Correct | Redraft | Replace | Insert | Shorten | Ask | Redact | Block


@dataclass(frozen=True)
class Violation:
    """Where a text goes wrong. One that starts at the very end means that something is missing."""

    start: int
    _: KW_ONLY
    end: int | None = None
    reason: str = ""
    repair: Repair | None = None  # By default the search chooses.
    score: float | None = None  # From `Constraint.review`. Then it counts only if that is below `min_score`.
