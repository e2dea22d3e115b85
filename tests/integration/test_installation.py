"""The installed package, in separate processes."""

import json
import os
import shutil
import sys
import tomllib
from pathlib import Path

import mmpretrain
import pytest

from mmsafas.cli import SUBCOMMANDS
from mmsafas.prepare.synth import synthesize_corpus
from tests.packages import link_packages, select_requirements
from tests.support import REPOSITORY, TINY, require_shared_data, run, to_cfg_options

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_package_trains_from_any_directory_and_through_mim(root, tmp_path, route):
    source, site, working_directory = tmp_path / "source", tmp_path / "site", tmp_path / "elsewhere"
    ignored = shutil.ignore_patterns(
        ".*", "work_dirs", "data", "build", "dist", "*.egg-info", "__pycache__"
    )
    shutil.copytree(REPOSITORY, source, ignore=ignored)
    if route == "wheel":  # by way of the source distribution
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
        for step in (["init"], ["add", "."], ["commit", "-m", "all"]):
            run(*git, *step)
        requirement = f"git+{source.as_uri()}"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        requirement,
    )
    shutil.rmtree(source)
    working_directory.mkdir()
    options = {"cwd": working_directory, "env": os.environ | {"PYTHONPATH": str(site)}}
    output = run(
        sys.executable,
        "-c",
        "from mmsafas.config.shipped import CONFIGS; print(CONFIGS)",
        **options,
    )
    assert Path(output.strip()) == site / "mmsafas/.mim/configs"
    if route == "git":
        run(site / "bin/mmsafas", "configs", "--copy", "mine", **options)
        (working_directory / (config := "mine/safas_own.py")).write_text(
            "_base_ = ['safas_ocim.py']"
        )
        train = (site / "bin/mmsafas", "train", config)
    else:  # as `mim train mmsafas safas_ocim.py` finds the script and the config, and calls it
        (config,) = (site / "mmsafas").rglob("safas_ocim.py")
        train = (sys.executable, site / "mmsafas/.mim/tools/train.py", config, "--launcher", "none")
        assert "--gpus" not in run(*train[:2], "-h", **options)  # or mim would pass that too
    run(*train, "--data-root", root, *to_cfg_options(TINY), **options)
    assert (working_directory / "work_dirs" / Path(config).stem / "OCI_M_seed0/final.pth").exists()


def test_install_without_extras_evaluates_and_calibrates(root, finished, tmp_path):
    (site := tmp_path / "site").mkdir()
    link_packages(site, PROJECT["dependencies"])
    assert not {"onnxruntime", "fastapi"} & {path.name for path in site.iterdir()}
    inputs = [str(finished / "final.pth"), str(root / "sim_m")]
    commands = [["evaluate", *inputs], ["calibrate", *inputs, "--apcer", "0.5", "--out", "a.pth"]]
    script = f"from mmsafas.cli import main\nfor command in {commands!r}: main(command)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    # With -S, Python sees no installed package.
    assert "HTER" in run(sys.executable, "-S", "-c", script, cwd=tmp_path, env=environment)
    assert (tmp_path / "a.pth").exists()


def test_export_extra_on_python_3_15_first_requires_a_version_that_names_the_reason():
    export = PROJECT["optional-dependencies"]["export"]
    first = {v: str(select_requirements(export, python_version=v)[0]) for v in ("3.14", "3.15")}
    assert "use.python.3.14" in first["3.15"] and first["3.14"].startswith("onnxruntime>=")


def test_upstream_train_and_test_scripts_agree(cli, root, tmp_path, monkeypatch):
    tools, config = (
        Path(mmpretrain.__file__).parent / ".mim/tools",
        REPOSITORY / "configs/safas_ocim.py",
    )
    (tmp_path / "data").symlink_to(root)
    options = ("--work-dir", "run", *to_cfg_options(TINY | {"protocol": "OMI_C"}))
    run(sys.executable, tools / "train.py", config, *options, cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    cli("stock", "test", config, "run/final.pth", *options)
    trained, tested = (
        json.loads((tmp_path / f"run/{d}/metrics.json").read_text()) for d in (".", "test_sim_c")
    )
    assert trained["auc"] == tested["auc"] and trained["target"] == "sim_c"


def test_safas_ocim_on_real_faces_trains_resumes_and_tests(cli, hub_resnet, tmp_path):
    synthesize_corpus(
        tmp_path / "root", require_shared_data("faces"), subjects=2, takes=1, frames=1, workers=1
    )
    options = ("--data-root", tmp_path / "root", "--work-dir", tmp_path / "run")
    cli("train", "safas_ocim", *options, "--cfg-options", "train_cfg.max_epochs=1")
    cli("train", "safas_ocim", *options, "--resume", "--cfg-options", "train_cfg.max_epochs=2")
    assert (
        "Unseen domain sim_m" in cli("test", "safas_ocim", tmp_path / "run/final.pth", *options).out
    )
    assert len(json.loads((tmp_path / "run/metrics.json").read_text())["history"]) == 2


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_tool_help_imports_no_large_library(subcommand):
    script = (
        "import runpy, sys\n"
        "sys.argv[1:] = ['--help']\n"
        f"try: runpy.run_path('tools/{subcommand}.py', run_name='__main__')\n"
        "finally: assert not {'torch', 'mmengine', 'cv2', 'numpy'} & set(sys.modules)"
    )
    assert run(sys.executable, "-c", script, cwd=REPOSITORY).startswith(
        f"usage: mmsafas {subcommand}"
    )


def test_cli_missing_package_prints_one_line(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mmsafas.engine", None)
    error = cli("train", "safas_demo", fails=True)
    assert error == "mmsafas train: error: mmsafas.engine is needed and not installed"
