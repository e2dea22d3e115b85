"""Hashes a class or function as it is in memory.

A class from a notebook or a script has no module to read, and a module that was edited after its
import no longer matches its file.
"""

import dis
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from mmsafas.engine.fingerprint import source_code


def hash_loaded_code(definition: Any) -> tuple[str, set[str]]:
    """Hash the bytecode and constants that the class or function ``definition`` refers to.

    Returns:
        The digest, and the names of the modules that the code uses.
    """
    serializer = _CodeSerializer(definition.__module__)
    digest = source_code.hash_json(serializer.serialize_value(definition))
    return digest, serializer.modules - {definition.__module__}


class _CodeSerializer:
    """Converts the user's objects to nested primitives, without file names or line numbers."""

    def __init__(self, root_module: str) -> None:
        self.modules: set[str] = set()
        self._root_package = source_code.get_top_package(root_module)
        self._visited: dict[int, Any] = {}  # holds each object, so that no id is reused

    def serialize_value(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str():
                return value
            case bytes():
                return {"bytes": value.hex()}
            case tuple():
                return list(map(self.serialize_value, value))
            case set() | frozenset():
                return sorted(source_code.hash_json(self.serialize_value(item)) for item in value)
            case np.ndarray() | np.generic() | torch.Tensor():
                return value.tolist()
            case staticmethod() | classmethod():
                return self.serialize_value(value.__func__)
            case property():
                return self.serialize_value(value.fget)
            case CodeType():
                return self._serialize_bytecode(value)
        if id(value) in self._visited:
            return None
        self._visited[id(value)] = value
        match value:
            case list():
                return self.serialize_value(tuple(value))
            case dict():
                return self.serialize_value(tuple(value.items()))
            case ModuleType():
                self.modules.add(value.__name__)
                return value.__name__
            case type() | FunctionType():
                return self._serialize_definition(value)
        wrapped = getattr(value, "__dict__", {}).get("__wrapped__")  # e.g. functools.cache
        return self.serialize_value(wrapped or type(value))

    def _is_user_module(self, name: str) -> bool:
        is_root = source_code.get_top_package(name) == self._root_package
        return not source_code.is_mmsafas(name) and (is_root or not source_code.is_installed(name))

    def _serialize_definition(self, definition: Any) -> Any:
        module = definition.__module__ or ""
        self.modules.add(module)
        if not self._is_user_module(module):
            return definition.__qualname__
        if isinstance(definition, type):
            body = vars(definition)
            names = [name for name in body if name[:2] != "__" or callable(body[name])]
            names = [name for name in names if name != "__annotate_func__"]  # it holds line numbers
            bases = self.serialize_value(definition.__bases__)
            return bases, self._serialize_members(module, body, names)
        code, namespace = definition.__code__, definition.__globals__
        names = _list_operands(code, "LOAD_GLOBAL", "LOAD_NAME")
        members = [self._serialize_members(module, namespace, names)]
        for value in map(namespace.get, names):
            if isinstance(value, ModuleType) and self._is_user_module(value.__name__):
                attributes = _list_operands(code, "LOAD_ATTR")
                members.append(self._serialize_members(value.__name__, vars(value), attributes))
        bound_cells = [cell for cell in definition.__closure__ or () if cell != CellType()]
        closure = tuple(cell.cell_contents for cell in bound_cells)
        defaults = definition.__defaults__, definition.__kwdefaults__
        return self.serialize_value((code, defaults, closure)), members

    def _serialize_members(
        self, module: str, members: Mapping[str, Any], names: Iterable[str]
    ) -> list[Any]:
        """Skip the computed data of a module with a file, which may differ between processes."""
        parsed = source_code.parse_module(module)
        return [
            (name, self.serialize_value(members[name]))
            for name in names
            if name in members
            if not parsed
            or name in parsed.constants
            or callable(members[name])
            or isinstance(members[name], property | classmethod | ModuleType)
        ]

    def _serialize_bytecode(self, code: CodeType) -> list[Any]:
        """Drop each NOP, which only marks a line, and convert jumps to instruction indices."""
        instructions = [item for item in dis.get_instructions(code) if item.opname != "NOP"]
        offsets = [item.offset for item in instructions]
        self.modules |= {item.argval for item in instructions if item.opname == "IMPORT_NAME"}
        return [
            (item.opname, bisect_left(offsets, item.argval))
            if item.opcode in dis.hasjrel
            else (item.opname, self.serialize_value(item.argval))
            for item in instructions
        ]


def _list_operands(code: CodeType, *operations: str) -> list[str]:
    """Return the names that ``operations`` load in ``code``, and in the functions inside it."""
    names = {item.argval for item in dis.get_instructions(code) if item.opname in operations}
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return sorted(names.union(*(_list_operands(inner, *operations) for inner in nested)))
