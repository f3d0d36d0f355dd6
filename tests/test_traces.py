import json

import pytest

import traces


@pytest.mark.parametrize("name", traces.CASES)
def test_a_tuned_search_gives_its_stored_texts_for_its_stored_bill(name):
    assert traces.trace(name) == json.loads(traces.FILE.read_text())[name]
