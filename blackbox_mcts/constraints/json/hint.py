"""A schema for a server's grammar: the form is enforced, and the values are left to the model.

A grammar that allows only some values turns any other into one of them: order A-1003 becomes A-1002, and nothing
shows it. So the limits on a value move into its description, and the reply is checked against the real schema.
"""

import json
from typing import Any

from blackbox_mcts.constraints.json.quoting import QUOTED

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LIMITS = ("pattern", "minLength", "maxLength", "multipleOf", *_BOUNDS)
_WITH_A_ZONE = ("date-time", "time")  # A grammar would add a time zone that nobody gave.
_OF_SUBSCHEMAS = ("items", "prefixItems", "additionalItems", "additionalProperties", "allOf", "anyOf", "oneOf")
_OF_NAMED_SUBSCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def form_of(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(form_of, schema))
    if not isinstance(schema, dict):
        return schema
    form = {keyword: value for keyword, value in schema.items() if keyword != QUOTED}
    form |= {keyword: form_of(form[keyword]) for keyword in _OF_SUBSCHEMAS if keyword in form}
    for keyword in _OF_NAMED_SUBSCHEMAS:
        if isinstance(form.get(keyword), dict):
            form[keyword] = {name: form_of(inner) for name, inner in form[keyword].items()}
    limits = {keyword: form.pop(keyword) for keyword in _LIMITS if keyword in form}
    if form.get("format") in _WITH_A_ZONE:
        limits["format"] = form.pop("format")
    options = form.get("enum", ())
    if len(options) > 1 and all(type(option) in _TYPES for option in options):
        limits["one of"] = form.pop("enum")
        types = list(dict.fromkeys(_TYPES[type(option)] for option in options))
        form["type"] = types[0] if len(types) == 1 else types
    if limits:
        said = "; ".join(f"{name}: {json.dumps(limit, ensure_ascii=False)}" for name, limit in limits.items())
        form["description"] = f"{form.get('description', '')} ({said})".lstrip()
    return form
