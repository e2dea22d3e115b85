"""The face detectors. Each is thread-safe."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np

from mmsafas.errors import UserError
from mmsafas.faces.crop import Box

YUNET_HUB = ("opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx")
YUNET_REVISION = "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310"
YUNET_SHA256 = "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4"
YUNET_VARIABLE = "MMSAFAS_YUNET"
YUNET_UNAVAILABLE_MESSAGE = (
    f"cannot fetch {YUNET_HUB[1]} from huggingface.co/{YUNET_HUB[0]}; "
    f"pass its path with --yunet or {YUNET_VARIABLE}"
)

MIN_IMAGE_SIZE = 24
#: A detector's memory use grows with the image, so larger images are split into overlapping tiles.
_TILE, _OVERLAP = 640, 96


class Face(NamedTuple):
    """A detection."""

    box: Box
    confidence: float


class Detector(Protocol):
    """The interface of a face detector. Images are uint8 RGB."""

    #: A detection with this confidence ends the search.
    high_confidence_threshold: float
    #: A sideways or upside-down face stays below this confidence.
    upright_confidence: float
    #: A detection below this confidence is not a face.
    min_confidence: float
    #: The narrowest face, in pixels, that ``detect`` reliably returns as a candidate.
    min_face_width: int

    def detect(self, image: np.ndarray, candidates: bool = False) -> list[Face]:
        """Detect the faces in an RGB image, without rescaling it.

        With ``candidates``, also return detections below ``min_confidence``, for
        ``verify_candidate``.
        """

    def redetect_face(self, frame: np.ndarray, last: Box) -> Face | None:
        """Detect the face near its previous box ``last``, at far lower cost than a full search."""

    def verify_candidate(self, frame: np.ndarray, candidate: Box) -> Face | None:
        """Return the face at ``candidate``, detected at a higher resolution, or None."""

    def compute_max_confidence(self, patches: Sequence[np.ndarray]) -> float:
        """Return the highest confidence of a face in the central 2/3 of square ``patches``."""


class MTCNN:
    """The SA-FAS paper's detector, from facenet-pytorch."""

    min_confidence, high_confidence_threshold, upright_confidence = 0.7, 0.95, 0.999
    min_face_width = 20

    def __init__(self) -> None:
        try:
            import torch
            from facenet_pytorch.models import mtcnn
        except ImportError:
            remedy = "without them use YuNet or --cropped"
            raise UserError(f"MTCNN needs torch and facenet-pytorch; {remedy}") from None
        from mmsafas.formats.torch_files import read_tensors

        # facenet-pytorch's MTCNN class loads its weights in a format that torch rejects.
        weights = Path(mtcnn.__file__).parents[1] / "data"
        self._nets = [
            net_type(pretrained=False) for net_type in (mtcnn.PNet, mtcnn.RNet, mtcnn.ONet)
        ]
        for net in self._nets:
            net.load_state_dict(read_tensors(weights / f"{type(net).__name__.lower()}.pt"))
            # Channels-last nearly halves the time, most of which is in max-pooling.
            net.eval().requires_grad_(False).to(memory_format=torch.channels_last)
        self._cascade, self._lock = mtcnn.detect_face, threading.Lock()

    def detect(self, image: np.ndarray, candidates: bool = False) -> list[Face]:
        with self._lock, _limit_torch_threads():  # with facenet-pytorch's default settings
            (rows,), _ = self._cascade(image, 20, *self._nets, (0.6, 0.7, 0.7), 0.709, "cpu")
        return [Face(Box(*edges), confidence) for *edges, confidence in rows.tolist()]

    def redetect_face(self, frame: np.ndarray, last: Box) -> Face | None:
        """Run only the cascade's last network, with ``last`` as its proposal."""
        for _ in range(3):
            left, top, right, bottom = last.to_square().to_pixels(frame)
            width, height = right - left, bottom - top
            if min(width, height) < 8:
                return None
            ((a, b, c, d),), (confidence,) = self._run_output_network(
                [frame[top:bottom, left:right]]
            )
            box = Box(left + a * width, top + b * height, right + c * width, bottom + d * height)
            if box.compute_iou(last) > 0.85:  # converged; fast motion needs more iterations
                return Face(box, confidence)
            last = box
        return None

    def verify_candidate(self, frame: np.ndarray, candidate: Box) -> Face | None:
        face = self.redetect_face(frame, candidate)
        return face if face and face.confidence >= self.high_confidence_threshold else None

    def compute_max_confidence(self, patches: Sequence[np.ndarray]) -> float:
        border = len(patches[0]) // 6
        return max(
            self._run_output_network([patch[border:-border, border:-border] for patch in patches])[
                1
            ]
        )

    def _run_output_network(
        self, proposals: list[np.ndarray]
    ) -> tuple[list[list[float]], list[float]]:
        """Return each proposal's edge offsets, as fractions of its size, and its confidence."""
        import torch

        pixels = np.stack([downscale_image(proposal, (48, 48)) for proposal in proposals])
        with self._lock, _limit_torch_threads(), torch.inference_mode():
            batch = (torch.from_numpy(pixels).permute(0, 3, 1, 2) - 127.5) / 128
            shifts, _, classes = self._nets[-1](batch)
        return shifts.tolist(), classes[:, 1].tolist()


@contextmanager
def _limit_torch_threads() -> Iterator[None]:
    """Use one thread. More would gain nothing here, and their number would affect the boxes.

    The setting is process-wide, so callers must hold a lock.
    """
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class YuNet:
    """A detector that is faster than MTCNN and needs no torch. Its boxes differ from MTCNN's."""

    min_confidence, high_confidence_threshold, upright_confidence = 0.7, 0.8, 0.9
    min_face_width = 11
    _CANDIDATE_CONFIDENCE = 0.1
    _WINDOW = 128
    #: Most candidates are rejected in a window of this size, which has a quarter of the cost.
    _SCREENING_WINDOW, _SCREENING_CONFIDENCE = 64, 0.5

    def __init__(self, weights: Path) -> None:
        self._weights = np.fromfile(weights, np.uint8)
        self._log_lock = threading.Lock()
        self._thread_state = threading.local()  # a network stores its activations
        try:
            self._get_network((self._WINDOW, self._WINDOW))
        except cv2.error:
            raise UserError(f"{weights} is not a YuNet model") from None

    def _get_network(self, size: tuple[int, int]) -> Any:
        if not hasattr(self._thread_state, "nets"):
            self._thread_state.nets = lru_cache(12)(self._build_network)  # resizing is slow
        return self._thread_state.nets(size)

    def _build_network(self, size: tuple[int, int]) -> Any:
        # Each new network sets a target, and OpenCV 5 then warns that it is unsupported.
        log = cv2.utils.logging
        with self._log_lock:
            level = log.setLogLevel(min(log.getLogLevel(), log.LOG_LEVEL_ERROR))
            try:
                config, threshold = np.empty(0, np.uint8), self._CANDIDATE_CONFIDENCE
                return cv2.FaceDetectorYN.create("onnx", self._weights, config, size, threshold)
            finally:
                log.setLogLevel(level)

    def detect(self, image: np.ndarray, candidates: bool = False) -> list[Face]:
        min_confidence = self._CANDIDATE_CONFIDENCE if candidates else self.min_confidence
        return self._run_network(image, min_confidence)

    def _run_network(self, image: np.ndarray, min_confidence: float) -> list[Face]:
        """Detect with OpenCV. A subclass may override this to use another runtime."""
        net = self._get_network((image.shape[1], image.shape[0]))
        output = net.detect(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1]
        rows = [] if output is None else output[output[:, -1] >= min_confidence].tolist()
        return [Face(Box(x, y, x + w, y + h), rest[-1]) for x, y, w, h, *rest in rows]

    def redetect_face(self, frame: np.ndarray, last: Box) -> Face | None:
        return self._detect_in_window(frame, last, self._WINDOW, self.min_confidence)

    def verify_candidate(self, frame: np.ndarray, candidate: Box) -> Face | None:
        window, confidence = self._SCREENING_WINDOW, self._SCREENING_CONFIDENCE
        face = self._detect_in_window(frame, candidate, window, confidence)
        return face and self.redetect_face(frame, face.box)

    def _detect_in_window(
        self, frame: np.ndarray, box: Box, size: int, min_confidence: float
    ) -> Face | None:
        """Search around ``box``, resized to ``size`` pixels, for the face that overlaps it most."""
        left, top, right, bottom = box.to_square().expand_by(0.4).to_pixels(frame)
        side = max(right - left, bottom - top)
        if min(right - left, bottom - top) < MIN_IMAGE_SIZE:
            return None
        padding = (0, side - bottom + top, 0, side - right + left)
        window = cv2.copyMakeBorder(frame[top:bottom, left:right], *padding, cv2.BORDER_CONSTANT)
        faces = detect_at(self, window, (size, size), left, top, candidates=True)
        faces = [face for face in faces if face.confidence >= min_confidence]
        return max(faces, key=lambda face: face.box.compute_iou(box), default=None)

    def compute_max_confidence(self, patches: Sequence[np.ndarray]) -> float:
        return max((face.confidence for face in self.detect(np.hstack(patches))), default=0.0)


def require_yunet_weights(path: str | Path | None = None) -> Path:
    """Return the result of ``find_yunet_weights``, or raise ``UserError`` if it is None."""
    if weights := find_yunet_weights(path):
        return weights
    raise UserError(YUNET_UNAVAILABLE_MESSAGE)


def find_yunet_weights(path: str | Path | None = None) -> Path | None:
    """Return ``path``, else ``MMSAFAS_YUNET``, else the hub's file, else None.

    Raises:
        UserError: If the file is not the pinned release. Other weights would give other
            boxes.
    """
    path = path or os.environ.get(YUNET_VARIABLE) or _fetch_from_hub()
    if path and hashlib.sha256(Path(path).read_bytes()).hexdigest() != YUNET_SHA256:
        raise UserError(f"{path} is not {YUNET_HUB[1]}: expected sha256 {YUNET_SHA256}")
    return Path(path) if path else None


@cache
def _fetch_from_hub() -> Path | None:
    """Return the file from the hub's cache without a request, or else download it."""
    for local_only in (True, False):
        with suppress(Exception):  # the hub client's errors have no common base class
            from huggingface_hub import hf_hub_download

            path = hf_hub_download(*YUNET_HUB, revision=YUNET_REVISION, local_files_only=local_only)
            return Path(path)
    return None


@cache
def load_detector(name: str, yunet: Path | None = None) -> Detector:
    """Return the process's instance of the detector ``"yunet"`` or ``"mtcnn"``."""
    return YuNet(require_yunet_weights(yunet)) if name == "yunet" else MTCNN()


if hasattr(os, "register_at_fork"):  # another thread may have held a detector's lock
    os.register_at_fork(after_in_child=load_detector.cache_clear)


def downscale_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to ``size`` by repeated halving, for which OpenCV's area resampling is fastest."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        height, width = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(
            image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA
        )
    return cv2.resize(image, size, interpolation=cv2.INTER_LINEAR)


def detect_at(
    detector: Detector,
    image: np.ndarray,
    size: tuple[int, int],
    left: int = 0,
    top: int = 0,
    candidates: bool = False,
) -> list[Face]:
    """Detect in ``image`` resized to ``size``. Return its coordinates, offset by ``left, top``."""
    x, y = image.shape[1] / size[0], image.shape[0] / size[1]
    faces = _detect_in_tiles(detector, downscale_image(image, size), candidates)
    return [Face(box.scale_by(x, y).translate_by(left, top), score) for box, score in faces]


def _detect_in_tiles(detector: Detector, image: np.ndarray, candidates: bool) -> list[Face]:
    height, width = image.shape[:2]
    if height * width <= _TILE**2:
        return detector.detect(image, candidates)

    def list_tile_offsets(length: int) -> list[int]:
        return [*range(0, length - _TILE, _TILE - _OVERLAP), max(0, length - _TILE)]

    faces = []
    for top, left in product(list_tile_offsets(height), list_tile_offsets(width)):
        tile_faces = detector.detect(image[top:, left:][:_TILE, :_TILE].copy(), candidates)
        faces += [Face(box.translate_by(left, top), confidence) for box, confidence in tile_faces]
    distinct: list[Face] = []
    for face in sorted(faces, key=lambda face: -face.confidence):
        if all(face.box.compute_iou(other.box) < 0.2 for other in distinct):
            distinct.append(face)
    return distinct
