"""Image encoding for display, in files or inside an HTML page."""

import base64

import cv2
import numpy as np


def encode_jpeg(rgb: np.ndarray) -> bytes:
    """Encode a uint8 RGB image as JPEG."""
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes()


def to_data_uri(content: bytes, image_format: str) -> str:
    """Return ``content`` as a base64 ``data:`` URI of the MIME type ``image/<image_format>``."""
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
