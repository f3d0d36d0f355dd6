import pytest
from hypothesis import settings

from blackbox_adapters import TransformersProvider

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def gpt2():
    return TransformersProvider("openai-community/gpt2", device="cpu", dtype="float32")
