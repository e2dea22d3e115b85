"""Live decisions on a local camera, shown in a window if there is a display."""

import os
import sys
from collections.abc import Generator

import cv2
import numpy as np

from mmsafas.errors import UserError
from mmsafas.inference.drawing import draw_result
from mmsafas.inference.inferencer import Result
from mmsafas.inference.streaming import LiveJudge

_TITLE = "mmsafas (Q to quit)"
_QUIT_KEYS = (ord("q"), ord("Q"), 27)


def watch_camera(judge: LiveJudge, index: int) -> Generator[Result]:
    """Yield a result whenever the decision or its reason changes, until the window is closed.

    Args:
        judge: Receives each frame as an RGB array.
        index: The camera's index in OpenCV.

    Raises:
        UserError: The camera cannot be opened, or stops delivering frames.
    """
    camera = cv2.VideoCapture(index)
    if not camera.isOpened():
        raise UserError(f"camera {index} cannot be opened; is it connected, permitted and free?")
    camera.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # a queue of frames would delay the decision
    has_window, state = _open_window(), None
    try:
        while (capture := camera.read())[0]:
            rgb = cv2.cvtColor(capture[1], cv2.COLOR_BGR2RGB)
            result = judge.update(rgb) | {"input": f"<camera {index}>"}
            if state != (state := (result["decision"], result["reason"])):
                yield result
            if has_window and not _show_frame(rgb, result):
                return
        raise UserError(f"camera {index} stopped sending frames")
    finally:
        camera.release()
        if has_window:
            cv2.destroyAllWindows()


def _open_window() -> bool:
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):  # Qt would abort the process
        return False
    try:
        cv2.namedWindow(_TITLE)
    except cv2.error:  # OpenCV's headless build
        return False
    return True


def _show_frame(rgb: np.ndarray, result: Result) -> bool:
    """Display the frame. Return False if the user has quit or closed the window."""
    cv2.imshow(_TITLE, cv2.cvtColor(draw_result(rgb, result), cv2.COLOR_RGB2BGR))
    key = cv2.waitKey(1)
    return key not in _QUIT_KEYS and cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) != 0
