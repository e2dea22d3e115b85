"""Class activation maps, computed by the grad-cam package's HiResCAM.

For a network that pools its last feature map, HiResCAM equals Grad-CAM. It also remains faithful
for networks that do not, such as transformers and MiniFASNet.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from mmsafas.errors import UserError
from mmsafas.models.classifier import FASClassifier

try:
    from pytorch_grad_cam import HiResCAM
except ModuleNotFoundError as error:
    raise UserError(f"heat maps require {error.name}: pip install 'mmsafas[explain]'") from None

#: Enough for a class token and DINOv2's four registers.
_MAX_PREFIX_TOKENS = 8


class HeatMaps:
    """Computes which regions of its views a classifier's score depends on.

    Args:
        model: A classifier in evaluation mode. Its weights are frozen in place.
    """

    def __init__(self, model: FASClassifier) -> None:
        self._model = model.requires_grad_(False)

    @torch.enable_grad()
    def compute_maps(self, views: Sequence[np.ndarray], live: bool) -> list[np.ndarray]:
        """Compute one heat map for each view of a face.

        Args:
            views: One ``(size, size, 3)`` uint8 RGB image for each branch.
            live: Map the evidence for live if True, and for an attack if False.

        Returns:
            ``(size, size)`` maps, each scaled to ``[0, 1]``. A map without evidence is all 0.

        Raises:
            UserError: If the backbone has neither a feature map nor patch tokens.
        """
        images = [
            self._model.data_preprocessor.convert_views([view[None].copy()]) for view in views
        ]
        heat_maps = []
        for index, image in enumerate(images):
            network, image = _LiveLogit(self._model, images, index), image.clone().requires_grad_()
            with HiResCAM(network, _find_target_layers(network, image), _to_nchw) as cam:
                heat_maps.append(cam(image, [lambda logit: logit if live else -logit])[0])
        return heat_maps

    def draw_overlays(self, views: Sequence[np.ndarray], live: bool) -> list[np.ndarray]:
        """Draw the result of ``compute_maps`` in color over grayscale copies of ``views``."""
        return list(map(_draw_overlay, views, self.compute_maps(views, live)))


class _LiveLogit(nn.Module):
    """The mean logit as a function of one branch's image, because grad-cam accepts one input."""

    def __init__(self, model: FASClassifier, images: list[Tensor], branch_index: int) -> None:
        super().__init__()
        self.model, self._images, self._index = model, images, branch_index

    def forward(self, image: Tensor) -> Tensor:
        images = [*self._images[: self._index], image, *self._images[self._index + 1 :]]
        return self.model(images if len(images) > 1 else image).mean(1)


def _find_target_layers(network: nn.Module, image: Tensor) -> list[nn.Module]:
    """Find the last layers with a spatial output by tracing one forward pass of any backbone.

    The weights are frozen, so only the branch of ``image`` has outputs that require gradients.
    """
    call_counts, shapes = Counter[nn.Module](), dict[nn.Module, torch.Size]()

    def record_call(layer: nn.Module, _: Any, output: Any) -> None:
        call_counts[layer] += 1
        if isinstance(output, Tensor) and output.requires_grad and _get_map_size(output.shape) > 1:
            shapes[layer] = output.shape

    handles = [layer.register_forward_hook(record_call) for layer in network.modules()]
    network(image)
    for handle in handles:
        handle.remove()
    if not (layers := [layer for layer in shapes if call_counts[layer] == 1]):
        raise UserError("heat maps require a backbone with a feature map or patch tokens")
    blocks = [layer for layer in layers if hasattr(layer, "attn")]
    if len(shapes[layers[-1]]) == 4 or not blocks:
        return layers[-1:]
    # A class token depends on the patch tokens only up to the input of the last attention layer.
    return [*[layer for layer in blocks[-1].children() if layer in layers][:1], layers[-1]]


def _get_map_size(shape: torch.Size) -> int:
    """Return the side of the square map in an NCHW, NHWC or token output, otherwise 0."""
    if len(shape) == 4:
        return shape[2] if shape[2] in (shape[1], shape[3]) else 0
    size = math.isqrt(shape[1]) if len(shape) == 3 else 0
    return size if size and shape[1] - size**2 <= _MAX_PREFIX_TOKENS else 0


def _to_nchw(output: Tensor) -> Tensor:
    size = _get_map_size(output.shape)
    if output.ndim == 3:
        output = output[:, -(size**2) :].unflatten(1, (size, size))
    elif output.shape[3] == size:
        return output
    return output.permute(0, 3, 1, 2)


def _draw_overlay(view: np.ndarray, heat: np.ndarray) -> np.ndarray:
    colors = cv2.applyColorMap((64 + 191 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    gray, opacity = cv2.cvtColor(view, cv2.COLOR_RGB2GRAY)[..., None], 0.75 * heat[..., None] ** 0.5
    return (opacity * colors + (1 - opacity) * gray).astype(np.uint8)
