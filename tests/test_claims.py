"""What `Grounded` takes a sentence to claim. It needs no model."""

import pytest

from blackbox_adapters.local.claims import claim_in, numbered_documents

QUESTION = "When does ferry 7 leave?"


@pytest.mark.parametrize(
    "sentence",
    [
        "I don't know.",
        "I don’t know when ferry 7 leaves.",
        "The sources do not say.",
        "The provided text doesn't mention the time of departure.",
        "I'm sorry, but I couldn't find that in the documents.",
        "Unfortunately, there is no information about this in the passage.",
        "I'm afraid I don't have enough information to answer that question.",
        "That is not stated in the context.",
        "Based on the documents, I cannot tell whether it leaves at 9.",
        "Hello there!",
        "Hi, thanks for asking!",
        "Let me know if you have any other questions.",
    ],
)
def test_declining_and_greeting_claim_nothing(sentence):
    assert claim_in(sentence, QUESTION).text == ""


@pytest.mark.parametrize(
    ("sentence", "claim"),
    [
        ("I don't know, but it leaves at noon.", "It leaves at noon."),
        ("The sources do not say; it leaves at noon, I think.", "It leaves at noon, I think."),
        ("I don't know because the ferry sank.", "The ferry sank."),
        ("The text does not say when and it is always late.", "It is always late."),
        ("Hello, the ferry is free!", "The ferry is free."),
        ("It leaves at noon, but I'm not sure.", "It leaves at noon."),
        ("I don't know why the ferry sank.", None),
        ("I don't know when the 9 o'clock ferry leaves.", None),
        ("Thanks to the mayor, it is free.", None),
        ("The captain said I don't know the way.", None),
        ("The ferry does not stop, sadly.", None),
        ("Hello Kitty owns it.", None),
    ],
)
def test_a_claim_behind_such_words_is_kept(sentence, claim):
    assert claim_in(sentence, QUESTION).text == (claim or sentence)


@pytest.mark.parametrize(
    ("sentence", "cites"),
    [
        ("It is free [2].", (2,)),
        ("It is free.[^2]", (2,)),
        ("It is free [1][3].", (1, 3)),
        ("It is free [1, 3].", (1, 3)),
        ("It is free [1-3].", (1, 2, 3)),
        ("It is free (Source 2).", (2,)),
        ("It is free [doc2].", (2,)),
        ("According to [2], it is free.", (2,)),
        ("According to document 2, it is free.", (2,)),
    ],
)
def test_citations_are_taken_out(sentence, cites):
    claim = claim_in(sentence, QUESTION)
    assert (claim.text, claim.cites) == ("It is free.", cites)


@pytest.mark.parametrize(
    ("source", "documents"),
    [
        ("Cite as in [2].\n[1] Oak.\n[2] Elm.", ["Oak.", "Elm."]),
        ("Sources: [1] Oak. [2] Elm.", ["Oak.", "Elm."]),
        ("Document 1: Oak.\nDocument 2: Elm.", ["Oak.", "Elm."]),
        ("Oaks are tall.[1] Elms are not.[2] Both are trees.", []),
        ("Oaks are tall. [1] Elms are not. [2]\n", []),
    ],
)
def test_a_text_may_number_its_documents(source, documents):
    assert [document.strip() for document in numbered_documents(source)] == documents
