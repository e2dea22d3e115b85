"""The functions ``train`` and ``test``, which the subcommands of the same names call."""

import io
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from uuid import uuid4

from mmengine.config import Config
from mmengine.dist import barrier
from mmengine.hooks import SyncBuffersHook
from mmpretrain.registry import OPTIMIZERS

from mmsafas.config.loading import disable_downloads, load_config
from mmsafas.config.protocols import check_domains
from mmsafas.config.resolution import ResolvedConfig, resolve_config
from mmsafas.engine.batch_cache import stop_workers
from mmsafas.engine.distributed import initialize_process_group, is_first_process, select_launcher
from mmsafas.engine.frozen.distillation import load_teacher_config
from mmsafas.engine.run_state import check_resumable
from mmsafas.engine.runner import FASRunner
from mmsafas.errors import UserError
from mmsafas.formats import work_directory
from mmsafas.formats.checkpoint import read_checkpoint
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.formats.torch_files import read_tensors
from mmsafas.models.rebuild import validate_model_config
from mmsafas.utils.plugins import is_user_code_error


def train(
    config: str | Path | Config,
    *,
    resume: bool = False,
    amp: bool = False,
    launcher: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a model, evaluate it, and write the results to the work directory.

    Args:
        config: A config file, the name of a shipped config, or a loaded ``Config``.
        resume: Continue from the latest checkpoint in the work directory.
        amp: Use mixed precision, in bfloat16 if the device supports it.
        launcher: ``none``, ``pytorch``, ``slurm`` or ``mpi``. By default it is detected.
        settings: Overrides of the config: ``data_root``, ``protocol``, ``sources``, ``target``,
            ``work_dir``, ``seed``, and ``options``, a dict of dotted keys as in ``--cfg-options``.

    Returns:
        The content of ``metrics.json``, with the key ``work_dir`` added.

    Raises:
        UserError: The config or the data is invalid, the work directory holds another run, or
            training diverges.
    """
    resolved = resolve_config(load_config(config, **settings))
    cfg = resolved.cfg
    run_name = f"seed{cfg.get('randomness', {}).get('seed')}"
    if protocol := resolved.protocol:
        check_domains(protocol)
        run_name = f"{protocol.directory_name}_{run_name}"
        if protocol.definition:  # the run and its saved config no longer need the file
            cfg.update(protocol.to_settings())
        if str(cfg.model.type).endswith("FASClassifier"):
            cfg.model.num_domains = len(protocol.sources)
    cfg.setdefault("work_dir", str(Path("work_dirs", Path(cfg.filename or "run").stem, run_name)))
    if amp:
        cfg.amp = True
    launcher = select_launcher(cfg, launcher)
    # Lock before building the runner, which saves the config in the work directory.
    with ExitStack() as stack:
        if is_first_process(launcher):
            lock = work_directory.lock_for_training(Path(cfg.work_dir))
            stack.callback(lock.release, force=True)
        _run_training(resolved, resume, launcher)
    return _read_result(Path(cfg.work_dir))


def _run_training(resolved: ResolvedConfig, resume: bool, launcher: str) -> None:
    cfg, work_dir = resolved.cfg, Path(resolved.cfg.work_dir)
    # Check before building the runner, which replaces the run's saved config.
    if (checkpoint := _pop_resume_checkpoint(cfg, resume)) is None:
        work_directory.check_no_run(work_dir)
        if cfg.get("load_from") and "://" not in cfg.load_from:
            read_tensors(Path(cfg.load_from))
    elif "SafeCheckpointHook" in str(cfg.get("default_hooks")):  # other hooks store no recipe
        stored = read_tensors(checkpoint)
        check_resumable(stored, resolved)
        work_directory.check_latest_epoch(work_dir, stored["meta"]["epoch"])
    if teacher := load_teacher_config(cfg):
        train(teacher, launcher=launcher)
        barrier()
    runner = build_runner(resolved, launcher)
    if checkpoint:
        runner._resume, runner._load_from = True, str(checkpoint)
    optimizer = cfg.optim_wrapper.get("optimizer", {}).get("type")
    if isinstance(optimizer, str) and not OPTIMIZERS.get(optimizer):
        raise UserError(f"there is no optimizer {optimizer!r}; use a class name of torch.optim")
    with _convert_config_errors():
        loops = runner.train_loop, runner.val_loop  # building them validates the data
        runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    with _stop_workers_on_exit(*loops):
        runner.train()


def _pop_resume_checkpoint(cfg: Config, resume: bool) -> Path | None:
    """Return the checkpoint to resume from, and remove that request from ``cfg``.

    The config is saved with the run, and must describe the training rather than this call.
    """
    requested = None
    if configured := cfg.get("resume"):  # in MMEngine, load_from is then the checkpoint
        requested, cfg.resume, cfg.load_from = cfg.get("load_from"), False, None
    if requested and not resume:
        return Path(requested)
    return (
        work_directory.find_latest_checkpoint(Path(cfg.work_dir)) if resume or configured else None
    )


def test(
    config: str | Path | Config | None,
    checkpoint: str | Path,
    *,
    launcher: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score a target domain at the checkpoint's threshold.

    Args:
        config: As in ``train``, or None to build the model from the checkpoint's metadata.
        checkpoint: A checkpoint that ``train`` wrote.
        launcher: As in ``train``.
        settings: As in ``train``. The default target is that of the checkpoint's run.

    Returns:
        The content of the test's ``metrics.json``, with the key ``work_dir`` added.

    Raises:
        UserError: The checkpoint has seen the target, or does not match ``config``.
    """
    metadata = read_checkpoint(Path(checkpoint))[1]
    cfg = load_config(config or _build_config_from_metadata(metadata), **settings)
    if not any(cfg.get(key) for key in ("protocol", "sources", "target")):
        cfg.protocol, cfg.target = metadata.protocol, metadata.target
        if not (metadata.protocol or metadata.target):
            raise UserError("this checkpoint was trained without a target; name one with --target")
    cfg.model.num_domains = (metadata.model or {})["num_domains"]
    cfg.model = disable_downloads(cfg.model)
    resolved = resolve_config(cfg)
    output_directory = work_directory.get_test_directory(
        Path(cfg.get("work_dir", Path(checkpoint).parent)), resolved.require_protocol().test_name
    )
    resolved.cfg.update(work_dir=str(output_directory), load_from=str(checkpoint), resume=False)
    runner = build_runner(resolved, launcher)
    with _convert_config_errors():
        loop = runner.test_loop
    with _stop_workers_on_exit(loop):
        runner.test()
    barrier()
    return _read_result(output_directory)


def _build_config_from_metadata(metadata: ModelMetadata) -> Config:
    if metadata.custom_test_steps:
        raise UserError(
            f"this model has the test steps {metadata.custom_test_steps}; test it with its config"
        )
    cfg = load_config("safas_ocim")
    cfg.model, cfg.eval_frames = validate_model_config(metadata.model or {}), metadata.eval_frames
    cfg.test_dataloader.dataset.pipeline[0]["area"] = metadata.views[0].area
    return cfg


def build_runner(config: Config | ResolvedConfig, launcher: str | None = None) -> FASRunner:
    """Build a runner that logs its environment and config to its log file, not to the console."""
    resolved = config if isinstance(config, ResolvedConfig) else resolve_config(config)
    cfg = resolved.cfg
    cfg.launcher = select_launcher(cfg, launcher)
    initialize_process_group(cfg)
    # Runners with the same name that start within a second would share a log and a visualizer.
    cfg.setdefault("experiment_name", f"{Path(cfg.filename or 'run').stem}_{uuid4().hex[:6]}")
    preamble = io.StringIO()
    with _convert_config_errors(), redirect_stdout(preamble):
        runner = FASRunner.from_resolved(resolved)
    if cfg.model.get("sync_bn") is False:  # every process must validate the model that is saved
        runner.register_hook(SyncBuffersHook())
    for handler in runner.logger.handlers:
        if isinstance(handler, logging.StreamHandler) and handler.stream is preamble:
            handler.setStream(sys.stdout)
    return runner


@contextmanager
def _convert_config_errors() -> Iterator[None]:
    """Raise ``UserError`` for an unknown type or argument in a registry or a constructor."""
    try:
        yield
    except (KeyError, TypeError) as error:
        if is_user_code_error(error):
            raise
        text = str(error.args[0]) if error.args else ""
        reason = text.partition("\n")[0].partition(". Please check")[0]
        raise UserError(f"the config cannot be built: {reason}") from error


@contextmanager
def _stop_workers_on_exit(*loops: Any) -> Iterator[None]:
    """Raise ``UserError`` if a data worker dies, and stop the workers of ``loops`` on exit."""
    try:
        yield
    except RuntimeError as error:
        if not str(error).startswith(("DataLoader worker", "DataLoader timed out")):
            raise
        raise UserError(f"{error}; check the free memory, then continue with --resume") from error
    finally:
        for loop in filter(None, loops):
            stop_workers(loop.dataloader)


def _read_result(directory: Path) -> dict[str, Any]:
    path = directory / work_directory.METRICS_FILE  # only a classifier's run has one
    return (json.loads(path.read_bytes()) if path.exists() else {}) | {"work_dir": str(directory)}
