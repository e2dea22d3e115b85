"""SA-FAS (Sun et al., CVPR 2023) as PyTorch modules, for any training loop.

The method has three parts. ``SupConLoss`` separates the features by domain and label,
``Hyperplanes`` classifies each domain with its own hyperplane, and ``PGIRM`` aligns those
hyperplanes after each optimizer step. Label 1 is live, and a domain is the index of a source.

No OpenMMLab package is imported. ``examples/plain_timm.py`` is a complete training script.
"""

from mmsafas.nn.hyperplanes import Hyperplanes
from mmsafas.nn.minifasnet import MiniFASNet
from mmsafas.nn.pgirm import PGIRM
from mmsafas.nn.s3pool import S3Pool
from mmsafas.nn.supcon import SupConLoss

__all__ = ["PGIRM", "Hyperplanes", "MiniFASNet", "S3Pool", "SupConLoss"]
