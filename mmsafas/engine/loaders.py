"""Data loaders that are sized to the machine, and that produce whole batches."""

import os
from typing import Any

import torch
from mmengine.dataset import ClassBalancedDataset, RepeatDataset
from mmengine.dist import get_world_size
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from mmsafas.datasets import FASDataset
from mmsafas.datasets.batching import BatchMaker, get_sample_images, skip_collation
from mmsafas.datasets.shared_batches import BatchPool
from mmsafas.engine.frozen.features import FeatureDataset, has_frozen_encoders
from mmsafas.errors import UserError
from mmsafas.models import FASClassifier
from mmsafas.utils.processes import count_usable_cores

MAX_WORKERS = 16
#: Seconds after which a worker that sends no batch, e.g. on a stale mount, raises an error.
WORKER_TIMEOUT_S = 600
_UPSTREAM_COLLATE_CONFIGS = (None, {"type": "default_collate"}, {"type": "pseudo_collate"})


def unwrap_model(runner: Runner) -> FASClassifier:
    """Return the model of ``runner`` without its distributed wrapper."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def find_fas_dataset(dataset: Any) -> FASDataset | None:
    """Return ``dataset`` if it is a ``FASDataset``, or the one that it wraps, otherwise None."""
    while isinstance(dataset, FeatureDataset | RepeatDataset | ClassBalancedDataset):
        dataset = dataset.dataset
    return dataset if isinstance(dataset, FASDataset) else None


def build_loader(runner: Runner, config: Any) -> DataLoader:
    """Build the loader of ``config``, or return ``config`` if it is already a loader.

    For a model with frozen encoders, the loader reads a ``FeatureDataset``.

    Raises:
        UserError: The number of processes does not divide ``batch_size``.
    """
    if not isinstance(config, dict):
        return config
    config, model, world_size = dict(config), unwrap_model(runner), get_world_size()
    if config["batch_size"] % world_size:
        raise UserError(
            "batch_size counts the samples of all processes together, so it must be a multiple "
            f"of {world_size}, got {config['batch_size']}"
        )
    config["batch_size"] //= world_size
    on_gpu = model.data_preprocessor.device.type == "cuda"
    if config.get("num_workers", "auto") == "auto":
        # A GPU needs every spare core for loading. On a CPU, the network needs nearly all cores.
        cores = count_usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        config["num_workers"] = min(MAX_WORKERS, max(1, cores - 1) if on_gpu else cores // 16)
    has_workers = (worker_count := config["num_workers"]) > 0
    config["persistent_workers"] = has_workers and config.get("persistent_workers", True)
    config["pin_memory"] = on_gpu and config.get("pin_memory", True)
    config.setdefault("timeout", WORKER_TIMEOUT_S if has_workers else 0)
    config.setdefault("collate_fn", {"type": "default_collate"})
    loader = runner.build_dataloader(config, seed=runner.seed)
    # Each iterator draws a seed. With the global generator, that would shift the dropout masks in
    # the first epoch after a resume.
    loader.generator, dataset = torch.Generator(), loader.dataset
    if not isinstance(model, FASClassifier) or not isinstance(dataset, FASDataset) or not dataset:
        return loader
    if dataset.packs_inputs or config["collate_fn"] not in _UPSTREAM_COLLATE_CONFIGS:
        return loader  # the config specifies the format of a batch
    dataset_config = config["dataset"] if isinstance(config["dataset"], dict) else {}
    if has_frozen_encoders(model) and "subset" in dataset_config:
        features = FeatureDataset(dataset, model, dataset_config.get("pipeline"), worker_count)
        return _build_feature_loader(loader, features)
    dataset.make_batch, loader.collate_fn = (maker := BatchMaker()), skip_collation
    if has_workers:
        sample_bytes = sum(image.nbytes for image in get_sample_images(dataset.transform_sample(0)))
        maker.pool = BatchPool(worker_count, (loader.batch_size or 1) * sample_bytes)
    return loader


def _build_feature_loader(image_loader: Any, features: FeatureDataset) -> DataLoader:
    """Return a loader of ``features`` with the sampling of ``image_loader``, and no workers."""
    names = ("batch_size", "sampler", "drop_last") if image_loader.batch_size else ["batch_sampler"]
    options = {name: getattr(image_loader, name) for name in (*names, "pin_memory", "generator")}
    loader: Any = DataLoader(features, collate_fn=skip_collation, **options)
    if features.dataset.training and len(features) >= (loader.batch_size or 1):
        # A small last batch would bias the statistics that standardize the features.
        loader.batch_sampler.drop_last = True
    return loader
