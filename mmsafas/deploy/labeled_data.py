"""Labeled data as preprocessed faces, for ``evaluate``, ``calibrate`` and ``adapt``.

DATA is a prepared domain, a data root, a live/spoof directory, or a CSV list.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Literal

import numpy as np

from mmsafas.errors import UserError
from mmsafas.faces.quality import get_crop_rejection_reason
from mmsafas.faces.stored_frames import (
    locate_stored_frame,
    read_stored_frames,
    select_stored_frames,
)
from mmsafas.formats.csv_files import fold_text
from mmsafas.formats.labels import parse_label_word
from mmsafas.formats.manifest import (
    DOMAIN_METADATA_FILE,
    MANIFEST_FILE,
    Clips,
    escape_non_utf8,
    read_domain_metadata,
    read_manifest,
    to_text_array,
)
from mmsafas.formats.metadata import DetectorName, ModelMetadata
from mmsafas.formats.splits import normalize_split_name
from mmsafas.inference.aggregation import (
    NO_FACE_REASON,
    FrameResult,
    Prediction,
    add_primary_scores,
    aggregate_scores,
    average_scores,
)
from mmsafas.inference.backends.network import FaceViews, make_face_views
from mmsafas.inference.inferencer import FASInferencer
from mmsafas.inference.inputs import Input
from mmsafas.inference.preprocessing import FrameSample, ViewMaker
from mmsafas.prepare.layouts import index_samples
from mmsafas.prepare.tree import Sample, Tree
from mmsafas.protocols.grouping import get_recording_names, has_several_frames
from mmsafas.protocols.lineage import (
    WEIGHT_STAGES,
    describe_domain,
    describe_raw_data,
    find_in_lineage,
)
from mmsafas.protocols.subjects import get_subject_ids

#: One path, or several.
Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class DataOptions:
    """The options for reading DATA.

    Attributes:
        split: Use only the samples of this split.
        quality_gate: Count a face that is too poor to classify as a failure to acquire.
        cropped, live_label, subfolders: As in ``prepare``, for raw directories and lists.
        detector, yunet, device: As in ``FASInferencer``.
    """

    split: str | None = None
    quality_gate: bool = True
    cropped: bool = False
    live_label: int | None = None
    subfolders: str | None = None
    detector: str | None = None
    yunet: str | Path | None = None
    device: str | None = None


@dataclass(frozen=True)
class Faces:
    """The preprocessed faces of one input.

    Attributes:
        views: The primary face's views in each frame that is scored. Empty after a failure.
        failure: Why no face could be acquired.
        combine_scores: Maps those frames' scores to the input's; None if one is not finite.
    """

    views: Sequence[FaceViews] = ()
    failure: str = ""
    combine_scores: Callable[[Sequence[float]], float | None] = lambda scores: None


class LabeledData:
    """A model, and the samples of all the DATA as that model sees them.

    Iterating decodes one sample at a time, and yields its ``Faces`` in the order of ``clips``.

    Attributes:
        clips: One row per sample, with its label, subject, attack type and extra columns.
        subjects, recordings: For each row, text that identifies them; empty where unknown.
        trained_on: The names of the DATA that the model's weights were fitted to.
        calibrated_on: The names of the DATA that a calibration of the model has seen.
        warnings: What the user should know about how the data was read.
    """

    def __init__(self, model: str | Path, data: Paths, options: DataOptions | None = None) -> None:
        options = options or DataOptions()
        paths = _resolve_data_paths(data)
        self.inferencer = FASInferencer(
            model,
            options.device,
            options.detector,
            options.yunet,
            quality_gate=options.quality_gate,
        )
        self.network = self.inferencer.network
        self._sources = [
            (_PreparedDomain if _is_domain(path) else _RawFiles)(path, self.inferencer, options)
            for path in paths
        ]
        self.names = _make_domain_names(paths)
        self.subjects = np.concatenate([source.subjects for source in self._sources])
        self.is_video = np.concatenate([source.is_video for source in self._sources])
        self.simulated = any(source.simulated for source in self._sources)
        self.trained_on, self.calibrated_on, self.warnings = list[str](), list[str](), list[str]()
        lineage, clips = self.network.metadata.lineage, []
        for name, source in zip(self.names, self._sources, strict=True):
            clips.append(replace(source.clips, domain=to_text_array([name] * len(source.clips))))
            self.warnings += [f"{name}: {warning}" for warning in source.warnings]
            if find_in_lineage(lineage, source.identity, *WEIGHT_STAGES):
                self.trained_on.append(name)
            if find_in_lineage(lineage, source.identity, "calibration"):
                self.calibrated_on.append(name)
        for name in self.trained_on:
            self.warnings.append(f"the model was trained on {name}, so the metrics are optimistic")
        self.clips = Clips.concatenate(clips)
        self.recordings = get_recording_names(self.clips, self.is_video)

    @property
    def detects_raw_files(self) -> bool:
        return any(isinstance(s, _RawFiles) and not s.cropped for s in self._sources)

    def get_threshold_detector(self) -> DetectorName | None:
        """Return the detector that a threshold set on this data depends on; None for face crops.

        Raises:
            UserError: The detector is a fallback, or a prepared domain has another one's crops.
        """
        if all(source.cropped for source in self._sources):
            return None
        detector = self.inferencer.detector_name
        if self.inferencer.detector_is_fallback:
            raise UserError(
                "YuNet's weights are unavailable, and a threshold must not depend on the fallback "
                "detector; pass --yunet FILE, or --detector mtcnn to deploy with MTCNN"
            )
        for name, source in zip(self.names, self._sources, strict=True):
            if source.crop_detector not in (None, detector):
                raise UserError(
                    f"{name} holds crops of the detector {source.crop_detector}, so it cannot set "
                    f"a threshold for {detector}; pass its raw files"
                )
        return detector

    def record_threshold(
        self, stage: Literal["calibration", "adaptation"], threshold: float, description: str
    ) -> ModelMetadata:
        """Return the model's metadata with ``threshold``, which ``stage`` set on this data."""
        metadata = self.network.metadata
        lineage = [*metadata.lineage, *(replace(s.identity, stage=stage) for s in self._sources)]
        return replace(
            metadata,
            threshold=threshold,
            threshold_source=description,
            threshold_origin=stage,
            threshold_data=tuple(self.names),
            threshold_detector=self.get_threshold_detector(),
            lineage=tuple(dict.fromkeys(lineage)),
        )

    def __len__(self) -> int:
        return len(self.clips)

    def __iter__(self) -> Iterator[Faces]:
        return (parts[0] for parts in self.iterate_parts())

    def iterate_parts(
        self, frame_count: int | None = None, make_views: ViewMaker = make_face_views
    ) -> Iterator[list[Faces]]:
        """Yield, for each sample, the inputs that are scored separately.

        Args:
            frame_count: With None, each sample is one input. Otherwise, each of up to this many
                stored frames of a prepared clip is an input, because the clip lacks the frames that
                ``infer`` would sample.
            make_views: Makes a face's views. Adaptation adds augmented ones.
        """
        for source in self._sources:
            for row in range(len(source.clips)):
                yield source.load_parts(row, frame_count, make_views)


def _is_domain(path: Path) -> bool:
    return (path / DOMAIN_METADATA_FILE).is_file()


def _resolve_data_paths(data: Paths) -> list[Path]:
    """Return each path once, with a data root replaced by its domains."""
    paths: dict[Path, Path] = {}
    for argument in [data] if isinstance(data, str | os.PathLike) else data:
        path = Path(os.path.normpath(Path(argument).expanduser().absolute()))
        if not path.exists():
            raise UserError(f"{argument} does not exist")
        if path.name == MANIFEST_FILE and _is_domain(path.parent):
            path = path.parent
        subdirectories = [] if path.is_file() else sorted(path.glob("[!.]*/"))
        domains = list(filter(_is_domain, subdirectories))
        # A raw directory may contain its own prepared copy, which must not count twice.
        is_root = domains and not any(map(_is_labeled, subdirectories))
        for data_path in domains if is_root else [path]:
            paths.setdefault(data_path.resolve(), data_path)
    if not paths:
        raise UserError("data is empty; pass a prepared domain, a live/spoof directory or a list")
    return list(paths.values())


def _get_data_name(path: Path) -> str:
    return path.stem if path.is_file() else path.name


def _make_domain_names(paths: Sequence[Path]) -> list[str]:
    """Return each path's last component, or more of the path where two are equal."""
    names = list(map(_get_data_name, paths))
    counts, parent = Counter(names), os.path.commonpath(paths)
    return [
        escape_non_utf8(name if counts[name] == 1 else path.relative_to(parent).as_posix())
        for name, path in zip(names, paths, strict=True)
    ]


def _select_split_rows(clips: Clips, split: str | None, path: Path) -> np.ndarray:
    if split is None:
        return np.arange(len(clips))
    if not len(rows := np.flatnonzero(clips.split == normalize_split_name(split))):
        splits = ", ".join(sorted(set(clips.split.tolist()) - {""})) or "none"
        raise UserError(f"{path} has no split {split!r}; it has {splits}")
    return rows


class _PreparedDomain:
    """A prepared domain. A clip's score is the mean over ``eval_frames``, as in the test loop."""

    def __init__(self, directory: Path, inferencer: FASInferencer, options: DataOptions) -> None:
        self._inferencer, metadata = inferencer, inferencer.network.metadata
        self._root, self._has_gate = directory.parent, options.quality_gate
        domain, clips = read_domain_metadata(directory), read_manifest(directory)
        self.clips = clips = clips[_select_split_rows(clips, options.split, directory)]
        self._margin, self.simulated = domain.crop_rule.margin, domain.simulated
        self.cropped = metadata.needs_crop and domain.cropped
        uses_stored_boxes = metadata.needs_crop and not domain.cropped
        self.crop_detector = domain.crop_rule.detector if uses_stored_boxes else None
        for key in ("detector", "margin") if uses_stored_boxes else ():
            if getattr(domain.crop_rule, key) != (expected := getattr(metadata.crop_rule, key)):
                raise UserError(f"the model needs {directory} prepared with --{key} {expected}")
        if metadata.needs_context and (clips.acquired & ~clips.has_context).any():
            raise UserError(
                f"the model needs a face's surroundings, which {directory} does not store; pass "
                "the raw files, or prepare them again without --cropped and --no-surroundings"
            )
        self.subjects, self.warnings = get_subject_ids(self._root, clips), list[str]()
        self.is_video, self.identity = has_several_frames(clips), describe_domain(directory)

    def load_parts(self, row: int, frame_count: int | None, make_views: ViewMaker) -> list[Faces]:
        clips, metadata = self.clips, self._inferencer.network.metadata
        if not clips.frames[row]:
            return [Faces(failure=clips.failure[row] or NO_FACE_REASON)]
        if frame_count and not metadata.needs_crop:
            # The stored boxes may come from another detector than the one that `infer` uses.
            indices = select_stored_frames(clips, row, frame_count, with_context=True)
            stored = (locate_stored_frame(self._root, clips, row, n, True) for n in indices)
            sources = (Input("", [Path(str(frame.context_path))]) for frame in stored)
            return [_load_input(self._inferencer, source, False, make_views) for source in sources]
        count, with_context = frame_count or metadata.eval_frames, metadata.needs_context
        frames = []
        for crop, context_image in read_stored_frames(self._root, clips, row, count, with_context):
            if self._has_gate and (reason := get_crop_rejection_reason(crop, margin=self._margin)):
                frames.append(FrameResult(FrameSample(rejection_reason=reason)))
            else:
                views = make_views(metadata, crop, context_image)
                frames.append(FrameResult(FrameSample(views=views)))
        parts = [[frame] for frame in frames] if frame_count else [frames]
        return [_collect_faces(part, average_scores, metadata.threshold) for part in parts]


class _RawFiles:
    """A directory or a list of raw files. A sample's score is the one that ``infer`` gives."""

    simulated, crop_detector = False, None

    def __init__(self, path: Path, inferencer: FASInferencer, options: DataOptions) -> None:
        self._inferencer, self.cropped = inferencer, options.cropped
        tree, samples = _index_raw_data(path, options)
        clips = Clips.from_rows(
            [s.to_clip()._replace(key=escape_non_utf8(s.path)) for s in samples], ""
        )
        rows = _select_split_rows(clips, options.split, path)
        self.clips, self._root, self._samples = clips[rows], tree.root, [samples[n] for n in rows]
        self.subjects = to_text_array(list(map(fold_text, self.clips.subject.tolist())))
        self.is_video = np.array(
            [len(s.files) > 1 or tree.get_media_type(s.files[0]) == "video" for s in self._samples],
            bool,
        )
        paths = [sample.path for sample in samples]
        self.identity = describe_raw_data(escape_non_utf8(_get_data_name(path)), tree.root, paths)
        self.warnings = list(tree.warnings)
        if skipped := tree.skipped_files:
            first_path, reason = next(iter(skipped.items()))
            self.warnings.append(f"{len(skipped)} paths gave no sample; {first_path}: {reason}")

    def load_parts(self, row: int, frame_count: int | None, make_views: ViewMaker) -> list[Faces]:
        sample = self._samples[row]
        source = Input(sample.path, [self._root / name for name in sample.files])
        return [_load_input(self._inferencer, source, self.cropped, make_views)]


def _load_input(
    inferencer: FASInferencer, source: Input, cropped: bool, make_views: ViewMaker
) -> Faces:
    samples = inferencer.preprocess(source, cropped, make_views=make_views)
    frames = list(map(inferencer.score_other_faces, samples))
    return _collect_faces(frames, aggregate_scores, inferencer.network.metadata.threshold)


def _index_raw_data(path: Path, options: DataOptions) -> tuple[Tree, list[Sample]]:
    if path.is_file():
        return index_samples("csv", path, live_label=options.live_label)
    if not _is_labeled(path) or any(map(_is_labeled, path.glob("*/"))):
        return index_samples("folder", path, subfolders=options.subfolders)
    # A directory such as `live` is read as if its parent contained nothing else.
    return index_samples("folder", path.parent, subfolders=options.subfolders, only=path.name)


def _is_labeled(directory: Path) -> bool:
    return parse_label_word(directory.name) is not None


def _collect_faces(
    frames: Sequence[FrameResult], aggregate: Callable[..., Prediction], threshold: float
) -> Faces:
    """Return the views of ``frames``, whose primary faces have no scores yet."""

    def predict_input(scores: Iterable[float]) -> Prediction:
        return aggregate(add_primary_scores(frames, scores), threshold)

    # Whether a sample is acquired does not depend on its scores, so a placeholder suffices.
    if (prediction := predict_input(repeat(0.5))).score is None:
        return Faces(failure=prediction.reason or NO_FACE_REASON)
    views = [frame.sample.views for frame in frames if frame.sample.views]
    return Faces(views, combine_scores=lambda scores: predict_input(scores).score)
