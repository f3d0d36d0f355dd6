"""What a sentence of a reply claims, and which documents it cites. The phrases that claim nothing are English."""

import re
from dataclasses import dataclass

_DOCUMENT = r"(?:doc(?:ument)?|source|passage|ref(?:erence)?)s?\.?\s?\#?"
_NUMBERS = rf"\d{{1,3}}(?:\s?(?:[,;&–-]|and)\s?(?:{_DOCUMENT})?\d{{1,3}}){{0,20}}"
_CITATION = re.compile(
    rf"""\s?(?:
        (?:{_DOCUMENT})?[\[【](?:\^|{_DOCUMENT})?{_NUMBERS}[\]】]
        | \({_DOCUMENT}{_NUMBERS}\)
        | (?<=according\ to)\ {_DOCUMENT}{_NUMBERS}
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_HEADING = re.compile(rf"(?im)(?:^|(?<=[.:!?] ))(?:{_DOCUMENT})?(?:\[(\d{{1,3}})\][:\s]|(?<=[a-z] )(\d{{1,3}}):)")

_SOURCES = (
    r"(?:(?:the|this|these|those|your|my) )?(?:(?:provided|given|available|above|supplied) )?"
    r"(?:sources?|documents?|passages?|texts?|context|articles?|information|excerpts?|notes)"
    r"(?: (?:provided|given|available|above|I have|you (?:gave me|provided)))?"
)
_IN_THE_SOURCES = rf"(?: (?:in|from|by|based on|using|with) {_SOURCES})?"
_NOT = r"(?:n't| not)"
_TELL = r"(?:say|mention|state|specify|tell|contain|include|provide|give|cover|answer|address|explain|indicate)"
_TOLD = r"(?:mentioned|stated|specified|provided|given|covered|found|answered|determined|known|clear)"
_THE_ANSWER = r"(?:it|that|this|(?:the|this|that|your) (?:answer|question|information|detail))"
_PLAINLY = r"(?: (?:explicitly|directly|clearly|really))?"
_WAYS_TO_DECLINE = (
    rf"I do{_NOT}{_PLAINLY} (?:know|have (?:(?:enough|any|that|this|the) )?(?:information|details|answer))",
    r"I have no (?:idea|information)",
    r"I(?:'m| am) (?:not (?:sure|certain)|unsure)",
    rf"I(?: can't| cannot| could{_NOT}|(?:'m| am| was) (?:unable|not able) to) (?:{_TELL}|find|determine|confirm|help)",
    rf"{_SOURCES} do(?:es)?{_NOT}{_PLAINLY} {_TELL}",
    rf"{_SOURCES} (?:say|has|have|contain|give|provide|make)s? (?:nothing|no (?:information|mention|details|answer))",
    rf"none of {_SOURCES} {_TELL}s?",
    r"there(?:'s| is| are) (?:no|not enough) (?:information|mention|details|answer)",
    rf"{_THE_ANSWER}(?:'s not| is{_NOT}| can't be| cannot be){_PLAINLY} (?:{_TOLD}|in {_SOURCES})",
    rf"(?:not {_TOLD}{_IN_THE_SOURCES}|no idea|unknown|unanswerable)$",
)
_DECLINING = re.compile(rf"\b(?:{'|'.join(_WAYS_TO_DECLINE)}){_IN_THE_SOURCES}\b", re.IGNORECASE)
_COURTESY = re.compile(
    r"(?:hi|hello|hey|greetings|welcome|good (?:morning|afternoon|evening|day))(?: there| again| everyone)?"
    r"|(?:many )?thanks?(?: you)?(?: (?:very|so) much)?"
    r"(?: for (?:asking|reaching out|(?:your|the) (?:question|message)))?"
    r"|(?:that's a |what a )?(?:good|great) question|sure(?: thing)?|of course|certainly|okay|ok|well|unfortunately"
    r"|you're welcome|(?:I'm |I am )?(?:sorry|afraid)|I apologi[sz]e|(?:I'm |I am |I'd be )?(?:happy|glad) to help"
    r"|(?:I )?hope (?:this|that|it) helps|have a (?:nice|good|great) day|goodbye|(?:best|kind) regards"
    r"|how (?:can|may) I (?:help|assist)(?: you)?(?: today)?|is there anything else(?: I can help(?: you)? with)?"
    r"|(?:please )?(?:let me know|feel free to ask) if you (?:have|need) (?:any )?(?:other |more |further )?"
    r"(?:questions|help|anything else|information)"
    rf"|(?:according to|based on)(?: {_SOURCES})?",
    re.IGNORECASE,
)
_BREAK = re.compile(
    r"(?i)(?:[,;:](?=\s|$)|\s[-–]\s|[—!]|\s(?=(?:but|however|although|though|because|since|except|yet)\b)"
    r"|\s(?=(?:and|as|so) (?:it|they|the|there|I|we|you)\b))\s*"
    r"(?:(?:but|however|although|though|because|since|except|yet|and|as|so|only)\b,?\s*)?(?:that\s)?"
)
_PRESUPPOSING = re.compile(r"\b(why|how come|that(?! question| information| from| in| based)) \S+ \S")


@dataclass(frozen=True, kw_only=True)
class Claim:
    text: str  # Empty if the sentence only greets, declines or cites.
    cites: tuple[int, ...]  # Counted from 1.


def claim_in(sentence: str, question: str) -> Claim:
    """`sentence` without its citations, and without the clauses at its edges that claim nothing."""
    cites = [number for citation in _CITATION.findall(sentence) for number in _numbers_in(citation)]
    text = _CITATION.sub("", sentence).strip()
    breaks = list(_BREAK.finditer(text))
    starts, ends = [0, *(found.end() for found in breaks)], [*(found.start() for found in breaks), len(text)]
    clauses = [(start, end) for start, end in zip(starts, ends, strict=True) if re.search(r"\w", text[start:end])]
    claiming = [(start, end) for start, end in clauses if not _claims_nothing(text[start:end], question)]
    if clauses and not claiming:
        text = ""
    elif claiming != clauses:
        kept = text[claiming[0][0] : claiming[-1][1]].rstrip(".")
        text = f"{kept[0].upper()}{kept[1:]}."
    return Claim(text=text, cites=tuple(dict.fromkeys(cites)))


def numbered_documents(source: str) -> list[str]:
    """The parts of a text that lists documents as `[1] ...`, `[2] ...`. Any other text has none."""
    headings: list[re.Match[str]] = []
    for heading in _HEADING.finditer(source):
        if int(heading[1] or heading[2]) == len(headings) + 1:
            headings.append(heading)
    # In the middle of a line, a first number is a footnote.
    if len(headings) < 2 or source[: headings[0].start()].rstrip(" ")[-1:] not in ("", "\n", ":"):
        return []
    ends = [*(heading.start() for heading in headings[1:]), len(source)]
    return [source[heading.end() : end] for heading, end in zip(headings, ends, strict=True)]


def _numbers_in(citation: str) -> list[int]:
    ranges = re.findall(r"(\d+)(?:\s?[–-]\s?(\d+))?", citation)
    return [number for first, last in ranges for number in range(int(first), max(int(first), int(last or 0)) + 1)]


def _claims_nothing(clause: str, question: str) -> bool:
    words = " ".join(clause.replace("’", "'").split()).strip(' .!?*_"“”')
    if _COURTESY.fullmatch(words):
        return True
    declining = _DECLINING.search(words)
    if not declining or (declining.start() and not _COURTESY.fullmatch(words[: declining.start()].strip())):
        return False
    return _is_only_a_topic(words[declining.end() :], question)


def _is_only_a_topic(rest: str, question: str) -> bool:
    """Whether the words after "I don't know" bring in no fact, as "why it sank" does if nobody asked why."""
    asked = set(re.findall(r"\w+", question.casefold()))
    new = [word for word in re.findall(r"\w+", rest.casefold()) if word not in asked]
    if not new or re.match(r"\s*(?:if|whether)\b", rest):
        return True
    presupposing = _PRESUPPOSING.search(rest)
    takes_for_granted = presupposing and not (presupposing[1] == "why" and "why" in asked)
    return not takes_for_granted and not any(word[0].isdigit() for word in new)
