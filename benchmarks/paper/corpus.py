"""The paper's three data sets, each halved so that the judges never read what the contestants learnt from."""

import csv
import random
from dataclasses import dataclass

FILES = {
    "emotion": ("train.tsv", "validation.tsv", "test.tsv"),
    "amazon_polarity": ("reviews.tsv",),
    "cls_fr": ("train.tsv", "test.tsv"),
}
PROMPT_TOKENS = {"emotion": 4, "cls_fr": 6}  # A review on Amazon starts from its title.
TEST_SHARE = 0.1


@dataclass(frozen=True)
class Text:
    text: str
    label: str
    title: str = ""


@dataclass(frozen=True)
class Half:
    train: list[Text]
    test: list[Text]


def halves(data, name):
    """The contestants' half, then the oracles'. No text is in two parts."""
    texts = {}
    for file in FILES[name]:
        with (data / name / file).open(encoding="utf-8", newline="") as opened:
            for row in csv.DictReader(opened, delimiter="\t", quoting=csv.QUOTE_NONE):
                title = f"{row['title']}:" if "title" in row else ""
                texts[row["text"]] = Text(f"{title} {row['text']}".strip(), row["label"], title)
    shuffled = random.Random(0).sample(list(texts.values()), len(texts))
    held_out = round(len(shuffled) / 2 * TEST_SHARE)
    return [Half(train=part[held_out:], test=part[:held_out]) for part in (shuffled[::2], shuffled[1::2])]


def prompt_of(text, name, tokenizer):
    if text.title:
        return text.title
    spans = tokenizer(text.text, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    return text.text[: spans[: PROMPT_TOKENS[name]][-1][1]]


def code_of(label):
    """What stands before a text for a class-conditional model."""
    return f"{label}\n"
