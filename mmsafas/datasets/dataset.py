"""The domain-aware data set."""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import cv2
import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.dist import get_rank
from mmpretrain.datasets import BaseDataset, MultiView, PackInputs
from mmpretrain.structures import DataSample

from mmsafas.config.settings import DEFAULT_EVAL_FRAMES, DEFAULT_HOLDOUT
from mmsafas.datasets.transforms import (
    EachView,
    Sample,
    SimulateAttacks,
    SimulateConditions,
    ViewStep,
    to_tensors,
)
from mmsafas.errors import UserError
from mmsafas.faces.stored_frames import locate_stored_frame, select_stored_frames
from mmsafas.formats.labels import CLASSES
from mmsafas.formats.manifest import Clips
from mmsafas.protocols.definitions import Definition
from mmsafas.protocols.parts import Part, select_parts
from mmsafas.protocols.subsets import check_files_exist, read_domain, split_sources
from mmsafas.registry import DATASETS


@DATASETS.register_module()
class FASDataset(BaseDataset):
    """Face crops of several domains.

    In training, a sample is one clip, at a frame that is drawn each epoch. In evaluation, a sample
    is one of a clip's fixed frames, and ``PADMetric`` averages them. An item has mmpretrain's keys:
    ``inputs``, a uint8 ``(3, H, W)`` or a list of those, and ``data_samples`` with ``gt_label``,
    ``domain`` and ``clip``.

    Args:
        data_root: A directory of prepared domains. If a config omits it, ``FASRunner`` takes it,
            and the other omitted arguments, from the top-level settings.
        sources: The domains to train on.
        target: The unseen domain.
        subset: ``train`` is the sources without their held-out subjects. ``val`` is those subjects
            and the target, which ``PADMetric`` separates. ``test`` is the target.
        pipeline: Transforms of a dict with ``img`` (BGR, already loaded), ``img_path``,
            ``gt_label``, ``domain`` and ``rng``. Those after ``RandomViews`` or ``MultiView`` are
            applied to each view. ``PackInputs`` is optional.
        holdout: The fraction of each source's subjects in ``val``.
        source_splits: The splits of the sources to use, or None for the default.
        target_splits: The splits of the target to use, or None for all.
        frames: The number of frames of a clip in evaluation, or None for all.
        extra_train: Another data root, whose domains extend the sources of the same names in
            training only.
        indices: The samples to keep, or their number.
        protocol: A definition that selects the clips, in place of ``sources`` and ``target``.
        resolved_settings: Set by ``FASRunner``: all arguments that select the data.

    Raises:
        UserError: A domain or a file is missing, or the selection would leak into the test.
    """

    METAINFO: ClassVar[dict[str, Any]] = {"classes": CLASSES}

    def __init__(
        self,
        data_root: str | Path | None = None,
        sources: Sequence[str] = (),
        target: str | None = None,
        subset: str = "train",
        pipeline: Sequence[dict[str, Any] | Callable] = (),
        holdout: float = DEFAULT_HOLDOUT,
        source_splits: Sequence[str] | None = None,
        target_splits: Sequence[str] | None = None,
        frames: int | None = DEFAULT_EVAL_FRAMES,
        extra_train: str | Path | None = None,
        indices: int | Sequence[int] | None = None,
        protocol: Definition | dict[str, Any] | None = None,
        resolved_settings: dict[str, Any] | None = None,
    ) -> None:
        if subset not in ("train", "val", "test"):
            raise UserError(f"subset must be train, val or test, got {subset!r}")
        if resolved_settings:
            FASDataset.__init__(
                self, subset=subset, pipeline=pipeline, indices=indices, **resolved_settings
            )
            return
        if data_root is None:
            raise UserError(
                "FASDataset requires data_root; to use the top-level settings, set "
                "runner_type='mmsafas.FASRunner', or run the tool through `mmsafas stock`"
            )
        protocol = Definition.from_dict(protocol) if isinstance(protocol, dict) else protocol
        if protocol:
            sources, target = protocol.train.domains, None
        self.protocol, self.targets = protocol, [target] if target else []
        self.targets += protocol.test.domains if protocol else ()
        if subset == "test" and not self.targets:
            raise UserError("there is no target to test on; name one with --target or --protocol")
        self.root, self.training = Path(data_root).absolute(), subset == "train"
        self.sources, self.target = list(sources), target
        super().__init__(
            "",
            data_root=str(self.root),
            pipeline=pipeline,
            test_mode=not self.training,
            lazy_init=True,
        )
        self._prepare_pipeline()

        selected = select_parts(self.root, protocol, subset != "test") if protocol else {}
        parts = (
            []
            if subset == "test"
            else self._select_source_clips(selected, source_splits, holdout, extra_train)
        )
        source_clip_count = sum(map(len, parts))
        for domain in () if self.training else self.targets:
            parts.append(read_domain(self.root, domain, target_splits, selected.get("test")))
        self.clips = Clips.concatenate(parts)
        check_files_exist(self.root, self.clips, self.wide)
        self.domain_of_clip = np.full(len(self.clips), -1)
        for index, source in enumerate(self.sources):
            self.domain_of_clip[self.clips.domain == source] = index
        self._is_tested = np.arange(len(self.clips)) >= source_clip_count
        self.domain_of_clip[self._is_tested] = -1

        #: Each sample's row in ``clips`` and, in evaluation, which of that clip's frames it is.
        self._samples = self._list_samples(frames)
        self._fully_initialized = True
        #: Set by the mmsafas loops, to make a full batch at once.
        self.make_batch: Callable[[FASDataset, list[int]], Any] | None = None
        # In shared memory, so that workers see the epoch change and their visits are remembered.
        self._seed_and_epoch = torch.tensor([torch.initial_seed() % 2**32, -1]).share_memory_()
        self._visits = torch.zeros(len(self.clips), dtype=torch.int32).share_memory_()
        self._rank = get_rank()
        if indices is not None:
            self.get_subset_(indices)

    def _select_source_clips(
        self,
        selected: dict[str, Part],
        splits: Sequence[str] | None,
        holdout: float,
        extra_train: str | Path | None,
    ) -> list[Clips]:
        """Return the clips to train on or, in evaluation, those that select the threshold."""
        dev = selected.get("dev", {})
        if self.protocol and extra_train and set(self.sources) & {*dev, *self.targets}:
            raise self.protocol.make_error(
                "it divides a source, so extra_train could leak into its test"
            )
        if dev and not self.training:
            return list(dev.values())
        train, held_out = split_sources(
            self.root,
            self.sources,
            self.target,
            splits,
            0 if dev else holdout,
            extra_train,
            selected.get("train"),
        )
        return [train if self.training else held_out]

    def _prepare_pipeline(self) -> None:
        steps = self.pipeline.transforms
        view_indices = [n for n, step in enumerate(steps) if isinstance(step, ViewStep | MultiView)]
        #: The transform that makes the model's views.
        self.view_step = next((step for step in steps if isinstance(step, ViewStep)), None)
        self.wide = self.view_step is not None and self.view_step.needs_context
        self.packs_inputs = any(isinstance(step, PackInputs) for step in steps)
        for index, step in enumerate(steps):
            after_views = bool(view_indices) and index > view_indices[0]
            is_simulation = isinstance(step, SimulateAttacks | SimulateConditions)
            if is_simulation and (after_views or not self.training):
                raise UserError(
                    f"step {index}: {type(step).__name__} belongs in training, before the views"
                )
            if after_views and not isinstance(step, PackInputs):
                steps[index] = EachView(step)

    def _list_samples(self, frames: int | None) -> np.ndarray:
        rows = np.flatnonzero(self.clips.acquired)
        if self.training:
            return np.stack([rows, np.full(len(rows), -1)], axis=1)
        pairs = [
            (row, frame)
            for row in rows.tolist()
            for frame in select_stored_frames(self.clips, row, frames, self.wide)
        ]
        return np.array(pairs, int).reshape(-1, 2)

    @property
    def metainfo(self) -> dict[str, Any]:
        if self.training:
            return {**self.METAINFO, "sources": self.sources}
        return {**self.METAINFO, "clips": self.clips, "held_out": ~self._is_tested}

    @property
    def clip_rows(self) -> np.ndarray:
        """Each sample's row in ``clips``."""
        return self._samples[:, 0]

    @property
    def domains(self) -> np.ndarray:
        """Each sample's index among the sources; -1 for the target."""
        return self.domain_of_clip[self.clip_rows]

    def get_gt_labels(self) -> np.ndarray:
        return self.clips.is_live[self.clip_rows].astype(int)

    def get_subset_(self, indices: int | Sequence[int]) -> None:
        if isinstance(indices, int):
            self._samples = self._samples[:indices] if indices >= 0 else self._samples[indices:]
        else:
            self._samples = self._samples[list(indices)]

    def get_subset(self, indices: int | Sequence[int]) -> Self:
        subset = copy.copy(self)
        subset.get_subset_(indices)
        return subset

    def replace_pipeline(self, pipeline: Sequence[dict[str, Any] | Callable]) -> Self:
        """Return a copy of the data set that uses ``pipeline``."""
        other = copy.copy(self)
        other.pipeline = Compose(pipeline)
        other._prepare_pipeline()
        return other

    def set_epoch(self, epoch: int, seed: int) -> None:
        """Make each sample a function of ``seed``, ``epoch`` and its index, in any worker."""
        self._seed_and_epoch.copy_(torch.tensor([seed, epoch]))

    def create_sample_rng(self, index: int) -> np.random.Generator:
        """Return a sample's generator. If no loop sets the epoch, the clip's visit count does."""
        seed, epoch = self._seed_and_epoch.tolist()
        if epoch >= 0:
            return np.random.default_rng([seed, epoch, index])
        visits, row = self._visits.numpy(), self.clip_rows[index % len(self)]
        visits[row] += 1
        return np.random.default_rng([seed, visits[row], index % len(self), self._rank])

    def __len__(self) -> int:
        return len(self._samples)

    def get_data_info(self, idx: int, draw: int = 0) -> Sample:
        """Return a sample's paths and labels. In training, ``draw`` selects the clip's frame."""
        row, frame = self._samples[idx].tolist()
        info: Sample = {
            "sample_idx": idx % len(self),
            "gt_label": int(self.clips.is_live[row]),
            "domain": int(self.domain_of_clip[row]),
            "clip": row,
        }
        index = draw if self.training else frame
        stored = locate_stored_frame(self.root, self.clips, row, index, self.wide)
        if not self.wide:
            return info | {"img_path": stored.crop_path}
        paths = {"img_path": stored.context_path, "crop_path": stored.crop_path}
        return info | paths | {"face": stored.face}

    def sample_data_info(self, index: int, rng: np.random.Generator | None = None) -> Sample:
        """Return the pipeline's input. In training, ``index + k * len(self)`` is the same clip."""
        if not self.training:
            return self.get_data_info(index)
        rng = rng or self.create_sample_rng(index)
        draw = int(rng.integers(2**32))
        return self.get_data_info(index % len(self), draw) | {"rng": rng, "draw": draw}

    def transform_sample(self, index: int, rng: np.random.Generator | None = None) -> Sample:
        """Load sample ``index``, and return the pipeline's output."""
        info = self.sample_data_info(index, rng)
        if self.training:  # upstream transforms use the global generators
            np.random.seed(info["draw"])  # noqa: NPY002
            random.seed(info["draw"])
        sample = info | {"img": _read_image(info["img_path"])}
        if self.view_step and self.wide and any(v.context is None for v in self.view_step.views):
            sample["crop"] = _read_image(info["crop_path"])
        sample = self.pipeline(sample)
        return {"domain": info["domain"], "clip": info["clip"]} | sample

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample = self.transform_sample(index)
        if not self.packs_inputs:
            data_sample = DataSample(
                metainfo={key: sample[key] for key in ("img_path", "sample_idx")}
            )
            data_sample.set_gt_label(sample["gt_label"])
            sample |= {"inputs": to_tensors(sample["img"]), "data_samples": data_sample}
        sample["data_samples"].set_data({key: sample[key] for key in ("domain", "clip")})
        return {key: sample[key] for key in ("inputs", "data_samples")}

    def __getitems__(self, indices: list[int]) -> Any:
        return self.make_batch(self, indices) if self.make_batch else [self[i] for i in indices]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def extra_repr(self) -> list[str]:
        return [
            f"Data root: \t{self.root}",
            f"Sources: \t{self.sources}",
            f"Target: \t{', '.join(self.targets) or None}",
        ]


def _read_image(path: str) -> np.ndarray:
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except OSError, cv2.error:
        image = None
    if image is None:
        raise UserError(
            f"the crop {path} cannot be read; delete it and run `mmsafas prepare` again"
        )
    return image
