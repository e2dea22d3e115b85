"""The Runner subclass that applies a resolved config, and the device and platform policies."""

import copy
import platform
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import cv2
import torch
from mmengine.config import Config
from mmengine.dist import master_only
from mmengine.runner import Runner

from mmsafas.compat import use_mmengine_device
from mmsafas.config.protocols import check_domains
from mmsafas.config.resolution import ResolvedConfig, resolve_config
from mmsafas.config.settings import STAGES
from mmsafas.datasets.transforms import bind_views
from mmsafas.engine.precision import select_optim_wrapper
from mmsafas.registry import RUNNERS


@RUNNERS.register_module()
class FASRunner(Runner):
    """MMEngine's Runner, with the top-level settings and the model's views passed to the data.

    It also applies the settings ``device`` and ``amp``. Select it with
    ``runner_type="mmsafas.FASRunner"``.

    Args:
        resolved: The result of ``resolve_config`` for ``cfg``, if the caller already has it.
        options: The arguments of ``mmengine.runner.Runner``.
    """

    resolved: ResolvedConfig

    def __init__(self, *, resolved: ResolvedConfig | None = None, **options: Any) -> None:
        self.resolved = resolved or resolve_config(options.get("cfg") or Config())
        with use_mmengine_device(self.resolved.cfg.get("device")):
            super().__init__(**options)

    @classmethod
    def from_resolved(cls, resolved: ResolvedConfig) -> Self:
        """Build a runner as ``from_cfg`` does, without resolving the config again."""
        return Runner.from_cfg.__func__(partial(cls, resolved=resolved), resolved.cfg)

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        """Spawn data workers on macOS, whose system libraries crash in a forked process."""
        if platform.system() == "Darwin":
            env_cfg = env_cfg | {"mp_cfg": env_cfg.get("mp_cfg", {}) | {"mp_start_method": "spawn"}}
        super().setup_env(env_cfg)

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """Log the environment without MMEngine's search for a compiler, which fails on Windows."""
        environment = {
            "Platform": platform.platform(),
            "Python": platform.python_version(),
            "GPUs": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
            **{name: version(name) for name in ("torch", "timm", "mmengine", "mmpretrain")},
            "OpenCV": cv2.__version__,
            "PyTorch compiling details": torch.__config__.show(),
            "seed": self.seed,
            "Processes": self.world_size,
        }
        lines = "".join(f"    {name}: {value}\n" for name, value in environment.items())
        self.logger.info(f"Environment:\n{lines}Config:\n{self.cfg.pretty_text}")

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: Any) -> Any:
        """Move ``model`` to the configured device, and complete the configs that depend on it."""
        if not hasattr(self, "resolved"):  # converted by compat, without FASRunner.__init__
            self.resolved = resolve_config(self.cfg)
        self.cfg: Config = self.resolved.cfg
        self._views = getattr(model, "views", ())
        for stage in STAGES:
            if (key := f"{stage}_dataloader") in self.resolved.loaders:
                loader = bind_views(self.resolved.get_loop_loader(stage), self._views)
                setattr(self, f"_{key}", loader)
        with use_mmengine_device(self.cfg.get("device")):
            model = super().wrap_model(model_wrapper_cfg, model)
        self.optim_wrapper: Any = select_optim_wrapper(
            self.optim_wrapper, self.cfg.get("amp"), model
        )
        return model

    @master_only
    def dump_config(self) -> None:
        """Save the config with explicit data sets and views, which any upstream tool can build."""
        cfg = copy.deepcopy(self.cfg)
        cfg.update(bind_views(self.resolved.loaders, self._views))
        cfg.dump(Path(self.work_dir, Path(cfg.filename or f"{self.timestamp}.py").name))

    def build_train_loop(self, loop: Any) -> Any:
        """Check that the sources exist, which testing does not require, and build the loop."""
        if self.resolved.protocol:
            check_domains(self.resolved.protocol)
        return super().build_train_loop(loop)

    def load_checkpoint(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """Load a checkpoint without its ``meta.config``, which ``resume`` would execute."""
        checkpoint = super().load_checkpoint(*arguments, **options)
        checkpoint.get("meta", {}).pop("config", None)
        return checkpoint


def get_resolved_config(runner: Runner) -> ResolvedConfig:
    """Return the resolved config of ``runner``, which upstream tools may build without one."""
    return runner.resolved if isinstance(runner, FASRunner) else resolve_config(runner.cfg)
