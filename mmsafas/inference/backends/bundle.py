"""An exported model: an ONNX graph and its metadata, run by ONNX Runtime."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from copy import replace
from pathlib import Path

import cv2
import numpy as np

from mmsafas import __version__
from mmsafas.errors import UserError
from mmsafas.faces.detection import Detector, YuNet
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.inference.backends.bundled_yunet import BundledYuNet
from mmsafas.inference.backends.sessions import open_session
from mmsafas.utils import atomic

GRAPH, CARD, YUNET = "model.onnx", "card.json", "yunet.onnx"
OUTPUTS = ("logits", "live_score")
MAX_CARD_BYTES = 16 * 2**20


def is_starter(model: str | Path) -> bool:
    """Return whether ``model`` names a starter, and no file or bundle has that name."""
    return str(model) in ("starter", "starter_accurate") and not (
        Path(model).is_file() or Path(model, CARD).is_file()
    )


def list_input_names(metadata: ModelMetadata) -> list[str]:
    """Return the graph's input name for each of ``metadata.views``."""
    return ["views", *(f"views_{index}" for index in range(1, len(metadata.views)))]


def write_bundle_metadata(directory: Path, metadata: ModelMetadata) -> None:
    """Write ``card.json``. Call this last, since it holds the checksums of the other files."""
    metadata = replace(metadata, checksums=_compute_checksums(_read_files(directory)))
    stored = {key: value for key, value in metadata.to_stored().items() if key != "model"}
    notes = {
        "mmsafas": __version__,
        "input": "one for each of the views: uint8 RGB, (batch, size, size, 3)",
        "polarity": "live_score is the probability of live; accept when it is >= threshold",
    }
    atomic.write_json(directory / CARD, stored | notes)


class Bundle:
    """A ``Network`` from an exported directory. Several threads may run it at once."""

    def __init__(self, directory: Path, device: str | None = None) -> None:
        self.directory, (self.metadata, files) = directory, _read_verified(directory)
        if device not in (None, "cpu"):
            raise UserError(f"a bundle runs on the CPU, got device={device!r}; use the checkpoint")
        # OpenCV's count respects affinity and CPU quotas. The session loads the verified bytes.
        thread_count = max(1, cv2.getNumThreads())
        self._session = open_session(files.get(GRAPH, b""), directory / GRAPH, thread_count)
        self.yunet = _open_yunet(files[YUNET], directory / YUNET) if YUNET in files else None
        self._input_names = list_input_names(self.metadata)
        shapes = ([view.size, view.size, 3] for view in self.metadata.views)
        input_shapes = {entry.name: entry.shape[1:] for entry in self._session.get_inputs()}
        if input_shapes != dict(zip(self._input_names, shapes, strict=True)):
            raise UserError(f"{directory / GRAPH} is not the graph that its {CARD} describes")

    def run(self, views: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the graph's ``OUTPUTS`` for one batch."""
        return self._session.run(OUTPUTS, dict(zip(self._input_names, views, strict=True)))

    def compute_logits(self, views: Sequence[np.ndarray]) -> np.ndarray:
        """Run one face at a time, since an int8 graph scales its values by the range of a batch."""
        faces = zip(*views, strict=True)
        return np.concatenate([self.run([view[None] for view in face])[0] for face in faces])

    def save(self, metadata: ModelMetadata, out: Path | None = None) -> None:
        if out is None:
            return write_bundle_metadata(self.directory, metadata)
        with atomic.create_directory(out) as staging:
            for name in _read_files(self.directory):
                shutil.copyfile(self.directory / name, staging / name)
            write_bundle_metadata(staging, metadata)


def _open_yunet(graph: bytes, path: Path) -> Detector:
    """Use OpenCV for a format 1 bundle's upstream graph: only it ignores the fixed input size."""
    session = open_session(graph, path, thread_count=1)
    return BundledYuNet(session) if "width" in session.get_inputs()[0].shape else YuNet(path)


def _read_files(directory: Path) -> dict[str, bytes]:
    return {n: (directory / n).read_bytes() for n in (GRAPH, YUNET) if (directory / n).is_file()}


def _compute_checksums(files: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _read_verified(directory: Path) -> tuple[ModelMetadata, dict[str, bytes]]:
    """Return the metadata, and the content of the files whose checksums it holds."""
    try:
        with (directory / CARD).open("rb") as file:
            stored = json.loads(file.read(MAX_CARD_BYTES))
    except OSError, ValueError, RecursionError:
        raise UserError(f"{directory} is not an mmsafas bundle: it has no valid {CARD}") from None
    metadata, files = ModelMetadata.from_stored(stored, directory), _read_files(directory)
    if not metadata.checksums and stored["format"] > 1:
        raise UserError(f"{directory / CARD} is corrupt: it has no checksums")
    checksums = _compute_checksums(files)
    for name in sorted(metadata.checksums | checksums) if metadata.checksums else ():
        if checksums.get(name) != metadata.checksums.get(name):
            state = "does not match its checksum" if name in checksums else "is missing"
            raise UserError(f"{directory / name} {state}; copy or export the bundle again")
    return metadata, files
