"""MiniFASNet, the pruned MobileFaceNet of Minivision's Silent-Face-Anti-Spoofing.

Layer names match the upstream weight files, so that those load unchanged.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from mmsafas.errors import UserError

#: The hidden width of each block after pruning, by stage. A stage's first block has stride 2.
_HIDDEN_WIDTHS = {
    "V2": ((103, 13, 13, 13, 13), (231, 231, 52, 26, 77, 26, 26), (308, 26, 26)),
    "V1SE": ((103, 13, 26, 13, 52), (231, 154, 52, 26, 52, 26, 26), (308, 26, 26)),
}
_STAGE_CHANNELS = {3: (32, 64), 4: (64, 128), 5: (128, 128)}


def _build_sequential(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _build_conv(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, prelu: bool = True
) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, int(kernel == 3), groups=groups, bias=False)
    activation = nn.PReLU(outputs) if prelu else nn.Identity()
    return _build_sequential(conv=conv, bn=nn.BatchNorm2d(outputs), prelu=activation)


def _build_squeeze_excitation(channels: int) -> nn.Sequential:
    return _build_sequential(
        pool=nn.AdaptiveAvgPool2d(1),
        fc1=nn.Conv2d(channels, channels // 4, 1, bias=False),
        bn1=nn.BatchNorm2d(channels // 4),
        relu=nn.ReLU(),
        fc2=nn.Conv2d(channels // 4, channels, 1, bias=False),
        bn2=nn.BatchNorm2d(channels),
        sigmoid=nn.Sigmoid(),
    )


class _Bottleneck(nn.Module):
    """1x1, depthwise 3x3 and 1x1 convolutions, with a residual connection if ``stride`` is 1."""

    def __init__(self, inputs: int, width: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.is_residual = stride == 1
        self.conv = _build_conv(inputs, width)
        self.conv_dw = _build_conv(width, width, 3, stride, groups=width)
        self.project = _build_conv(width, outputs, prelu=False)
        self.se_module: nn.Module | None = None

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.project(self.conv_dw(self.conv(maps)))
        if self.se_module is not None:
            branch = branch * self.se_module(branch)
        return maps + branch if self.is_residual else branch


class MiniFASNet(nn.Sequential):
    """The anti-spoofing network of Silent-Face-Anti-Spoofing, with random initial weights.

    It maps ``(batch, 3, 80, 80)`` BGR images, as floats in ``[0, 255]``, to ``(batch, 3)`` logits.
    Class 1 is live, and classes 0 and 2 are attacks.

    Args:
        variant: ``"V2"``, or ``"V1SE"``, whose stages end with squeeze-and-excitation.

    Raises:
        UserError: If ``variant`` is unknown.

    Example:
        >>> import torch
        >>> network = MiniFASNet("V2").eval()
        >>> network(255 * torch.rand(2, 3, 80, 80)).shape
        torch.Size([2, 3])
    """

    input_size = 80
    num_features = 960

    def __init__(self, variant: str = "V2") -> None:
        super().__init__()
        if variant not in _HIDDEN_WIDTHS:
            raise UserError(f"MiniFASNet's variant must be 'V2' or 'V1SE', got {variant!r}")
        self.conv1 = _build_conv(3, 32, 3, stride=2)
        self.conv2_dw = _build_conv(32, 32, 3, groups=32)
        for stage, (first_width, *widths) in enumerate(_HIDDEN_WIDTHS[variant], 3):
            inputs, outputs = _STAGE_CHANNELS[stage]
            blocks = [_Bottleneck(outputs, width, outputs) for width in widths]
            if variant == "V1SE":
                blocks[-1].se_module = _build_squeeze_excitation(outputs)
            downsampler = _Bottleneck(inputs, first_width, outputs, 2)
            self.add_module(f"conv_{stage - 1}{stage}", downsampler)
            self.add_module(f"conv_{stage}", _build_sequential(model=nn.Sequential(*blocks)))
        self.conv_6_sep = _build_conv(128, 512)
        self.conv_6_dw = _build_conv(512, 512, 5, groups=512, prelu=False)
        self.flatten = nn.Flatten()
        self.linear = nn.Linear(512, 128, bias=False)
        self.bn = nn.BatchNorm1d(128)
        self.prob = nn.Linear(128, 3, bias=False)

    def extract_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Compute features for another classifier, and the network's binary live logit.

        The features are the spatial means of four stages, followed by the embedding. The early
        stages retain screen and print artifacts that the embedding has learned to discard.

        Args:
            images: ``(batch, 3, 80, 80)`` BGR in ``[0, 255]``.

        Returns:
            ``(batch, 960)`` features, and ``(batch, 1)`` logits whose sigmoid equals the softmax
            probability of the live class.
        """
        maps, means = images, []
        for name, layer in list(self.named_children())[:-1]:
            maps = layer(maps)
            if name in ("conv_3", "conv_4", "conv_5", "conv_6_sep"):
                means.append(maps.mean((2, 3)))
        first, live, last = self.prob(maps).split(1, dim=1)
        # logaddexp(first, last), which cannot overflow in an exported graph in this form.
        attack = torch.maximum(first, last) + nn.functional.softplus(-(first - last).abs())
        return torch.cat([*means, maps], dim=1), live - attack
