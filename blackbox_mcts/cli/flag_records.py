"""Makes argparse's flags from a dataclass, so that each flag's name, type, default and help are written once."""

import argparse
import dataclasses
import inspect
import typing
from collections.abc import Callable, Collection, Sequence
from dataclasses import MISSING, dataclass, replace
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, dataclass_transform

T = TypeVar("T")

REQUIRED: Any = MISSING


@dataclass(frozen=True, kw_only=True)
class Flag:
    metavar: str | None
    help: str
    choices: Sequence[str] | None = None
    parse: Callable[[str], object] | None = None  # By default, `kind`.
    alias: str | None = None
    bare_value: str | None = None  # What the flag means with nothing after it.
    is_positional: bool = False
    # The rest is read from the field.
    name: str = ""
    kind: Any = str  # Of one value.
    repeats: bool = False
    default: object = None
    heading: tuple[str, ...] = ()  # In `--help-all`: a title, and perhaps a sentence.


def flag(default: object, metavar: str | None, help: str, **more: Any) -> Any:
    """A field of a record. With `[]` as its default, the flag may repeat."""
    metadata = {"flag": Flag(metavar=metavar, help=help, **more)}
    if default == []:
        return dataclasses.field(default_factory=list, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def switch(help: str, *, default: bool | None = False) -> Any:
    """With None as its default, it also has a form that begins with `--no-`."""
    return flag(default, None, help)


@dataclass_transform(kw_only_default=True)
def record(*heading: str) -> Callable[[type[T]], type[T]]:
    """It has no `repr`, because a flag may hold a key."""

    def declare(kind: type[T]) -> type[T]:
        for name, annotation in inspect.get_annotations(kind).items():
            field = getattr(kind, name)
            typed = _typed(field.metadata["flag"], annotation)
            field.metadata = {"flag": replace(typed, name=name, default=field.default, heading=heading)}
        return dataclass(kw_only=True, repr=False, eq=False)(kind)

    return declare


def flags_of(kind: type) -> list[Flag]:
    """Its own first, and then those of its bases, in their order."""
    flags = {field.name: field.metadata["flag"] for field in dataclasses.fields(kind)}
    own = (flags.pop(name, None) for base in kind.__mro__ for name in inspect.get_annotations(base))
    return list(filter(None, own))


def add_flags(parser: argparse.ArgumentParser, kind: type, *, already_given: Collection[str] = ()) -> None:
    """The parser then reports only the flags that were typed. The record has the defaults."""
    flags = flags_of(kind)
    headings = dict.fromkeys(each.heading for each in flags if each.heading)
    groups = {heading: parser.add_argument_group(*heading) for heading in headings}
    for each in flags:
        options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": each.help} | _how_to_read(each)
        is_required = each.default is REQUIRED and not each.repeats and each.name not in already_given
        if each.is_positional:
            names, options["nargs"] = [each.name], None if is_required else "?"
        else:
            names, options["required"] = [spelling_of(each.name), *filter(None, [each.alias])], is_required
        groups.get(each.heading, parser).add_argument(*names, **options)


def spelling_of(name: str) -> str:
    return ("-" if len(name) == 1 else "--") + name.replace("_", "-")


def _typed(given: Flag, annotation: Any) -> Flag:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is list:
        return replace(given, repeats=True)
    if origin is Literal:
        return replace(given, choices=parts)
    if origin in (UnionType, typing.Union):
        kinds = [part for part in parts if part is not NoneType]
        return _typed(given, kinds[0]) if len(kinds) == 1 else replace(given, kind=annotation)
    return replace(given, kind=annotation)


def _how_to_read(given: Flag) -> dict[str, Any]:
    if given.kind is bool:
        return {"action": argparse.BooleanOptionalAction if given.default is None else "store_true"}
    options = {"type": given.parse or given.kind, "choices": given.choices, "metavar": given.metavar}
    if given.repeats:
        return options | {"action": "append"}
    return options | ({"nargs": "?", "const": given.bare_value} if given.bare_value else {})
