"""Landmark prediction for an image file, as values and as a drawing."""

from pathlib import Path
from typing import Any

import cv2

from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from mmsafas.inference.drawing import DECISION_COLORS, save_drawing
from mmsafas.landmarks.cascade import Cascade, is_occluded
from mmsafas.media.images import MediaDecodeError, read_image


def predict_image(cascade: Cascade, path: Path, out: Path, yunet: Path | None) -> dict[str, Any]:
    """Predict the largest face's landmarks. Draw visible points green, and occluded ones red."""
    try:
        image = read_image(path)
    except MediaDecodeError as error:
        return {"input": str(path), "reason": str(error)}
    if not (faces := find_faces(load_detector(str(cascade.detector), yunet), image)):
        return {"input": str(path), "reason": "no face found"}
    points, visibility = cascade.predict(image, faces[0])
    image = image.copy()  # to draw on
    radius = max(1, round(faces[0].width / 90))
    occluded = is_occluded(visibility)
    for point, is_hidden in zip(points.round().astype(int).tolist(), occluded, strict=True):
        cv2.circle(
            image, point, radius, DECISION_COLORS["spoof" if is_hidden else "live"], cv2.FILLED
        )
    return {
        "input": str(path),
        "reason": None,
        "occlusion": float(occluded.mean()),
        "points": points.tolist(),
        "visibility": visibility.tolist(),
        "drawing": str(save_drawing(out, str(path), image, "landmarks")),
    }
