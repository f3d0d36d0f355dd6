"""Which parts of a schema apply at a place in a document. Where it is not sure, it allows: the validator decides."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import referencing
import referencing.jsonschema

from blackbox_mcts.constraints.expressions import SlowCheckError
from blackbox_mcts.errors import InputError
from blackbox_mcts.text.partial_json import Key

Schema = dict[str, Any]

MAX_STEPS = 20_000  # Subschemas that one value is checked against. The validator cannot be stopped once it runs.

_SPECIFICATIONS = {
    4: referencing.jsonschema.DRAFT4,
    6: referencing.jsonschema.DRAFT6,
    7: referencing.jsonschema.DRAFT7,
    2019: referencing.jsonschema.DRAFT201909,
    2020: referencing.jsonschema.DRAFT202012,
}
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class Outline:
    def __init__(self, schema: Schema | bool, draft: int) -> None:
        self.draft = draft
        self._root, self._specification = schema, _SPECIFICATIONS[draft]
        self._targets: dict[tuple[int, str], Any] = {}  # By the id of the subschema that refers.
        self._steps: dict[int, int] = {}
        resource = self._specification.create_resource(schema)
        self.parts = found = list(self._subschemas(schema, referencing.Registry().resolver_with_root(resource), set()))
        if any(self._steps_of(each) > MAX_STEPS for each in found):
            raise InputError(
                f"the schema takes too long to check: one value would meet more than {MAX_STEPS:,} of its parts; "
                "name each part once in an allOf, anyOf or oneOf."
            )
        self.has_optional_keys = any(
            isinstance(each.get("properties"), dict) and not set(each["properties"]) <= set(each.get("required", ()))
            for each in found
        )

    def allows_a_string(self, path: Sequence[Key]) -> bool:
        return self.allows(path, lambda schema: has_type(schema, "string"))

    def allows(self, path: Sequence[Key], test: Callable[[Schema], bool] = lambda _: True) -> bool:
        """Whether the value at `path` could be one that `test` says each of its subschemas takes."""
        steps = 0

        def allows(schema: Any, depth: int, within: frozenset[int]) -> bool:
            nonlocal steps
            if not isinstance(schema, dict) or id(schema) in within:
                return schema is not False
            steps += 0 if within else self._steps_of(schema)
            if steps > MAX_STEPS:
                raise SlowCheckError("the schema takes too long to check at this depth; simplify its recursion.")
            here = functools.partial(allows, depth=depth, within=within | {id(schema)})
            # Lists, not generators: every branch counts towards the limit, and is shown to `test`.
            verdicts = [here(self._targets.get((id(schema), "$ref"), True))]
            if "$ref" not in schema or self.draft > 7:
                verdicts += [here(part) for part in schema.get("allOf", ())]
                verdicts += [any([*map(here, schema[name])]) for name in ("anyOf", "oneOf") if name in schema]
                if depth == len(path):
                    verdicts.append(test(schema))
                else:
                    verdicts.append(has_type(schema, "object" if isinstance(path[depth], str) else "array"))
                    verdicts += [allows(inner, depth + 1, frozenset()) for inner in self._inner(schema, path[depth])]
            return all(verdicts)

        return allows(self._root, 0, frozenset())

    def schemas_at(self, path: Sequence[Key]) -> list[Schema]:
        found: list[Schema] = []
        self.allows(path, lambda schema: found.append(schema) is None)  # type: ignore[func-returns-value]
        return found

    def _inner(self, schema: Schema, key: Key) -> list[Any]:
        if isinstance(key, str):
            if key in schema.get("properties", {}):
                return [schema["properties"][key]]
            return [] if "patternProperties" in schema else [schema.get("additionalProperties", True)]
        first, rest = ("prefixItems", "items") if self.draft == 2020 else ("items", "additionalItems")
        leading = schema.get(first)
        if key >= schema.get("maxItems", key + 1):
            return [False]
        if isinstance(leading, list):
            return [leading[key] if key < len(leading) else schema.get(rest, True)]
        return [schema.get("items", True)]

    def _subschemas(self, schema: Any, resolver: Any, seen: set[int]) -> Iterator[Schema]:
        waiting = [(schema, resolver)]
        while waiting:
            schema, resolver = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield schema
            for name in (name for name in _REFERENCES if isinstance(schema.get(name), str)):
                try:
                    target = resolver.lookup(schema[name])
                except (referencing.exceptions.Unresolvable, LookupError, ValueError):  # The validator will say.
                    continue
                self._targets[id(schema), name] = target.contents
                waiting.insert(0, (target.contents, target.resolver))
            inner = (each for each in self._specification.subresources_of(schema) if isinstance(each, dict))
            waiting += [(each, resolver.in_subresource(self._specification.create_resource(each))) for each in inner]

    def _steps_of(self, schema: Any) -> int:
        """The subschemas that apply to the same value, each as often as it is named."""
        if not isinstance(schema, dict):
            return 1
        if id(schema) not in self._steps:
            self._steps[id(schema)] = 1  # For a circle.
            parts = [part for name in ("allOf", "anyOf", "oneOf") for part in schema.get(name, ())]
            parts += [schema[name] for name in ("not", "if", "then", "else") if name in schema]
            for name in ("dependentSchemas", "dependencies"):
                parts += schema[name].values() if isinstance(schema.get(name), dict) else ()
            parts += [self._targets[id(schema), name] for name in _REFERENCES if (id(schema), name) in self._targets]
            self._steps[id(schema)] = 1 + sum(map(self._steps_of, parts))
        return self._steps[id(schema)]


def has_type(schema: Schema, kind: str) -> bool:
    types = schema.get("type", kind)
    names = [types] if isinstance(types, str) else types
    return kind in names or (kind == "number" and "integer" in names)
