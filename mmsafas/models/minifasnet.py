"""MiniFASNet as a backbone."""

from typing import Any

import torch
from torch import Tensor

from mmsafas.errors import UserError
from mmsafas.formats.metadata import FaceView
from mmsafas.models.backbone import BackboneSpec, PretrainedEncoder
from mmsafas.models.starter_weights import RELEASES, fetch_released_file, read_minifasnet
from mmsafas.nn import MiniFASNet
from mmsafas.registry import MODELS


@MODELS.register_module()
class MiniFASNetEncoder(PretrainedEncoder):
    """``mmsafas.nn.MiniFASNet`` as a backbone, with the context crop that it was trained on.

    It maps ``(batch, 3, 80, 80)`` RGB images in ``[0, 255]`` to ``(batch, channels)``.

    Args:
        variant: ``"V2"`` or ``"V1SE"``.
        pretrained: Load the upstream weights, from ``MMSAFAS_STARTER`` or by a verified download.
        context: The width of the crop as a multiple of the face's. Defaults to the upstream value:
            2.7 for ``V2`` and 4.0 for ``V1SE``.
        output: ``"features"`` (960 channels), the network's live ``"logit"`` (1), or ``"both"``.
        init_cfg: An MMEngine initialization config, applied over the pretrained weights.

    Raises:
        UserError: If ``variant`` or ``output`` is unknown, or the weights cannot be fetched.

    Example:
        >>> import torch
        >>> encoder = MiniFASNetEncoder(pretrained=False, output="both")
        >>> encoder(255 * torch.rand(2, 3, 80, 80)).shape
        torch.Size([2, 961])
    """

    def __init__(
        self,
        variant: str = "V2",
        pretrained: bool = True,
        context: float | None = None,
        output: str = "features",
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if output not in ("features", "logit", "both"):
            raise UserError(f"MiniFASNet's output must be features, logit or both, got {output!r}")
        self.net, self.output = MiniFASNet(variant), output
        if pretrained:
            self.net.load_state_dict(read_minifasnet(fetch_released_file(variant)))
        self.net.prob.requires_grad_(output != "features")  # DDP rejects unused parameters
        size, context = MiniFASNet.input_size, context or RELEASES[variant].context
        view = FaceView(size, context, resampling="bilinear", channels="bgr")
        logit_count = int(output != "features")
        channels = logit_count + MiniFASNet.num_features * (output != "logit")
        self.spec = BackboneSpec(channels, size, (0, 0, 0), (1 / 255,) * 3, (view,), logit_count)

    def forward(self, images: Tensor) -> Tensor:
        features, logit = self.net.extract_features(images.flip(1))
        if self.output == "both":
            return torch.cat([features, logit], dim=1)
        return logit if self.output == "logit" else features

    def extra_repr(self) -> str:
        return f"output={self.output}"
