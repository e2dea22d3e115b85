"""Results with heat maps of the evidence that the model used."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmsafas.errors import UserError
from mmsafas.inference.backends.torch_network import TorchNetwork
from mmsafas.inference.drawing import save_drawing
from mmsafas.inference.inferencer import FASInferencer, Result
from mmsafas.inference.inputs import expand_inputs
from mmsafas.models.heat_maps import HeatMaps

_TILE_SIDE, _HEADER_HEIGHT = 256, 28


def explain(
    inferencer: FASInferencer, inputs: Any, out: str | Path, cropped: bool = False
) -> Iterator[Result]:
    """Classify ``inputs``, and save heat maps of the evidence for live and for an attack.

    Args:
        inferencer: An inferencer of a checkpoint.
        inputs: As in ``FASInferencer.stream``.
        out: The directory for the images.
        cropped: The inputs are face crops already.

    Yields:
        The inferencer's results, with the image's path in ``heat_map``, or None if no face was
        scored. For a clip, the image shows the result's ``frame``.

    Raises:
        UserError: The model is a bundle, which has no gradients.
    """
    if not isinstance(inferencer.network, TorchNetwork):
        raise UserError("heat maps need gradients, which a bundle lacks; pass its checkpoint")
    heat_maps = HeatMaps(inferencer.network.model)
    for source in expand_inputs(inputs, channel_order=inferencer.channel_order):
        frames = inferencer.forward(inferencer.preprocess(source, cropped))
        result = inferencer.postprocess(source.name, frames, cropped) | {"heat_map": None}
        for sample, *_ in frames:
            if sample.views and sample.frame_index == result["frame"]:
                grid = _draw_grid(heat_maps, sample.views)
                result["heat_map"] = str(save_drawing(Path(out), source.name, grid, "heat_map"))
        yield result


def _draw_grid(heat_maps: HeatMaps, views: Sequence[np.ndarray]) -> np.ndarray:
    """Draw one row for each view."""
    columns = {
        "what the model saw": views,
        "evidence for live": heat_maps.draw_overlays(views, live=True),
        "evidence for an attack": heat_maps.draw_overlays(views, live=False),
    }
    return np.hstack([_draw_column(title, images) for title, images in columns.items()])


def _draw_column(title: str, images: Sequence[np.ndarray]) -> np.ndarray:
    header = np.full((_HEADER_HEIGHT, _TILE_SIDE, 3), 255, np.uint8)
    cv2.putText(header, title, (6, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (0, 0, 0), 1, cv2.LINE_AA)
    return np.vstack([header, *(cv2.resize(image, (_TILE_SIDE,) * 2) for image in images)])
