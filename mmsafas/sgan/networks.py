"""Generators and discriminators. None has running statistics, so inference has no side effect."""

from itertools import pairwise

from torch import nn

from mmsafas.errors import UserError


def build_network_pair(noise: int, width: int, size: int | None) -> tuple[nn.Module, nn.Module]:
    """Return a generator and a discriminator: MLPs for 2D points, or with ``size`` a DCGAN.

    Images are RGB in [-1, 1]. Each layer doubles or halves their side, from or to 4 pixels.
    """
    if not size:
        return _build_mlp(noise, width, 2), _build_mlp(2, width, 1)
    if size < 8 or size & (size - 1):
        raise UserError(f"SGAN requires image_size to be a power of two >= 8, got {size}")
    widths = [3, *(width * min(2**level, 8) for level in range(size.bit_length() - 3))]
    generator: list[nn.Module] = [nn.Linear(noise, widths[-1] * 16), nn.Unflatten(1, (-1, 4, 4))]
    for wide, narrow in pairwise(reversed(widths)):
        batch_norm = nn.BatchNorm2d(wide, track_running_stats=False)
        generator += [batch_norm, nn.ReLU(), nn.ConvTranspose2d(wide, narrow, 4, 2, 1)]
    discriminator: list[nn.Module] = []
    for narrow, wide in pairwise(widths):
        norm = nn.Identity() if narrow == 3 else nn.GroupNorm(1, wide)
        discriminator += [nn.Conv2d(narrow, wide, 4, 2, 1), norm, nn.LeakyReLU(0.2)]
    discriminator += [nn.Flatten(), nn.Linear(widths[-1] * 16, 1)]
    return nn.Sequential(*generator, nn.Tanh()), nn.Sequential(*discriminator)


def _build_mlp(in_features: int, width: int, out_features: int) -> nn.Module:
    layers: list[nn.Module] = []
    for layer_inputs in (in_features, width, width):
        layers += [nn.Linear(layer_inputs, width), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Linear(width, out_features))
