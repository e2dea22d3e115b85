"""Immutable records whose values msgspec validates."""

import reprlib
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, Self, get_args, get_origin

import msgspec
from msgspec.structs import fields, force_setattr

from mmsafas.errors import UserError

_get_fields = cache(fields)


class Record(msgspec.Struct, frozen=True):
    """A struct that is also validated by its constructor and by ``copy.replace``.

    Lists become tuples, and dicts become nested records, as annotated. ``msgspec.Meta`` declares
    a range. A record that is stored declares each key with ``msgspec.field(name=...)``, so that
    renaming an attribute changes no file.

    Raises:
        UserError: A value has the wrong type or is out of range.
    """

    def __post_init__(self) -> None:
        for field in _get_fields(type(self)):
            value = convert_value(field.encode_name, getattr(self, field.name), field.type)
            force_setattr(self, field.name, value)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Build a record from ``values`` by stored key, ignoring unknown keys."""
        arguments = {}
        for field in _get_fields(cls):
            if field.encode_name in values:
                arguments[field.name] = values[field.encode_name]
            elif field.required:
                raise UserError(f"the key {field.encode_name!r} is missing")
        return cls(**arguments)

    def to_dict(self) -> dict[str, Any]:
        """Return the values by stored key, as built-in types."""
        return msgspec.to_builtins(self, enc_hook=lambda numpy_value: numpy_value.tolist())


def convert_value(name: str, value: Any, annotation: Any) -> Any:
    """Return ``value`` as the type ``annotation``, or raise a ``UserError`` that has ``name``."""
    try:
        # msgspec rejects subclasses of float, such as numpy.float64.
        return msgspec.convert(float(value) if isinstance(value, float) else value, annotation)
    except (msgspec.ValidationError, UnicodeError) as error:
        choices = get_args(annotation) if get_origin(annotation) is Literal else ()
        reason = f"Expected one of {', '.join(choices)}" if choices else error
        raise UserError(f"invalid {name}={reprlib.repr(value)}: {reason}") from None
