"""The quality gate, which rejects faces that cannot be classified reliably.

Blur, darkness and compression hide attack artifacts, and models then predict live. The limits
lie just outside the values of live faces on real webcams. ``benchmarks.gate`` checks them.
"""

import cv2
import numpy as np

from mmsafas.faces.crop import Box
from mmsafas.faces.detection import downscale_image

MIN_SIDE = 48
#: Width over height of the visible part of a face at the frame's edge. A full face has about 0.77.
MIN_ASPECT_RATIO, MAX_ASPECT_RATIO = 0.58, 1.0
#: Gray levels: a tenth of a face must be brighter than the first, and darker than the second.
DARK_LEVEL, BRIGHT_LEVEL = 36, 225
#: Auto-exposure brings some pixel to at least this level, unless there is too little light.
MIN_HIGHLIGHT = 130
DARK_FRAME_REASON = "the image is too dark; add light"
MIN_CONTRAST = 5.0
#: Detail per gray level of contrast at two scales, and the detail that quantization alone causes.
MIN_FINE_DETAIL, MIN_COARSE_DETAIL, ROUNDING_DETAIL = 0.17, 0.33, 3.0
MIN_SHARPNESS = 0.5
MAX_BLOCKINESS = 1.8

# Exposure and sharpness are measured on the face's center, at a fixed resolution.
_ANALYSIS_SIZE, _BORDER, _COARSE_SIZE = 64, 8, (24, 24)
#: On a face of at least this size, JPEG blocks are too small to affect a network.
BLOCKINESS_SIZE_LIMIT = 320


def get_crop_rejection_reason(
    crop: np.ndarray, box: Box | None = None, frame: np.ndarray | None = None, margin: float = 0.0
) -> str | None:
    """Return the defect of a face crop and its remedy, or None if the crop is acceptable.

    Args:
        crop: The face as uint8 RGB, at the camera's resolution.
        box: The face's box in ``frame``. Without it, a cut-off face is not detected.
        frame: The full image. Without it, neither a cut-off face nor a dark frame is
            detected.
        margin: The margin of the ``CropRule`` that produced ``crop``.
    """
    if frame is not None and not any(rows.max() >= MIN_HIGHLIGHT for rows in (frame[::16], frame)):
        return DARK_FRAME_REASON
    if frame is not None and box is not None and _is_cut_off(box, *frame.shape[1::-1]):
        return "the face is cut off by the edge of the image; move it to the center"
    dy, dx = (round(side * margin / (1 + 2 * margin)) for side in crop.shape[:2])
    face = crop[dy : crop.shape[0] - dy, dx : crop.shape[1] - dx]
    if (side := min(face.shape[:2])) < MIN_SIDE:
        return f"the face is too small, {side} px of the {MIN_SIDE} needed; move closer"
    gray = cv2.cvtColor(face, cv2.COLOR_RGB2GRAY)
    center = downscale_image(gray, (_ANALYSIS_SIZE, _ANALYSIS_SIZE))[
        _BORDER:-_BORDER, _BORDER:-_BORDER
    ]
    cumulative_histogram = np.bincount(center.ravel(), minlength=256).cumsum() / center.size
    if cumulative_histogram[DARK_LEVEL] > 0.9:
        return "the face is too dark; add light"
    if cumulative_histogram[BRIGHT_LEVEL] < 0.1:
        return "the face is too bright; move out of the direct light"
    if (contrast := _compute_std(center)) < MIN_CONTRAST:
        return "the face has almost no contrast; clean the lens and light the face from the front"
    if (
        _measure_detail(center) < max(MIN_FINE_DETAIL * contrast, ROUNDING_DETAIL)
        # Sensor noise resembles fine detail, but mostly averages out at half the size.
        or _measure_detail(downscale_image(center, _COARSE_SIZE)) < MIN_COARSE_DETAIL * contrast
        or _measure_sharpness(center) < MIN_SHARPNESS
    ):
        return "the face is too blurred; hold still and let the camera focus"
    if side < BLOCKINESS_SIZE_LIMIT and _measure_blockiness(gray) > MAX_BLOCKINESS:
        return "the image is too heavily compressed; send the camera's original file"
    return None


def get_face_rejection_reason(frame: np.ndarray, box: Box) -> str | None:
    """Apply ``get_crop_rejection_reason`` to the region ``box`` of ``frame``."""
    left, top, right, bottom = box.to_pixels(frame)
    return get_crop_rejection_reason(frame[top:bottom, left:right], box, frame)


def _is_cut_off(box: Box, width: int, height: int) -> bool:
    """Test the shape of the visible part, because detectors extrapolate the rest differently."""
    visible = Box(max(box.left, 0), max(box.top, 0), min(box.right, width), min(box.bottom, height))
    tolerance = 0.05 * max(box.width, box.height)
    if visible.width < MIN_ASPECT_RATIO * visible.height:
        return min(visible.left, width - visible.right) < tolerance
    return (
        visible.width > MAX_ASPECT_RATIO * visible.height
        and min(visible.top, height - visible.bottom) < tolerance
    )


def _compute_std(image: np.ndarray) -> float:
    return float(cv2.meanStdDev(image)[1].item())


def _measure_detail(gray: np.ndarray) -> float:
    """Measure the strength of fine structure, which heavy blur removes."""
    return _compute_std(cv2.Laplacian(gray, cv2.CV_16S)[1:-1, 1:-1])


def _measure_sharpness(gray: np.ndarray) -> float:
    """Measure curvature over slope along the worse axis, because motion blur is directional."""
    ratios = []
    for rows in (gray.astype(np.float32), gray.T.astype(np.float32, order="C")):
        slope = rows[1:] - rows[:-1]
        curvature = cv2.norm(slope[1:], slope[:-1], cv2.NORM_L1) / (len(slope) - 1)
        ratios.append(curvature / (cv2.norm(slope, cv2.NORM_L1) / len(slope) + 1e-6))
    return min(ratios)


def _measure_blockiness(gray: np.ndarray) -> float:
    """Measure the ratio of the steps at every eighth row and column to the typical step."""
    ratios = []
    for axis, (current, previous) in enumerate(
        ((gray[:, 1:], gray[:, :-1]), (gray[1:], gray[:-1]))
    ):
        steps = cv2.reduce(
            cv2.absdiff(current, previous), axis, cv2.REDUCE_AVG, dtype=cv2.CV_32F
        ).ravel()
        blocks = len(steps) // 8
        by_phase = sorted(steps[: 8 * blocks].reshape(-1, 8).sum(0).tolist())
        ratios.append(by_phase[-1] / (by_phase[4] + 0.05 * blocks))
    return min(ratios)
