"""Let your code take the provider as an argument, and its tests can use GPT-2: no key, no bill."""

from blackbox_adapters import ClassifierScorer, TransformersProvider
from blackbox_mcts import LogitProvider, Result, generate


def cheerful_review(opening: str, model: LogitProvider) -> Result:
    return generate(opening, model, ClassifierScorer(label="positive"), max_tokens=12, seed=0)


def test_the_review_is_cheerful() -> None:
    result = cheerful_review("The soup was", TransformersProvider("openai-community/gpt2"))
    print(result.prompt + result.text)
    assert result.satisfied


if __name__ == "__main__":
    test_the_review_is_cheerful()
