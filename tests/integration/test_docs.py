"""The manual's examples run, its links resolve, and its API reference is complete."""

import os
import pkgutil
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

from mmengine.registry import Registry

from mmsafas import registry
from tests.support import REPOSITORY, run

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *DOCS.glob("*.md")]


def read_code_blocks(page):
    """Return ``(language, code)`` for each fenced block of ``page``."""
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


def normalize_output(text):
    """Replace each number with 0, and drop blank lines and the padding of columns."""
    lines = re.sub(r"\d+(\.\d+)?(e[-+]\d+)?", "0", text).splitlines()
    return "".join(" ".join(line.split()) + "\n" for line in lines if line.strip())


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def load_api_reference_objects():
    names = re.findall(r"^\.\. autoapi\w+:: (\S+)", (DOCS / "api.rst").read_text(), re.MULTILINE)
    return [pkgutil.resolve_name(name) for name in names]


def test_tutorial_commands_print_documented_output(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = [code for _, code in read_code_blocks(DOCS / "tutorial.md")]
    subcommands = []
    for command, expected_output in zip(blocks[::2], blocks[1::2], strict=True):
        _, *arguments = shlex.split(command)
        output = normalize_output(cli(*arguments).out)
        segments = normalize_output(expected_output).split("...\n")  # "..." omits any lines
        pattern = r"(?:.*\n)*".join(map(re.escape, segments))
        assert re.fullmatch(pattern, output), f"{command}printed:\n{output[-2000:]}"
        subcommands.append(arguments[0])
    assert subcommands == ["synth", "train", "evaluate", "calibrate", "export", "infer"]


def test_extending_guide_examples_train_and_prepare(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = ""
    for language, code in read_code_blocks(DOCS / "extending.md"):
        if language == "python":
            (tmp_path / code.splitlines()[0].removeprefix("# ")).write_text(code)
        else:
            output += run("bash", "-ec", f"exec 2>&1\n{code}", cwd=tmp_path, env=environment)
    assert "loss_means" in output and len(list(tmp_path.glob("work_dirs/*/*/final.pth"))) == 2
    assert "12 clips, 12 crops, 0 failed" in output and "expected" not in output


def test_pages_relative_links_resolve():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to the missing file {target}"
            assert not anchor or anchor in list_anchors(path), f"{page.name}: {target}#{anchor}"


def test_api_reference_registered_types_are_listed():
    import_module("mmsafas.sgan")
    registries = [value for value in vars(registry).values() if isinstance(value, Registry)]
    for child_registry in registries:
        child_registry.import_from_location()
    registered_types = {
        registered_type
        for child_registry in registries
        for registered_type in child_registry.module_dict.values()
        if registered_type.__module__.startswith("mmsafas.")  # tests register their own types
    }
    assert registered_types and not registered_types - set(load_api_reference_objects())


def test_api_reference_imports_in_examples_are_listed():
    code = "".join(code for page in PAGES for _, code in read_code_blocks(page))
    imported_objects = {
        pkgutil.resolve_name(f"{module}:{name}")
        for module, names in re.findall(r"^from (mmsafas\S*) import (.*)", code, re.MULTILINE)
        for name in names.split(", ")
        if module != "mmsafas.registry"
    }
    assert imported_objects and not imported_objects - set(load_api_reference_objects())
