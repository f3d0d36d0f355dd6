"""Lists of English words, for telling a fact from wording."""

import re

# They carry no fact, even with a capital or when the prompt has them too.
COMMON = frozenset(
    """a about above absolutely additionally after again against ah ai all also although always am an and any anyway are
    as at be because been before being best both but by can can't cannot could dear did do does don't each either even
    ever every finally first for from furthermore good great had has have he hello hence her here here's hey hi him his
    how however i i'd i'll i'm i've if imagine in indeed instead into is isn't it it's its just kind let let's like many
    may maybe me meanwhile might more moreover most much must my nevertheless next no nor not note now of oh ok okay on
    once one only or other our out over overall perhaps please regards remember she should since so some sorry still
    such sure than thank thanks that that's the their them then there there's therefore these they this those though
    through thus to today too under up upon us very was we we're well were what when where whether which while who why
    will with without would wow yes yet you you're your""".split()  # noqa: SIM905
)

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEENS = ("ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen")
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
NUMBERS = {word: value for value, word in enumerate((*DIGITS, *_TEENS))}
NUMBERS |= {word: 10 * tens for tens, word in enumerate(_TENS, 2)}
NUMBERS |= {"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9}

_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_MONTHS = "january february march april may june july august september october november december"
# The numbers that a word may stand for in a tool's argument.
IMPLIED_NUMBERS: dict[str, tuple[float, ...]] = {
    **{word: (number,) for number, word in enumerate(_ORDINALS.split(), 1)},
    **{word: (number,) for number, month in enumerate(_MONTHS.split(), 1) for word in (month, month[:3])},
    **dict.fromkeys(("a", "an", "single", "once", "annually", "yearly", "year"), (1,)),
    **dict.fromkeys(("twice", "double", "pair", "couple", "both"), (2,)),
    **dict.fromkeys(("dozen", "monthly", "noon"), (12,)),
    "half": (0.5, 30),
    "quarterly": (4,),
    "hour": (1, 60),
    "week": (1, 7),
    "month": (1, 30),
    "decade": (10,),
    **dict.fromkeys(("no", "rest", "origin", "midnight"), (0,)),
}
CURRENCIES = {"USD": ("dollar", "$"), "GBP": ("pound", "£"), "EUR": ("euro", "€"), "JPY": ("yen", "¥")}
CURRENCIES |= {"INR": ("rupee", "₹"), "CNY": ("yuan", "renminbi")}
_DAYS = "today tonight tomorrow yesterday ago next last monday tuesday wednesday thursday friday saturday sunday"
RELATIVE_DAYS = frozenset(_DAYS.split())

ASKS_FOR_A_FACT = re.compile(
    r"\b(?:what|which|who|whom|whose|where|when|how (?:many|much|old|long))\b[^.?!\n]{0,300}(?<! like)\?"
    r"|(?:^|[.?!]\s)(?:name|tell me) (?:the|what|which|who)\b",
    re.IGNORECASE,
)
ASKS_TO_INVENT = re.compile(
    r"\b(?:write|tell|compose|create|continue|give)\b[^.?!\n]{0,40}"
    r"\b(?:story|stories|tale|fable|poem|song|joke|haiku|scene|novel|chapter|fiction)\b"
    r"|\b(?:invent|brainstorm|make up|come up with|suggest (?:\w+ ){0,3}(?:name|title|slogan)s?)\b",
    re.IGNORECASE,
)
# As in "do not use the word X". It is searched for in the part of a sentence that comes before X.
RULES_OUT_WORDS = re.compile(
    r"(?:\b(?:not|never|without|avoid|exclude|no)\b|n't\b).*\b(?:us(?:e|ing)|(?:key)?words?|phrases?|terms?)\b",
    re.IGNORECASE,
)

# These are searched for in the clause before a label, and in the text after it.
GIVES_AN_ANSWER = re.compile(
    r"\b(?:answer|pick|choose|select|choice|verdict|label|category|classification)\b"
    r"(?: (?:is|was|would be|option))*\W*$",
    re.IGNORECASE,
)
DENIES_WHAT_FOLLOWS = re.compile(
    r"(?:\b(?:not|never|neither|nor|cannot|rather than|instead of)|n['’]t)\b", re.IGNORECASE
)
DENIES_WHAT_CAME = re.compile(r"\W{0,3} (?:(?:is|was) (?:not|wrong|incorrect|false)\b|isn['’]t|can(?:not|['’]t))")
NEW_CLAUSE = re.compile(r"[.,;:!?\n]|\b(?:but|so|because|therefore)\b", re.IGNORECASE)
# "A quick check", "I think" and "I'd" begin with no label.
ARTICLE_OR_PRONOUN = re.compile(r"[aAiI](?:['’]\w| (?!is\b|because\b|since\b|and\b|or\b)[a-z])")

_LONGEST_REQUEST = 2000  # Characters. A longer one has its question at its start or its end.


def asks(kind: re.Pattern[str], request: str) -> bool:
    return bool(kind.search(request[:_LONGEST_REQUEST]) or kind.search(request[-_LONGEST_REQUEST:]))
