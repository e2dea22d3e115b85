"""Drawings of a result on a copy of its frame."""

import re
from itertools import count
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmsafas.faces.search import rotate_image
from mmsafas.media.encoding import encode_jpeg

DECISION_COLORS = {"live": (0, 135, 80), "spoof": (205, 45, 30)}
_UNDECIDED_COLOR, _TEXT_COLOR = (90, 90, 90), (255, 255, 255)


def draw_result(frame: np.ndarray, result: dict[str, Any]) -> np.ndarray:
    """Return an upright copy of the RGB ``frame`` with the box, the decision and the score."""
    image = rotate_image(frame, result["turned"] // 90).copy()
    text, score = result["decision"], result["live_score"]
    color, scale = DECISION_COLORS.get(text, _UNDECIDED_COLOR), max(0.4, min(frame.shape[:2]) / 700)
    thickness, font = max(1, round(2 * scale)), cv2.FONT_HERSHEY_SIMPLEX
    if box := result["box"]:
        cv2.rectangle(image, box[:2], box[2:], color, thickness + 1)
    text += "" if score is None else f" {score:.2f}"
    (width, height), _ = cv2.getTextSize(text, font, scale, thickness)
    left, bottom = map(max, box or (0, 0), (0, 2 * height))
    cv2.rectangle(image, (left, bottom - 2 * height), (left + width + height, bottom), color, -1)
    origin = left + height // 2, bottom - height // 2
    return cv2.putText(image, text, origin, font, scale, _TEXT_COLOR, thickness, cv2.LINE_AA)


def save_drawing(directory: Path, input_name: str, rgb: np.ndarray, tag: str = "verdict") -> Path:
    """Write a JPEG under an unused name, since an existing file may be an input."""
    directory.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"[^\w-]+", "_", Path(input_name).stem).strip("_")[:60]
    paths = (directory / f"{stem}_{tag}{f'_{n}' if n > 1 else ''}.jpg" for n in count(1))
    path = next(path for path in paths if not path.exists())
    path.write_bytes(encode_jpeg(rgb))
    return path
