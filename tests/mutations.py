"""Damages JSON in the ways that a careless server or user does."""

import copy
import math

from hypothesis import strategies as st

ODD = [None, True, 0, -1, 2.5, 10**400, -9999, math.nan, math.inf, "", "Ġ", "(", "\ud800", "bytes:\\xe2"]
ODD += [[], [None], [300], [""], {}, {"a": 1}]


@st.composite
def mutated(draw, samples):
    """One of `samples`, with up to three values removed or replaced."""
    holder = [copy.deepcopy(draw(st.sampled_from(samples)))]
    for _ in range(draw(st.integers(1, 3))):
        *path, last = draw(st.sampled_from(list(places(holder))[1:]))
        parent = holder
        for key in path:
            parent = parent[key]
        if path and draw(st.booleans()):
            del parent[last]
        else:
            parent[last] = copy.deepcopy(draw(st.sampled_from(ODD)))
    return holder[0]


def places(value, path=()):
    yield path
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        if key not in ("generation_settings", "timings"):
            yield from places(child, (*path, key))
