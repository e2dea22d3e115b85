"""Data sets of cached features, for a model whose encoders are frozen."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from mmsafas.datasets import FASDataset
from mmsafas.engine.frozen.encoding import load_feature_table
from mmsafas.models import Branches, FASClassifier


def has_frozen_encoders(model: Any) -> bool:
    """Return whether the backbone of ``model`` is ``Branches`` with ``frozen=True``."""
    backbone = getattr(model, "backbone", None)
    return isinstance(backbone, Branches) and backbone.frozen


class TeacherLogits(NamedTuple):
    """The outputs of a teacher on a student's training set, each ``(samples, passes, views)``.

    Attributes:
        final: Those of the teacher itself.
        by_fold: Those of the teacher's fold models, by ``hash_fold``.
        seen_sources: The indices of the student's sources that the teacher was trained on.
    """

    final: np.ndarray
    by_fold: dict[str, np.ndarray]
    seen_sources: list[int]


@dataclass(eq=False)
class FeatureDataset(Dataset):
    """The samples of a ``FASDataset``, with cached features instead of images.

    A batch has ``features`` of shape ``(batch, views, channels)``, ``gt_label``, ``domain`` and
    ``clip``. In training, each access to a sample draws one of its cached passes.

    Attributes:
        dataset: The images.
        model: The classifier whose frozen encoders compute the features.
        pipeline: The config of the pipeline of ``dataset``.
        worker_count: The number of loader processes while encoding.
        teacher: In distillation, adds ``teacher_logits`` of shape ``(batch, views)`` to a batch.
    """

    dataset: FASDataset
    model: FASClassifier
    pipeline: Any
    worker_count: int = 0
    teacher: TeacherLogits | None = None

    @cached_property
    def table(self) -> np.ndarray:
        """The result of ``load_feature_table``. It is lazy, as the model loads weights later."""
        return load_feature_table(self.model, self.dataset, self.pipeline, self.worker_count)

    @property
    def metainfo(self) -> dict[str, Any]:
        return self.dataset.metainfo

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return {key: column[0] for key, column in self.__getitems__([index]).items()}

    def __getitems__(self, indices: list[int]) -> dict[str, Tensor]:
        passes = np.zeros(len(indices), int)
        if (pass_count := self.table.shape[1]) > 1:
            passes[:] = [self.dataset.create_sample_rng(i).integers(pass_count) for i in indices]
        rows = np.array(indices) % len(self)
        return self.get_batch(rows, passes, self.teacher.final if self.teacher else None)

    def get_batch(
        self, rows: np.ndarray, passes: np.ndarray, teacher_logits: np.ndarray | None
    ) -> dict[str, Tensor]:
        """Return pass ``passes[i]`` of each sample ``rows[i]``."""
        entries, clip_rows = self.table[rows, passes], self.dataset.clip_rows[rows]
        batch = {
            "features": entries[..., 1:],
            "gt_label": entries[:, 0, 0].astype(int),
            "domain": self.dataset.domain_of_clip[clip_rows],
            "clip": clip_rows,
        }
        if teacher_logits is not None:
            batch["teacher_logits"] = teacher_logits[rows, passes]
        return {key: torch.from_numpy(column) for key, column in batch.items()}


@dataclass(eq=False)
class FoldDataset(IterableDataset):
    """Shuffled batches of the samples ``rows`` of ``features``, with their domains renumbered."""

    features: FeatureDataset
    rows: np.ndarray
    teacher_logits: np.ndarray | None
    batch_size: int
    rng: np.random.Generator

    @cached_property
    def domains(self) -> Tensor:
        """The sorted indices of the sources that occur in ``rows``."""
        return torch.from_numpy(np.unique(self.features.dataset.domains[self.rows]))

    def __len__(self) -> int:
        return max(1, len(self.rows) // self.batch_size)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        for rows in np.array_split(self.rng.permutation(self.rows), len(self)):
            passes = self.rng.integers(self.features.table.shape[1], size=len(rows))
            batch = self.features.get_batch(rows, passes, self.teacher_logits)
            yield batch | {"domain": torch.searchsorted(self.domains, batch["domain"])}
