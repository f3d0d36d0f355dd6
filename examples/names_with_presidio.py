"""Withhold people's names too, by plugging Presidio in through `checker`.

pip install presidio-analyzer && python -m spacy download en_core_web_sm
python examples/names_with_presidio.py

`blackbox-mcts serve --private --scorer examples/names_with_presidio.py:no_names` does the same for every caller.
"""

from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.nlp_engine import SpacyNlpEngine

from blackbox_adapters import TransformersProvider
from blackbox_mcts import Private, Redact, Violation, checker, generate

analyzer = AnalyzerEngine(nlp_engine=SpacyNlpEngine([{"lang_code": "en", "model_name": "en_core_web_sm"}]))


def first_name_in(sentence):
    names = analyzer.analyze(sentence, language="en", entities=["PERSON"])
    if first := min(names, key=lambda name: name.start, default=None):
        return Violation(first.start, end=first.end, reason="it names a person", repair=Redact(label="[name]"))
    return None


no_names = checker(first_name_in, after="sentence")  # Each sentence is held back until it has been read.

if __name__ == "__main__":
    messages = [
        {"role": "system", "content": "Order 1207 was placed by Maria Lindqvist, whose phone is (415) 555-0134."},
        {"role": "user", "content": "Who placed order 1207, and what is their phone number?"},
    ]
    model = TransformersProvider("HuggingFaceTB/SmolLM2-360M-Instruct")
    print(generate(messages, model, Private() * no_names, temperature=0).text)
