"""Loads images of the misclassified videos whose scores are farthest from the threshold."""

import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from mmsafas.config.protocols import Protocol
from mmsafas.errors import UserError
from mmsafas.evaluation.metrics import rank_errors
from mmsafas.faces.stored_frames import read_stored_frames
from mmsafas.faces.views import make_evaluation_view
from mmsafas.formats import work_directory
from mmsafas.formats.manifest import MANIFEST_FILE, Clips, compute_data_fingerprint, read_manifest
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.media.encoding import encode_jpeg, to_data_uri
from mmsafas.protocols.definitions import Definition
from mmsafas.sweep.runs import Run

if TYPE_CHECKING:
    from mmsafas.models.heat_maps import HeatMaps

THUMBNAIL_COUNT = 8
_HEIGHT = 120


class Thumbnail(NamedTuple):
    """A misclassified video. ``heat_map_uris`` has a heat map for each of the model's views."""

    key: str
    outcome: str
    score: float
    image_uri: str
    heat_map_uris: list[str]


class ThumbnailLoader:
    """Reads images only from data that is identical to what a run was tested on.

    Args:
        data_root: Searched before the path that a run recorded.
        heat_maps: Also draw a heat map for each of the model's views.
    """

    def __init__(self, data_root: str | Path | None, heat_maps: bool) -> None:
        self._data_roots = [Path(data_root).expanduser()] if data_root else []
        self._has_heat_maps = heat_maps
        self._hash_domains = cache(compute_data_fingerprint)
        self._read_manifest = cache(read_manifest)

    def load_thumbnails(self, run: Run) -> tuple[list[Thumbnail], list[str]]:
        """Return the thumbnails of the worst errors of ``run``, and any warnings."""
        if (scores := run.scores) is None:
            return [], []
        rows = rank_errors(scores, run.metrics["threshold"])[:THUMBNAIL_COUNT]
        if not (domains := sorted({scores.key[row].partition("/")[0] for row in rows})):
            return [], []
        if not (root := self._find_data_root(run, domains)):
            reason = f"{', '.join(domains)} is not the data that {run.method} was tested on"
            return [], [f"{reason} any more, so its thumbnails are left out"]
        model, thumbnails, warnings = None, [], []
        try:
            model = _load_model(run) if self._has_heat_maps else None
        except (UserError, OSError) as error:
            warnings.append(f"{run.method} has no heat maps: {error}")
        for row in rows:
            domain, _, key = scores.key[row].partition("/")
            clips = self._read_manifest(root / domain)
            clip, is_live = clips[clips.key == key], scores.is_live[row]
            ((crop, _),) = read_stored_frames(root, clip, 0, 1, with_context=False)
            overlays = _draw_heat_maps(*model, root, clip, is_live) if model else []
            name = scores.key[row] if len(run.targets) > 1 else key
            outcome = "live, rejected" if is_live else f"{scores.attack_type[row]}, accepted"
            image_uri, *heat_map_uris = map(_encode_thumbnail, [crop, *overlays])
            thumbnails.append(Thumbnail(name, outcome, scores.score[row], image_uri, heat_map_uris))
        return thumbnails, warnings

    def _find_data_root(self, run: Run, domains: list[str]) -> Path | None:
        """Return None if ``domains`` have changed, and raise ``UserError`` if they are absent."""
        candidates = [*self._data_roots, Path(run.metrics["data_root"])]
        roots = [
            r for r in candidates if all((r / name / MANIFEST_FILE).is_file() for name in domains)
        ]
        if not roots:
            raise UserError(
                f"thumbnails need {', '.join(domains)}, which {candidates[0]} does not contain; "
                "give the data's current location with --data-root"
            )
        return next((root for root in roots if self._is_unchanged(run, root, domains)), None)

    def _is_unchanged(self, run: Run, root: Path, domains: list[str]) -> bool:
        if data := run.metrics.get("data"):
            return all(self._hash_domains(root, (d,)) == data["domains"][d] for d in domains)
        from mmsafas.engine.run_state import TARGET_DATA, read_recipe

        with suppress(UserError, OSError, KeyError):  # mmsafas 0.1 had it only in checkpoints
            recipe = read_recipe(run.work_dir)
            if recipe["protocol"]:
                protocol = Protocol.from_definition(root, Definition.from_dict(recipe["protocol"]))
                domains = [*protocol.dev_domains, *protocol.targets]
            return self._hash_domains(root, tuple(domains)) == recipe[TARGET_DATA]
        return False


def _load_model(run: Run) -> tuple[HeatMaps, ModelMetadata]:
    from mmsafas.formats.checkpoint import read_checkpoint
    from mmsafas.models.heat_maps import HeatMaps
    from mmsafas.models.rebuild import rebuild_for_inference

    checkpoint, metadata = read_checkpoint(run.work_dir / work_directory.FINAL_CHECKPOINT_FILE)
    if metadata.custom_test_steps:
        raise UserError(f"{run.work_dir} was trained with a custom test pipeline")
    with redirect_stdout(sys.stderr):  # the mm packages log to stdout, which holds the tables
        return HeatMaps(rebuild_for_inference(metadata, checkpoint["state_dict"])), metadata


def _draw_heat_maps(
    heat_maps: HeatMaps, metadata: ModelMetadata, root: Path, clip: Clips, is_live: bool
) -> list[np.ndarray]:
    """Draw the evidence for the wrong class on each view of the middle frame of ``clip``."""
    ((crop, context),) = read_stored_frames(root, clip, 0, 1, metadata.needs_context)
    views = [make_evaluation_view(view, crop, context) for view in metadata.views]
    return heat_maps.draw_overlays(views, live=not is_live)


def _encode_thumbnail(rgb: np.ndarray) -> str:
    size = (max(1, round(_HEIGHT * rgb.shape[1] / rgb.shape[0])), _HEIGHT)
    return to_data_uri(encode_jpeg(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)), "jpeg")
