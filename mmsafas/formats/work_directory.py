"""The files in a run's work directory."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from mmsafas.errors import UserError

FINAL_CHECKPOINT_FILE = "final.pth"
METRICS_FILE = "metrics.json"  # written last: its presence means that the run has finished
LAST_CHECKPOINT_FILE = "last_checkpoint"  # MMEngine's file name, which upstream tools resume from


def get_checkpoint_path(work_dir: Path, epoch: int) -> Path:
    """Return the path of the resumable checkpoint of ``epoch``."""
    return work_dir / f"epoch_{epoch}.pth"


def get_features_path(work_dir: Path, epoch: int) -> Path:
    """Return the path of the features that were saved at ``epoch``."""
    return work_dir / "scores" / f"epoch_{epoch:04d}_features.npz"


def list_saved_epochs(work_dir: Path) -> list[int]:
    """Return the epochs that have a checkpoint, in ascending order."""
    suffixes = (path.stem.removeprefix("epoch_") for path in work_dir.glob("epoch_*.pth"))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


def find_latest_checkpoint(work_dir: Path) -> Path:
    """Return the checkpoint of the highest epoch, or raise ``UserError``."""
    if not (epochs := list_saved_epochs(work_dir)):
        raise UserError(f"{work_dir} has no checkpoint to resume from; start without --resume")
    return get_checkpoint_path(work_dir, epochs[-1])


def check_latest_epoch(work_dir: Path, epoch: int) -> None:
    """Raise ``UserError`` if a resume from ``epoch`` would replace the results of later epochs."""
    if epoch < (latest := max(list_saved_epochs(work_dir), default=0)):
        raise UserError(
            f"load_from is the checkpoint of epoch {epoch}, but {work_dir} has reached epoch "
            f"{latest}; remove load_from to resume from that one"
        )


def contains_run(work_dir: Path) -> bool:
    """Return whether ``work_dir`` has a final or resumable checkpoint."""
    return (work_dir / FINAL_CHECKPOINT_FILE).exists() or bool(list_saved_epochs(work_dir))


def check_no_run(work_dir: Path) -> None:
    """Raise ``UserError`` if a new run would overwrite one in ``work_dir``."""
    if contains_run(work_dir):
        raise UserError(
            f"{work_dir} already holds a run; pass --resume, or choose another --work-dir"
        )


def get_test_directory(work_dir: Path, target: str | None) -> Path:
    """Return a directory for test results that overwrites no results of a training run."""
    return work_dir / f"test_{target}" if contains_run(work_dir) else work_dir


def lock_for_training(work_dir: Path) -> BaseFileLock:
    """Acquire a re-entrant lock that excludes other runs. The caller releases it."""
    lock = FileLock(work_dir.absolute() / ".training.lock", timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"another process is training in {work_dir}; choose another --work-dir"
        ) from None
    return lock
