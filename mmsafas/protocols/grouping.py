"""Groups of samples that are not independent: one subject's, or else one recording's.

Holdout, protocols, cross-validation folds, error bounds and comparisons all group by these rules.
"""

import warnings

import numpy as np

from mmsafas.formats.csv_files import normalize_name
from mmsafas.formats.manifest import Clips
from mmsafas.formats.scores import factorize_strings

#: The normalized names of an extra column that identifies a row's recording.
RECORDING_COLUMN_NAMES = {
    word + suffix
    for word in ("recording", "video", "clip", "sourcevideo", "sequence")
    for suffix in ("", "id", "key", "name")
}


def has_several_frames(clips: Clips) -> np.ndarray:
    """Return whether each clip has more than one crop."""
    return np.strings.find(clips.frames, " ") >= 0


def get_recording_names(clips: Clips, is_video: np.ndarray | None = None) -> np.ndarray:
    """Return each sample's recording: that of a recording column, or else the video itself.

    The name is empty for an image that no column assigns to a recording.

    Args:
        clips: The samples.
        is_video: Whether each sample is a video or a sequence of frames. By default, those with
            several prepared crops are.
    """
    is_video = has_several_frames(clips) if is_video is None else is_video
    names = np.where(is_video, "file:" + clips.domain + "/" + clips.key, "")
    for column_name, values in clips.columns.items():
        if normalize_name(column_name) in RECORDING_COLUMN_NAMES:
            names = np.where(values == "", names, "recording:" + clips.domain + "/" + values)
    return names


def get_group_names(
    clips: Clips, subjects: np.ndarray, is_video: np.ndarray | None = None
) -> np.ndarray:
    """Return each sample's subject, or else its recording. It is empty if neither is known."""
    return np.where(subjects == "", get_recording_names(clips, is_video), subjects)


def merge_unnamed_groups(names: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    """Return ``names`` for statistics, where the unnamed samples of a class are one group.

    Nothing shows that they are more than the frames of one recording.
    """
    return np.where(names == "", np.where(is_live, "\nlive", "\nattack").astype(object), names)


def index_groups(names: np.ndarray) -> np.ndarray:
    """Return each sample's group index, from 0. A sample with an empty name is its own group."""
    distinct_names, groups = factorize_strings(names.tolist())
    is_unnamed = names == ""
    groups[is_unnamed] = len(distinct_names) + np.arange(is_unnamed.sum())
    return np.unique(groups, return_inverse=True)[1]


def find_group_classes(groups: np.ndarray, *masks: np.ndarray) -> list[np.ndarray]:
    """For each of ``masks``, return whether each group has a sample in it."""
    return [np.bincount(groups, mask) > 0 for mask in masks]


def assign_folds(groups: np.ndarray, is_live: np.ndarray, fold_count: int) -> np.ndarray:
    """Return each sample's fold, which is the same within each of the indices ``groups``.

    A class with several groups is in several folds. Each fold gets consecutive groups, since
    consecutive unnamed images are probably frames of one recording.
    """
    from sklearn.model_selection import StratifiedKFold

    # Whole groups are the samples here: StratifiedGroupKFold would interleave consecutive groups.
    has_live, has_attack = find_group_classes(groups, is_live, ~is_live)
    # Live only, both classes, attacks only; then padding, since at least one stratum must fill
    # every fold. In this order, a stratum starts in the fold after the previous stratum's last.
    strata = np.r_[has_attack.astype(int) + ~has_live, [3] * fold_count]
    order, folds = np.argsort(strata, kind="stable"), np.empty_like(strata)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a stratum may be small
        for fold, (_, rows) in enumerate(StratifiedKFold(fold_count).split(order, strata[order])):
            folds[order[rows]] = fold
    return folds[groups]
