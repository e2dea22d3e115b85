"""A wrong setting is one line that names it. An error in the user's code keeps its traceback."""

import sys
import traceback
from uuid import uuid4

import pytest
import torch
from mmengine.config import Config

from mmsafas import engine
from mmsafas.cli import main
from mmsafas.config.loading import load_config
from mmsafas.errors import UserError
from tests.support import TINY, load_tiny_config, to_cfg_options


@pytest.mark.parametrize(
    "option",
    [
        "train_dataloader.batch_size=0",
        "val_dataloader.batch_size=2.5",
        "train_dataloader.num_workers=-1",
        "train_dataloader.dataset.pipeline.0.num_views=0",
        "train_cfg.max_epochs=0",
        "train_cfg.max_epochs=1.5",
        "train_cfg.max_epochs=ten",
        "train_cfg.val_interval=0",
        "optim_wrapper.optimizer.lr=-0.1",
        "optim_wrapper.optimizer.lr=0,01",
        "optim_wrapper.optimizer.lr=nan",
        "optim_wrapper.accumulative_counts=0",
        "default_hooks.logger.interval=0",
        "default_hooks.checkpoint.interval=0",
        "model.input_size=0",
        "randomness.seed=-1",
        "amp=sometimes",
    ],
)
def test_train_invalid_option_names_key(cli, root, tmp_path, option):
    key = option.partition("=")[0]
    others = to_cfg_options({name: value for name, value in TINY.items() if name != key})
    paths = ("--data-root", root, "--work-dir", tmp_path)
    assert f"{key} must be" in cli("train", "safas_ocim", *paths, *others, option, fails=True)


@pytest.mark.parametrize("option", ["degrees=7,5", "area=0.5", "area=0.9,0.2"])
def test_train_invalid_view_option_names_argument(cli, root, tmp_path, option):
    arguments = ("--data-root", root, "--work-dir", tmp_path, *to_cfg_options(TINY))
    key = "train_dataloader.dataset.pipeline.0."
    message = cli("train", "safas_ocim", *arguments, key + option, fails=True)
    assert "RandomViews requires" in message and option.partition("=")[0] in message


def test_train_negative_seed_flag_names_seed(cli, root):
    assert "seed must be" in cli("train", "erm", "--data-root", root, "--seed", -1, fails=True)


def list_numeric_keys(value, key=""):
    if isinstance(value, dict) or (isinstance(value, list) and value and type(value[0]) is dict):
        for name, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from list_numeric_keys(child, f"{key}.{name}".lstrip("."))
    elif type(value) is float:
        yield key


@pytest.mark.parametrize("config", ["safas_fast", "methods/gacfas"])
def test_load_config_decimal_comma_in_any_float_names_key(config):
    cfg = load_config(config)
    keys = list(list_numeric_keys(cfg.to_dict()))
    assert len(keys) >= 5
    for key in keys:
        with pytest.raises(UserError, match=key):
            load_config(cfg, options={key: [0, 1]})


def test_load_config_invalid_value_in_config_names_key():
    cfg = load_config("safas_ocim")
    cfg.train_cfg.max_epochs.ICM_O = 0
    with pytest.raises(UserError, match=r"train_cfg\.max_epochs\.ICM_O must be"):
        load_config(Config(cfg.to_dict()))


def test_train_pgirm_hook_none_disables_projection(root, tmp_path):
    one_epoch = {"train_cfg.max_epochs": 1}
    engine.train(
        load_tiny_config(root, tmp_path / "none", one_epoch | {"default_hooks.pgirm": None})
    )
    engine.train(load_tiny_config(root, tmp_path / "not_started", one_epoch))
    weights = [torch.load(path)["state_dict"] for path in tmp_path.glob("*/final.pth")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


PLUGIN = """
from mmsafas.models.losses import Loss
from mmsafas.registry import MODELS
{on_import}
@MODELS.register_module(force=True)
class FaultyLoss(Loss):
    def __init__(self):
        super().__init__()
        {on_build}
    def forward(self, batch):
        {on_step}
"""


@pytest.fixture
def train_with_plugin(root, tmp_path, monkeypatch):
    def train(**statements):
        name, defaults = f"plugin_{uuid4().hex}", dict.fromkeys(("on_import", "on_build"), "pass")
        (tmp_path / f"{name}.py").write_text(
            PLUGIN.format(**{"on_step": "pass"} | defaults | statements)
        )
        monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
        cfg = load_tiny_config(
            root, tmp_path / "run", {"model.losses.faulty.type": "mmsafas.FaultyLoss"}
        )
        cfg.custom_imports = {"imports": [name]}
        cfg.dump(tmp_path / "config.py")
        main(["train", str(tmp_path / "config.py")])

    return train


@pytest.mark.parametrize(
    ("stage", "statement", "error_type"),
    [
        ("on_import", "undefined_name", NameError),
        ("on_import", "import a_missing_library", ModuleNotFoundError),
        ("on_build", "{}['weight']", KeyError),
        ("on_build", "len(1)", TypeError),
        ("on_step", "open('a_missing_file')", FileNotFoundError),
    ],
)
def test_train_error_in_plugin_keeps_traceback(train_with_plugin, stage, statement, error_type):
    with pytest.raises(error_type) as raised:
        train_with_plugin(**{stage: statement})
    assert traceback.extract_tb(raised.tb)[-1].line == statement


def test_train_config_error_with_shipped_module_as_plugin_is_one_line(cli, root, tmp_path):
    options = TINY | {"custom_imports.imports": "mmsafas.models", "model.head.typo": 1}
    paths = ("--data-root", root, "--work-dir", tmp_path)
    assert "'typo'" in cli("train", "safas_ocim", *paths, *to_cfg_options(options), fails=True)


def test_train_missing_plugin_is_one_line(cli, root):
    option = ("--cfg-options", "custom_imports.imports=[no_such.module]")
    message = cli("train", "safas_ocim", "--data-root", root, *option, fails=True)
    assert "no module 'no_such.module'" in message
