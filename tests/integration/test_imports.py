"""The layers that docs/architecture.md shows, and the declared dependencies."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from itertools import chain

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import REPOSITORY, run

#: A package may import those that follow it here.
ORDER = (
    *("__main__", "cli", "landmarks", "sgan", "report", "sweep", "deploy", "inference"),
    *("model_zoo", "engine", "prepare", "models", "datasets", "evaluation", "config", "protocols"),
    *("augmentation", "faces", "media", "registry", "compat", "formats", "nn", "utils", "errors"),
)
FILES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (REPOSITORY / "mmsafas").rglob("*.py")
}


def iterate_imports(path):
    """Yield the modules that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (name.name for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            submodules = (f"{node.module}.{name.name}" for name in node.names)
            yield from (name if name in FILES else node.module for name in submodules)


@pytest.fixture(scope="module")
def imports():
    """Each module's imports, except for `mmsafas`, which imports nothing until it is called."""
    modules = FILES.keys() - {"mmsafas"}
    return {module: set(iterate_imports(FILES[module])) & modules for module in modules}


def test_imports_between_packages_follow_layer_order(imports):
    rank = {module: ORDER.index(module.split(".")[1]) for module in imports}
    assert not [(a, b) for a, others in imports.items() for b in others if rank[b] < rank[a]]


def test_imports_between_modules_have_no_cycle(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)


def test_architecture_page_lists_packages_in_layer_order():
    page = (REPOSITORY / "docs/architecture.md").read_text()
    directories = [name for name in ORDER if (REPOSITORY / "mmsafas" / name).is_dir()]
    assert re.findall(r"^\| `(\w+)/`", page, re.MULTILINE) == directories


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [
        ("mmsafas.nn", "mm"),
        ("mmsafas.protocols.definitions, mmsafas.protocols.subsets", "mm|torch|timm"),
        ("mmsafas.deploy, mmsafas.cli.infer", "mm|torch|timm|sklearn|pydantic"),
    ],
)
def test_light_module_import_loads_no_forbidden_package(module, forbidden):
    loaded = run(sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").split()
    packages = {name.partition(".")[0] for name in loaded} - {"mmsafas", "mmap"}
    assert "numpy" in packages and not list(filter(re.compile(forbidden).match, packages))


def test_third_party_imports_are_declared_dependencies():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = [value for name, value in project["optional-dependencies"].items() if name != "dev"]
    declared = {
        canonicalize_name(Requirement(requirement).name)
        for requirement in chain(project["dependencies"], *extras)
    }
    imported = {name.partition(".")[0] for path in FILES.values() for name in iterate_imports(path)}
    distributions = packages_distributions()
    undeclared = {
        package
        for package in imported - sys.stdlib_module_names - {"mmsafas"}
        if declared.isdisjoint(map(canonicalize_name, distributions.get(package, ())))
    }
    assert "torch" in imported and not undeclared


def test_source_does_not_inspect_call_stack():
    pattern = re.compile(r"_getframe|currentframe|inspect\.stack|f_back|f_locals|walk_stack")
    assert not [module for module, path in FILES.items() if pattern.search(path.read_text())]
