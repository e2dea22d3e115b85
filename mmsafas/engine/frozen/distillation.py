"""The teacher of a distillation run: its config, and its logits on the student's training set."""

from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config
from scipy.special import logit

from mmsafas.config.loading import load_config
from mmsafas.config.settings import SETTING_NAMES
from mmsafas.datasets.transforms import bind_views
from mmsafas.engine.frozen.encoding import load_feature_table
from mmsafas.engine.frozen.features import FeatureDataset, TeacherLogits, has_frozen_encoders
from mmsafas.engine.frozen.fold_models import FOLD_MODELS, copy_with_state, score_table
from mmsafas.errors import UserError
from mmsafas.formats import work_directory
from mmsafas.formats.checkpoint import read_checkpoint
from mmsafas.models import FASClassifier
from mmsafas.models.rebuild import rebuild_for_inference
from mmsafas.protocols.lineage import find_seen_domains

TEACHER_DIRECTORY = "teacher"


def get_teacher_name(cfg: Config) -> str | None:
    """Return the ``teacher`` argument in ``cfg.model.losses``: a config or a ``.pth`` file."""
    losses = filter(None, (cfg.get("model", {}).get("losses") or {}).values())
    return next((str(loss["teacher"]) for loss in losses if "teacher" in loss), None)


def load_teacher_config(cfg: Config) -> Config | None:
    """Load the teacher's config with the data and seed of ``cfg``, unless it is a checkpoint."""
    name, work_dir = get_teacher_name(cfg), Path(cfg.work_dir, TEACHER_DIRECTORY)
    if name is None or name.endswith(".pth"):
        return None
    teacher_cfg = load_config(name, work_dir=work_dir, seed=cfg.get("randomness", {}).get("seed"))
    teacher_cfg.update(
        {key: cfg[key] for key in (*SETTING_NAMES, "device", "env_cfg") if key in cfg}
    )
    # A resume also checks that the existing teacher matches this config.
    teacher_cfg.resume = bool(work_directory.list_saved_epochs(work_dir))
    return teacher_cfg


def compute_teacher_logits(cfg: Config, features: FeatureDataset) -> TeacherLogits | None:
    """Score the student's ``features`` with the teacher of ``cfg``. Return None without one.

    The passes have fixed seeds, so both models see the same augmented scenes.
    """
    if (name := get_teacher_name(cfg)) is None:
        return None
    student, dataset = features.model, features.dataset
    trained_path = Path(cfg.work_dir, TEACHER_DIRECTORY, work_directory.FINAL_CHECKPOINT_FILE)
    path = Path(name) if name.endswith(".pth") else trained_path
    checkpoint, metadata = read_checkpoint(path.expanduser())
    with torch.random.fork_rng([]):
        teacher = rebuild_for_inference(metadata, checkpoint["state_dict"])
    if not has_frozen_encoders(teacher) or metadata.needs_crop:
        raise UserError(f"the teacher {path} requires frozen Branches with context views only")
    teacher.to(student.data_preprocessor.device)
    teacher.backbone.cached_passes = student.backbone.cached_passes
    pipeline = bind_views(features.pipeline, teacher.views)
    images = dataset.replace_pipeline(pipeline)
    table = load_feature_table(teacher, images, pipeline, features.worker_count)

    def compute_logits(model: FASClassifier) -> np.ndarray:
        scores = score_table(model, table, np.arange(len(table)))
        return (logit(scores) - logit(metadata.threshold)).clip(-20, 20).astype(np.float32)

    states = checkpoint["meta"].get(FOLD_MODELS, {})
    by_fold = {key: compute_logits(copy_with_state(teacher, states[key])) for key in states}
    seen_sources = find_seen_domains(metadata.lineage, dataset.root, dataset.sources)
    return TeacherLogits(compute_logits(teacher), by_fold, seen_sources)
