"""A model's score for every sample of labeled data."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import islice
from statistics import fmean

import numpy as np
from rich.console import Console
from rich.progress import track

from mmsafas.deploy.independence import THUMBNAIL_SIDE, group_duplicates, make_thumbnail
from mmsafas.deploy.labeled_data import Faces, LabeledData
from mmsafas.errors import UserError
from mmsafas.formats.scores import Scores
from mmsafas.inference.backends.network import FaceViews
from mmsafas.protocols.grouping import get_group_names

FRAMES_PER_BATCH = 48


@dataclass(frozen=True)
class ScoredData:
    """The scores of labeled data, with one row for each of ``LabeledData.clips``.

    Attributes:
        worst_scores: For a sample of several parts, an attack's highest score and a live sample's
            lowest, where ``scores`` has their mean.
        failure: Why a sample has no score; empty for the others.
        duplicates: The result of ``group_duplicates``.
    """

    scores: Scores
    worst_scores: Scores
    failure: np.ndarray
    duplicates: np.ndarray

    def count_failure_reasons(self) -> dict[str, int]:
        """Count the samples for each failure reason, the most common first."""
        return dict(Counter(filter(None, self.failure.tolist())).most_common())


def score_data(data: LabeledData, frame_count: int | None = None) -> ScoredData:
    """Score each sample, as the mean over its parts in ``data.iterate_parts(frame_count)``.

    Raises:
        UserError: A score is not finite, or no sample has a usable face.
    """
    clips, first_view = data.clips, data.network.metadata.views[0]
    (score, worst), failure = np.full((2, len(data)), np.nan), np.full(len(data), "", object)
    thumbnails = np.zeros((len(data), THUMBNAIL_SIDE**2), np.float32)
    console = Console(stderr=True)
    progress = partial(track, console=console, transient=True, disable=not console.is_terminal)
    samples = progress(data.iterate_parts(frame_count), "Scoring", len(data))
    for batch in _batch_samples(samples):
        frames = [views for _, parts in batch for part in parts for views in part.views]
        frame_scores = iter(data.inferencer.score_views(frames))
        for row, parts in batch:
            combined = (
                p.combine_scores([*islice(frame_scores, len(p.views))]) for p in parts if p.views
            )
            part_scores = np.array(list(combined), float)
            if np.isnan(part_scores).any():
                raise UserError(f"the model's score for {clips.key[row]} is not finite")
            if len(part_scores):
                score[row] = fmean(part_scores)
                worst[row] = min(part_scores) if clips.is_live[row] else max(part_scores)
                thumbnails[row] = make_thumbnail(get_middle_views(parts)[0], first_view)
            else:
                failure[row] = parts[0].failure
    if np.isnan(score).all():
        first_failure = f"{clips.key[0]}: {failure[0]}" if len(data) else "it is empty"
        raise UserError(f"none of the {len(data)} samples could be scored; {first_failure}")
    scores = Scores.from_columns(
        score,
        clips.is_live,
        attack_type=clips.attack_type,
        subject=get_group_names(clips, data.subjects, data.is_video),
        key=np.where(np.strings.startswith(clips.key, "/"), "", clips.domain + "/") + clips.key,
    )
    duplicates = group_duplicates(thumbnails, clips.is_live)
    return ScoredData(scores, replace(scores, score=worst), failure, duplicates)


def get_middle_views(parts: list[Faces]) -> FaceViews:
    """Return the views of a sample's middle frame; empty if no face was acquired."""
    frames = [views for part in parts for views in part.views]
    return frames[len(frames) // 2] if frames else []


def _batch_samples(samples: Iterable[list[Faces]]) -> Iterator[list[tuple[int, list[Faces]]]]:
    """Yield rows and their parts, up to the first row that reaches ``FRAMES_PER_BATCH``."""
    batch, frame_count = [], 0
    for row, parts in enumerate(samples):
        batch.append((row, parts))
        if (frame_count := frame_count + sum(len(p.views) for p in parts)) >= FRAMES_PER_BATCH:
            yield batch
            batch, frame_count = [], 0
    yield batch
