"""Validates all that a document holds so far, and finds the place to blame."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jsonschema_rs

from blackbox_mcts.constraints.expressions import SlowCheckError
from blackbox_mcts.constraints.json.guide import place_of
from blackbox_mcts.constraints.json.outline import Outline, Schema
from blackbox_mcts.constraints.json.quoting import QUOTED, QuotedKeyword, source_now
from blackbox_mcts.errors import InputError
from blackbox_mcts.text.partial_json import Value
from blackbox_mcts.violation import Violation

_DRAFTS = {
    2020: ("2020-12", jsonschema_rs.Draft202012Validator),
    2019: ("2019-09", jsonschema_rs.Draft201909Validator),
    7: ("draft-07", jsonschema_rs.Draft7Validator),
    6: ("draft-06", jsonschema_rs.Draft6Validator),
    4: ("draft-04", jsonschema_rs.Draft4Validator),
}
# Schemas of older drafts name these too, and mean them.
_LATER_FORMATS = ("uuid", "duration", "date", "time", "iri", "iri-reference", "uri-reference", "uri-template")
_BACKTRACKS = 200_000  # For one match: some milliseconds.
_DEPENDS_ON_LATER_KEYS = {"then", "else", "unevaluatedProperties", "unevaluatedItems"}
_OF_ANY_START = {"type", "falseSchema"}
_OF_THE_LAST_MEMBER = {
    "additionalProperties",
    "additionalItems",
    "propertyNames",
    "maxItems",
    "maxProperties",
    "uniqueItems",
}
_OF_THE_CLOSING_BRACKET = {"required", "minItems", "minProperties", "contains", "minContains"}


class Validation:
    def __init__(self, schema: Schema | bool) -> None:
        """A schema that names no draft that we know is read as the latest one that it is valid under."""
        named = str(schema.get("$schema")) if isinstance(schema, dict) else ""
        drafts = [draft for draft, (name, _) in _DRAFTS.items() if "json-schema.org" in named and name in named]
        errors = []
        for draft in drafts or (2020, 7, 4):
            name = _DRAFTS[draft][0]
            uri = (
                f"https://json-schema.org/draft/{name}/schema"
                if draft > 7
                else f"http://json-schema.org/{name}/schema#"
            )
            own = schema | {"$schema": uri} if isinstance(schema, dict) else schema
            try:
                jsonschema_rs.meta.validate(own)
                self.outline = Outline(own, draft)
                self._validator = _DRAFTS[draft][1](
                    own,
                    validate_formats=True,
                    formats={name: _check_of(name) for name in _LATER_FORMATS} if draft < 2019 else None,
                    offline=True,  # A `$ref` is never fetched.
                    keywords={QUOTED: QuotedKeyword},
                    pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACKS),
                )
                return
            except jsonschema_rs.ValidationError as error:
                errors.append(error)
        place, said = errors[0].instance_path, errors[0].message[:200]
        if errors[0].kind.name == "$ref":
            raise InputError(f"the schema has a reference that leads nowhere ({said}); put its target in $defs.")
        raise InputError(f"the schema is broken at {place_of(place) if place else 'its top'} ({said}); fix it.")

    def violation(self, document: Value, source: str) -> Violation | None:
        source_now.set(source)
        return self._first(self._validator.iter_errors(document.data), document)

    def _first(self, errors: Iterable[Any], document: Value) -> Violation | None:
        found = filter(None, (self._locate(error, document) for error in errors))
        return min(found, key=lambda violation: violation.start, default=None)

    def _locate(self, error: Any, document: Value) -> Violation | None:
        """None if what is yet to be written could still put it right."""
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded):
            raise SlowCheckError("a pattern in the schema passed its time limit; rewrite its nested repetition.")
        if document.end is None and _DEPENDS_ON_LATER_KEYS.intersection(error.evaluation_path):
            return None
        value, kind = document, error.kind.name
        for key in error.instance_path:
            member = value.member(key) or value.member(str(key))
            value = member.value if member else value
        reason = f"{place_of(error.instance_path)}: {error.message[:200]}"
        if isinstance(
            error.kind, jsonschema_rs.ValidationErrorKind.AnyOf | jsonschema_rs.ValidationErrorKind.OneOfNotValid
        ):
            branches = [self._first(errors, document) for errors in error.kind.context]
            if branches and all(branches):  # The one that held longest is the one that the model meant.
                return max(filter(None, branches), key=lambda violation: violation.start)
        elif kind in _OF_THE_LAST_MEMBER and value.members:
            unexpected = next(iter(getattr(error.kind, "unexpected", ())), None)
            return Violation((value.member(unexpected or "") or value.members[-1]).start, reason=reason)
        elif kind in _OF_THE_CLOSING_BRACKET and value.end:
            return Violation(value.end - 1, reason=reason)
        is_unlisted = kind == "enum" and not any(isinstance(option, dict | list) for option in error.kind.options)
        return Violation(value.start, reason=reason) if value.end or kind in _OF_ANY_START or is_unlisted else None


@functools.cache
def _check_of(format: str) -> Callable[[str], bool]:
    return jsonschema_rs.Draft202012Validator({"format": format}, validate_formats=True).is_valid
