"""Hashes the source code of modules, and of every module that they import."""

import ast
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from mmsafas.formats.checkpoint import to_primitives

#: The top-level modules of the libraries that compute a run's results.
FRAMEWORKS = ("cv2", "mmcv", "mmengine", "mmpretrain", "numpy", "timm", "torch", "torchvision")
_DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


class ParsedModule(NamedTuple):
    """A module's source file.

    Attributes:
        digest: A hash of the syntax tree, which ignores comments, docstrings and formatting.
        imports: ``(module, attribute)`` for every import, in functions too.
        constants: The names that are assigned a literal, and that no function declares global.
    """

    digest: str
    imports: frozenset[tuple[str, str]] = frozenset()
    constants: frozenset[str] = frozenset()


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def hash_json(value: Any) -> str:
    """Return 16 hexadecimal digits that identify ``value``, whatever the order of its keys."""
    return _hash_bytes(json.dumps(to_primitives(value), sort_keys=True).encode())


def get_top_package(module_name: str) -> str:
    """Return the first component of a dotted module name."""
    return module_name.partition(".")[0]


def is_mmsafas(module_name: str) -> bool:
    """Return True for a module of this package."""
    return get_top_package(module_name) == "mmsafas"


def is_user_definition(definition: Any) -> bool:
    """Return True for a class or function that is neither in mmsafas nor in a framework."""
    return not (is_mmsafas(definition.__module__) or is_framework(definition.__module__))


def is_framework(module_name: str) -> bool:
    """Return True for a module of ``FRAMEWORKS`` or of the standard library."""
    package = get_top_package(module_name)
    return package in FRAMEWORKS or package in sys.stdlib_module_names


def is_installed(module_name: str) -> bool:
    """Return True for a module of a framework, or of a non-editable installation."""
    if is_framework(module_name):
        return True
    spec = find_module(get_top_package(module_name))
    paths = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any({"site-packages", "dist-packages"} & set(Path(path).parts) for path in paths)


def find_module(name: str) -> ModuleSpec | None:
    """Return the spec of the module ``name``, without importing its parent packages."""
    if name in sys.modules:
        return None if name == "__main__" else getattr(sys.modules[name], "__spec__", None)
    parent_name, _, child_name = name.rpartition(".")
    if not parent_name:
        return find_spec(name) if name.isidentifier() else None
    parent = find_module(parent_name)
    directories = list(parent.submodule_search_locations or ()) if parent else []
    return PathFinder.find_spec(child_name, directories) if directories else None


def parse_module(name: str) -> ParsedModule | None:
    """Read the module ``name`` from disk. Return None if it has no file, or is ``__main__``."""
    spec = find_module(name)
    if not spec or not spec.origin or not Path(spec.origin).is_file():
        return None
    return _parse_source(Path(spec.origin).read_bytes())


def hash_modules(root_modules: Iterable[str]) -> tuple[dict[str, str], set[str]]:
    """Follow the imports of ``root_modules``, transitively.

    Returns:
        A digest for each visited module, and the top-level names of the libraries: ``FRAMEWORKS``
        and the installed ones that the user's modules import. A library's imports are not
        followed, unless it contains one of ``root_modules``.
    """
    pending = [name for name in root_modules if not is_framework(name)]
    root_packages = {"mmsafas", *map(get_top_package, pending)}
    digests, libraries, visited = dict[str, str](), set(FRAMEWORKS), {"mmsafas"}
    while pending:
        if (name := pending.pop()) in visited:
            continue
        visited.add(name)
        if get_top_package(name) not in root_packages and is_installed(name):
            libraries.add(get_top_package(name))
        elif parsed := parse_module(name):
            digests[name] = parsed.digest
            pending += _resolve_imports(name, parsed)
    return digests, libraries - sys.stdlib_module_names


def _resolve_imports(name: str, parsed: ParsedModule) -> Iterator[str]:
    """Yield the absolute names of the modules that the module ``name`` depends on."""
    spec, is_user_module = find_module(name), not is_mmsafas(name)
    parent = name.rpartition(".")[0]
    package = name if spec and spec.submodule_search_locations is not None else parent
    if is_user_module and parent:  # a user's __init__.py may have side effects
        yield parent
    for module, attribute in parsed.imports:
        if module.startswith(".") and not package:
            continue
        module = resolve_name(module, package)
        if is_mmsafas(module):
            yield _find_defining_module(module, attribute)
        elif is_user_module:
            yield from (module, f"{module}.{attribute}") if attribute else (module,)


def _find_defining_module(module: str, attribute: str) -> str:
    """Skip the ``__init__.py`` of an mmsafas package, which imports all of its siblings."""
    spec = find_module(module)
    if not attribute or not spec or spec.submodule_search_locations is None:
        return module
    if find_module(f"{module}.{attribute}"):
        return f"{module}.{attribute}"
    defined_in = getattr(getattr(import_module(module), attribute, None), "__module__", module)
    return defined_in if is_mmsafas(defined_in) else module


@lru_cache(maxsize=1024)
def _parse_source(source: bytes) -> ParsedModule:
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # such as a compiled extension
        return ParsedModule(_hash_bytes(source))
    imports, constants, variables = set[tuple[str, str]](), set[str](), set[str]()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                imports |= {(alias.name, "") for alias in names}
            case ast.ImportFrom(module, names, level):
                imports |= {("." * level + (module or ""), alias.name) for alias in names}
            case ast.Call(
                ast.Name("import_module") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(module)), *_],
            ):
                imports.add((module, ""))
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), value=value):
                if isinstance(value, ast.Constant | ast.Tuple | ast.UnaryOp):
                    constants.add(name)
            case ast.Global(names):
                variables.update(names)
        if isinstance(node, _DOCUMENTED_NODES) and ast.get_docstring(node, False) is not None:
            del node.body[0]
    digest = _hash_bytes(ast.unparse(tree).encode())
    return ParsedModule(digest, frozenset(imports), frozenset(constants - variables))
