"""Encoding of a data set by frozen encoders, through the feature cache.

The cache key of a view is a digest of its pixels, and of the settings, code and weights of the
pipeline and the encoders. It does not depend on a run's sources, seed or method.
"""

import copy
import hashlib
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from mmengine.dist import barrier, get_dist_info
from rich.console import Console
from rich.progress import track
from torch.utils.data import DataLoader, Dataset

from mmsafas.config.loading import disable_downloads
from mmsafas.datasets import FASDataset
from mmsafas.datasets.batching import BatchMaker, skip_collation
from mmsafas.engine.fingerprint.config import INITIAL_WEIGHTS, compute_fingerprint
from mmsafas.engine.fingerprint.source_code import hash_json
from mmsafas.formats.feature_cache import Entry, FeatureCache
from mmsafas.models import Branches, FASClassifier
from mmsafas.models.precision import disable_tf32

#: Pairs of an index into an ``AugmentationPasses`` and the bytes of its labels and features.
type Rows = Iterable[tuple[int, bytes]]


class AugmentationPasses(Dataset):
    """``pass_count`` passes of the pipeline over each sample of ``dataset``, with fixed seeds."""

    def __init__(self, dataset: FASDataset, pass_count: int) -> None:
        self.dataset, self.pass_count, self.view_step = dataset, pass_count, dataset.view_step
        self.dtype = np.float16 if dataset.training else np.float32
        self._make_batch = BatchMaker()

    def __len__(self) -> int:
        return len(self.dataset) * self.pass_count

    def __getitems__(self, indices: list[int]) -> dict[str, Any]:
        return self._make_batch(self, indices)  # type: ignore[arg-type]

    def transform_sample(self, index: int) -> dict[str, Any]:
        return self.dataset.transform_sample(index // self.pass_count, self._create_rng(index))

    def derive_secrets(self, encoding_digest: bytes) -> np.ndarray:
        """Return the feature cache secret of each index, as ``(len(self), 32)`` bytes."""
        hash_file = lru_cache(8)(lambda path: hashlib.sha256(Path(path).read_bytes()).digest())
        secrets = np.empty((len(self), 32), np.uint8)
        for index, secret in enumerate(secrets):
            info = self.dataset.sample_data_info(index // self.pass_count, self._create_rng(index))
            images = [hash_file(info[key]) for key in ("img_path", "crop_path") if key in info]
            values = np.array([info["gt_label"], info.get("draw", -1), *info.get("face", ())], "<d")
            content = b"".join([encoding_digest, *images, values.tobytes()])
            secret[:] = np.frombuffer(hashlib.sha256(content).digest(), np.uint8)
        return secrets

    def get_domain_directory(self, index: int) -> Path:
        clip_row = self.dataset.clip_rows[index // self.pass_count]
        return self.dataset.root / self.dataset.clips.domain[clip_row]

    def _create_rng(self, index: int) -> np.random.Generator:
        sample_index, pass_index = divmod(index, self.pass_count)
        key = self.dataset.clips.key[self.dataset.clip_rows[sample_index]]
        return np.random.default_rng([zlib.crc32(key.encode()), pass_index])


def load_feature_table(
    model: FASClassifier, dataset: FASDataset, pipeline: Any, worker_count: int = 0
) -> np.ndarray:
    """Read the features of ``dataset`` from the cache, and encode and store the missing ones.

    Args:
        model: A classifier whose backbone is frozen ``Branches``.
        dataset: The images. A training set gets the backbone's ``cached_passes``, any other one.
        pipeline: The config of the pipeline of ``dataset``, which is part of the cache key.
        worker_count: The number of loader processes while encoding.

    Returns:
        ``(samples, passes, views, 1 + channels)``: the label, followed by the features. It is
        float16 for a training set and otherwise float32, and is the only copy in memory.
    """
    backbone, cache = cast(Branches, model.backbone), FeatureCache()
    passes = AugmentationPasses(dataset, backbone.cached_passes if dataset.training else 1)
    secrets = passes.derive_secrets(_hash_encoding(model, dataset, pipeline))
    table, is_missing = np.empty((len(passes), 0), passes.dtype), np.ones(len(passes), bool)

    def fill_table(rows: Rows) -> None:
        nonlocal table
        for index, content in rows:
            row = np.frombuffer(content, passes.dtype)
            if not table.size:  # only a row tells the number of views
                table = np.empty((len(passes), len(row)), passes.dtype)
            table[index], is_missing[index] = row, False

    cache.remove_orphans(dataset.root)
    rank, world_size = get_dist_info()
    # Each process first encodes its shard, and then reads the other shards from the cache.
    for shard_count in sorted({world_size, 1}, reverse=True):
        missing = np.flatnonzero(is_missing).tolist()
        fill_table(cache.read_values((i, secrets[i].tobytes()) for i in missing))
        shard = [i for i in missing if is_missing[i] and (i - rank) % shard_count == 0]
        for rows in _encode_batches(model, passes, shard, worker_count) if shard else ():
            fill_table(rows)
            cache.write_entries(
                Entry(secrets[i].tobytes(), passes.get_domain_directory(i), row) for i, row in rows
            )
        if shard_count > 1:
            barrier()
    return table.reshape(len(dataset), passes.pass_count, -1, 1 + backbone.spec.channels)


def _hash_encoding(model: FASClassifier, dataset: FASDataset, pipeline: Any) -> bytes:
    """Hash everything that maps images to features: settings, code, files and weights."""
    encoders, preprocessor = cast(Branches, model.backbone).encoders, model.data_preprocessor
    model_config = disable_downloads(model.metadata and model.metadata.model) or {}
    branches = model_config.get("backbone", {}).get("branches", {})
    config = {
        "model": {name: branch for name, branch in branches.items() if branch},
        "train_dataloader": pipeline,
    }
    components = (dataset, preprocessor, model.backbone, *encoders.modules())
    fingerprint = compute_fingerprint(config, __name__, set(map(type, components)))
    del fingerprint[INITIAL_WEIGHTS]  # the tensors themselves are hashed
    digests = [[section[key] for key in sorted(section)] for section in fingerprint.values()]
    views = dataset.view_step.views if dataset.view_step else ()
    view_settings = [(v.size, v.context, v.area, v.resampling, v.channels) for v in views]
    layers = list(map(_serialize_layer, encoders.modules()))
    settings = [dataset.training, config, digests, view_settings, layers]
    digest = hashlib.sha256(hash_json(settings).encode())
    for tensor in (*encoders.parameters(), *encoders.buffers(), *preprocessor.buffers()):
        digest.update(tensor.detach().cpu().contiguous().numpy())
    return digest.digest()


def _serialize_layer(layer: torch.nn.Module) -> list[Any]:
    """Return the operations and hyperparameters of ``layer``, which may differ from its config."""
    code = getattr(layer.forward, "__code__", None)
    values = [value for name, value in vars(layer).items() if not name.startswith("_")]
    return [
        code and code.co_names,
        *(v for v in values if isinstance(v, float | int | str | tuple)),
    ]


@torch.inference_mode()
def _encode_batches(
    model: FASClassifier, passes: AugmentationPasses, indices: Sequence[int], worker_count: int
) -> Iterator[Rows]:
    """Yield the rows at ``indices``, one batch at a time."""
    device = model.data_preprocessor.device.type
    batch_size = 4 if device == "cpu" else 64  # the activations of 4 fit in a CPU cache
    index_batches = list(map(list, batched(indices, batch_size, strict=False)))
    loader = DataLoader(
        passes,
        batch_sampler=index_batches,
        num_workers=min(worker_count, len(index_batches)),
        collate_fn=skip_collation,
        generator=torch.Generator(),
    )
    backbone, precision = cast(Branches, model.backbone), torch.float32
    # Rounding is one more augmentation in training, but scores must match an exported model's.
    if passes.dataset.training and _has_fast_bfloat16(device):
        backbone, precision = copy.deepcopy(backbone).bfloat16(), torch.bfloat16
    batches = track(loader, "Encoding", console=Console(file=sys.stderr))
    for batch_indices, batch in zip(index_batches, batches, strict=True):
        images = [model.data_preprocessor.convert_views([view]) for view in batch["views"]]
        with disable_tf32(), torch.autocast(device, enabled=False):
            features = backbone.encode([view.to(precision) for view in images]).float().cpu()
        features = features.unflatten(0, (len(batch_indices), -1))
        labels = batch["gt_label"][:, None, None].expand(-1, features.shape[1], 1)
        rows: np.ndarray = torch.cat([labels, features], 2).numpy().astype(passes.dtype)
        yield list(zip(batch_indices, map(np.ndarray.tobytes, rows), strict=True))


def _has_fast_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and torch.cpu._is_avx512_bf16_supported()
