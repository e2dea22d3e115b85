"""A user's modules, which tests write, edit and import again."""

import importlib
import sys

import pytest

from mmsafas.registry import MODELS, TRANSFORMS

#: The registered classes call a helper module, which the config does not name.
PLUGIN_SOURCE = """
import numpy as np
from torch import nn

import user_helper
from mmsafas.models.losses import Loss
from mmsafas.registry import MODELS, TRANSFORMS


@MODELS.register_module(force=True)
class UserLoss(Loss):
    def forward(self, batch):
        return user_helper.GAIN * batch.features.square().mean()


@TRANSFORMS.register_module(force=True)
class UserTransform:
    def __call__(self, sample):
        return sample | {"img": (sample["img"] * user_helper.GAIN).astype(np.uint8)}


@MODELS.register_module(force=True)
class UserEncoder(nn.Conv2d):
    def __init__(self, offset=0.0):
        super().__init__(3, 4, 3)
        self.offset = offset

    def forward(self, images):
        return (super().forward(images) + self.offset).relu().pow(user_helper.GAIN)
"""
USER_LOSS = {
    "custom_imports": {"imports": ["user_plugin"]},
    "model.losses": {"user": {"type": "mmsafas.UserLoss"}},
}


class Plugin:
    def __init__(self, directory):
        self.directory = directory

    def write_helper(self, source, reload=True):
        """``reload=False`` leaves the previous code loaded, as an edit beside a notebook does."""
        (self.directory / "user_helper.py").write_text(source)
        if reload:
            self.unload_modules()
            importlib.import_module("user_plugin")

    def unload_modules(self):
        importlib.invalidate_caches()
        for name in ("user_plugin", "user_helper"):
            sys.modules.pop(name, None)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (directory := tmp_path / "plugin").mkdir()
    (directory / "user_plugin.py").write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", f"{directory}:{':'.join(sys.path)}")
    # Python would reuse the bytecode of a file of the same size from the same second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    plugin = Plugin(directory)
    plugin.write_helper("GAIN = 1")
    yield plugin
    plugin.unload_modules()
    for name in ("UserLoss", "UserEncoder"):
        del MODELS.module_dict[name]
    del TRANSFORMS.module_dict["UserTransform"]
