"""Patches that the unmaintained mm packages need in order to run, each with its reason.

Importing ``mmsafas.registry`` applies the general ones. Each has a test in tests/test_compat.py or,
if it is for an upstream tool, in tests/integration/test_upstream_tools.py.
"""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from urllib.parse import urlparse


def find_package_directory(package: str) -> Path:
    """Return the directory of the installed ``package`` without importing it."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"{package} is not installed", name=package)
    return Path(spec.origin).parent


def patch_config_loading() -> None:
    """Resolve ``_base_ = "mmpretrain::..."`` without the discontinued ``pkg_resources``.

    This patch is separate so that reading a config does not import torch.
    """
    config: Any = import_module("mmengine.config.config")
    config.is_installed = lambda package: find_spec(package) is not None
    config.get_installed_path = lambda package: str(find_package_directory(package))


@cache
def patch_all() -> None:
    """Apply the general patches, once."""
    patch_config_loading()
    _patch_find_loader()
    _patch_checkpoint_loading()
    _patch_checkpoint_saving()
    _patch_runner_type()
    _patch_adjust_hue()
    _patch_adjust_bbox()


def _patch_find_loader() -> None:
    """Replace ``pkgutil.find_loader``, which MMEngine calls and Python 3.14 removed."""
    misc: Any = import_module("mmengine.utils.dl_utils.misc")
    misc.pkgutil = SimpleNamespace(find_loader=find_spec)


def _patch_checkpoint_loading() -> None:
    """Load weights safely: MMEngine rejects non-zip files, and unpickles downloads unchecked."""
    import torch

    from mmsafas.formats.torch_files import read_tensors

    def load_file(filename: str, map_location: Any = None) -> Any:
        return read_tensors(Path(filename).expanduser())

    def load_url(url: str, model_dir: str | None = None, progress: bool = True, **_: Any) -> Any:
        directory = Path(model_dir or Path(torch.hub.get_dir(), "checkpoints"))
        path = directory / Path(urlparse(url).path).name
        if not path.exists():
            directory.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), progress=progress)
        return read_tensors(path)

    checkpoint: Any = import_module("mmengine.runner.checkpoint")
    checkpoint.CheckpointLoader.register_scheme("", load_file, force=True)
    checkpoint.load_url = load_url


def _patch_checkpoint_saving() -> None:
    """Save only primitives: current torch rejects the Runner's log histories and NumPy values."""
    runner: Any = import_module("mmengine.runner.runner")
    save = runner.save_checkpoint

    def save_primitives(checkpoint: dict[str, Any], *arguments: Any, **options: Any) -> None:
        save(_convert_checkpoint(checkpoint), *arguments, **options)

    runner.save_checkpoint = save_primitives


def _convert_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    from mmsafas.formats.checkpoint import to_primitives

    hub = checkpoint["message_hub"]
    hub["log_scalars"], hub["resumed_keys"] = {}, dict.fromkeys(hub["runtime_info"], True)
    weights = ("state_dict", "ema_state_dict")
    return {
        key: value if key in weights else to_primitives(value) for key, value in checkpoint.items()
    }


def create_checkpoint_snapshot(runner: Any, meta: dict[str, Any]) -> dict[str, Any]:
    """Return what ``Runner.save_checkpoint`` would write, sharing no memory with the model.

    The Runner has no method that assembles a checkpoint without writing it.
    """
    checkpoint: dict[str, Any] = {}
    with _replace_attribute(
        "mmengine.runner.runner", "save_checkpoint", lambda new, *_, **__: checkpoint.update(new)
    ):
        runner.save_checkpoint(runner.work_dir, "unused.pth", meta=meta)
    return copy.deepcopy(_convert_checkpoint(checkpoint))


def use_mmengine_device(device: str | None) -> Any:
    """Return a context in which MMEngine uses ``device``, not the one it selected on import."""
    from mmsafas.utils.devices import choose_device

    return _replace_attribute("mmengine.device.utils", "DEVICE", choose_device(device))


@contextmanager
def _replace_attribute(module_name: str, name: str, value: Any) -> Iterator[None]:
    module = import_module(module_name)
    previous = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, previous)


def _patch_runner_type() -> None:
    """Turn a ``Runner`` whose config has mmsafas types into a ``FASRunner``.

    ``Runner.from_cfg`` ignores ``runner_type``, and may first import mmsafas when it builds the
    model. ``wrap_model`` is the next method that it calls. Other runners are unaffected.
    """
    from mmengine.registry import RUNNERS
    from mmengine.runner import Runner

    upstream_wrap_model = Runner.wrap_model

    @wraps(upstream_wrap_model)
    def wrap_model(self: Any, *arguments: Any) -> Any:
        if type(self) is not Runner or "mmsafas." not in repr(self.cfg._cfg_dict):
            return upstream_wrap_model(self, *arguments)
        self.__class__ = RUNNERS.get("mmsafas.FASRunner")
        return self.wrap_model(*arguments)

    Runner.wrap_model = wrap_model


def patch_classifier_for_neck_losses() -> None:
    """Pass the labels to ``SupConNeck``; ``ImageClassifier`` passes them only to its head.

    The neck calls this when it is built. The classifier is slow to import, and if it is in use it
    has been imported by then.
    """
    module = sys.modules.get("mmpretrain.models.classifiers.image")
    if module is None or hasattr(module.ImageClassifier.loss, "__wrapped__"):
        return
    upstream_loss = module.ImageClassifier.loss

    @wraps(upstream_loss)
    def compute_loss(self: Any, inputs: Any, data_samples: Any) -> dict[str, Any]:
        losses: dict[str, Any] = {}

        def add_loss(neck: Any, _: Any, features: Any) -> None:
            losses.update(neck.compute_neck_loss(features, data_samples))

        with ExitStack() as hooks:
            for neck in self.neck.modules() if self.with_neck else ():
                if hasattr(neck, "compute_neck_loss"):
                    hooks.enter_context(neck.register_forward_hook(add_loss))
            return upstream_loss(self, inputs, data_samples) | losses

    module.ImageClassifier.loss = compute_loss


def _patch_adjust_hue() -> None:
    """Wrap a negative hue shift: ``ColorJitter`` casts it to uint8, which NumPy 2 rejects."""
    import cv2
    import mmcv

    def adjust_hue(img: Any, hue_factor: float, backend: str | None = None) -> Any:
        hsv = cv2.cvtColor(img.astype("uint8"), cv2.COLOR_BGR2HSV_FULL)
        hsv[..., 0] += int(hue_factor * 255) % 256
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR_FULL).astype(img.dtype)

    mmcv.adjust_hue = adjust_hue


def _patch_adjust_bbox() -> None:
    """Give ``renderer`` a default in matplotlib's ``adjust_bbox``; browse_dataset omits it.

    The tool has imported that function by the time it builds an mmsafas type.
    """
    if module := sys.modules.get("matplotlib._tight_bbox"):
        module.adjust_bbox.__defaults__ = (None, None)


def keep_frozen_weights(backbone: Any) -> None:
    """Remove the hooks by which ``LoRAModel`` omits its frozen weights from checkpoints."""
    from mmpretrain.models import LoRAModel

    for part in backbone.modules():
        if isinstance(part, LoRAModel):
            part._state_dict_hooks.clear()
            part._load_state_dict_post_hooks.clear()


def patch_upstream_tool(name: str) -> None:
    """Apply the patches that mmpretrain's tool ``name`` needs before its script starts."""
    import_module("mmsafas.registry")
    if name == "browse_dataset":
        import_module("matplotlib._tight_bbox")
        _patch_adjust_bbox()
    elif name == "vis_cam":
        _patch_vis_cam()


def _patch_vis_cam() -> None:
    """Stub ``pkg_resources``, and ignore the argument ``use_cuda`` that grad-cam removed."""
    from importlib.metadata import distribution

    from pytorch_grad_cam.base_cam import BaseCAM

    def drop_use_cuda(initialize: Any) -> Any:
        return lambda *arguments, use_cuda=False, **options: initialize(*arguments, **options)

    for method in BaseCAM.__subclasses__():
        method.__init__ = drop_use_cuda(method.__init__)
    stub: Any = ModuleType("pkg_resources")
    stub.get_distribution = distribution
    sys.modules.setdefault("pkg_resources", stub)
