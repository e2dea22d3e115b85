"""Selection and trimming of the context images that a domain stores."""

import math

import numpy as np

from mmsafas.faces.context import ContextImage, crop_context_image
from mmsafas.faces.crop import Box
from mmsafas.formats.metadata import MAX_CONTEXT

#: In face sizes: the widest view, after ``RandomScenes`` has enlarged and shifted the box.
MAX_STORED_CONTEXT = MAX_CONTEXT * 1.175
MAX_CONTEXT_FRAMES = 8


class ContextSampler:
    """Selects the context images of 5 to 8 evenly spaced frames in a clip of unknown length."""

    def __init__(self) -> None:
        self.selected: list[tuple[int, ContextImage]] = []  # with their frame numbers
        self._frame_count, self._step = 0, 1

    def add_frame(self, frame_number: int, frame: np.ndarray, face: Box) -> None:
        """Count ``frame``, and select the context of ``face`` in it at the current step."""
        if self._frame_count % self._step == 0:
            if len(self.selected) == MAX_CONTEXT_FRAMES:
                self.selected, self._step = self.selected[::2], 2 * self._step
            image, box = trim_context_image(crop_context_image(frame, face))
            # A slice would keep the full frame in memory.
            image = image if image is frame else image.copy()
            self.selected.append((frame_number, ContextImage(image, box)))
        self._frame_count += 1


def trim_context_image(context: ContextImage) -> ContextImage:
    """Remove the rows and columns that no view reads, if they are at least half of the image.

    Otherwise return ``context``, because a trimmed image is stored as PNG, which is larger
    and slower.
    """
    image, face = context
    side = math.ceil(MAX_STORED_CONTEXT * math.sqrt(face.area)) + 4  # allows for rounded windows
    height, width = image.shape[:2]
    if 2 * min(side, height) * min(side, width) > height * width:
        return context
    left, top = (
        max(0, min(round(center - side / 2), length - side))
        for center, length in zip(face.center, image.shape[1::-1], strict=True)
    )
    shifted = Box(face.left - left, face.top - top, face.right - left, face.bottom - top)
    return ContextImage(image[top : top + side, left : left + side], shifted)
