"""Detection of BGR arrays that were passed as RGB."""

from typing import Literal

import cv2
import numpy as np

from mmsafas.faces.crop import Box

ChannelOrder = Literal["rgb", "bgr"]

#: Skin of every tone reflects more red than blue, so this ratio of blue to red is implausible.
MAX_BLUE_RATIO = 1.2


def has_swapped_channels(frame: np.ndarray, face: Box) -> bool:
    """Return whether ``face`` is so blue that ``frame`` must be BGR.

    Blue light tints the background too, so the face must also be bluer than the background. A face
    crop has almost no background, and is compared with gray alone.
    """
    left, top, right, bottom = face.expand_by(-0.25).to_pixels(frame)
    skin_ratio = _compute_blue_ratio(frame[top:bottom, left:right])
    if skin_ratio <= MAX_BLUE_RATIO:
        return False
    left, top, right, bottom = face.expand_by(0.1).to_pixels(frame)
    if Box(left, top, right, bottom).area > 0.9 * frame.shape[0] * frame.shape[1]:
        return True
    background_mask = np.ones(frame.shape[:2], np.uint8)
    background_mask[top:bottom, left:right] = 0
    return skin_ratio > MAX_BLUE_RATIO * _compute_blue_ratio(frame, background_mask)


def _compute_blue_ratio(image: np.ndarray, mask: np.ndarray | None = None) -> float:
    """Return mean blue over mean red. The offset moves the ratio of near-black pixels toward 1."""
    red, _, blue, _ = cv2.mean(image, mask)
    return (blue + 4) / (red + 4)
