"""A backbone of several parallel encoders, each with a separate view of the face."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmsafas.errors import UserError
from mmsafas.models.backbone import BackboneSpec, build_backbone, pool_features
from mmsafas.registry import MODELS


@MODELS.register_module()
class Branches(BaseModule):
    """Concatenates the pooled features of several backbones, followed by their live logits if any.

    Each branch receives its own view, as RGB in ``[0, 1]``, and applies its own normalization.

    Args:
        branches: A mapping from names to backbone configs. None removes an inherited branch.
            Branches are ordered by name.
        frozen: Do not train the encoders. The mmsafas loops then compute their features once, and
            store them in the user's cache directory.
        cached_passes: If ``frozen``, the number of times that the training pipeline runs on each
            sample.
        standardise: Normalize each feature channel to mean 0 and standard deviation 1.
        adapter: The hidden width of a residual MLP on the features, or None. With frozen encoders
            it is the only part that a contrastive loss can train.
        init_cfg: An MMEngine initialization config.

    Raises:
        UserError: If there is no branch, a branch has several views, or ``cached_passes`` < 1.

    Example:
        >>> import torch
        >>> encoder = dict(type="mmsafas.MiniFASNetEncoder", pretrained=False, output="both")
        >>> backbone = Branches(dict(near=encoder, far=dict(encoder, context=4.0)), frozen=True)
        >>> [view.context for view in backbone.spec.views]
        [4.0, 2.7]
        >>> backbone([torch.rand(2, 3, 80, 80), torch.rand(2, 3, 80, 80)]).shape
        torch.Size([2, 1922])
    """

    def __init__(
        self,
        branches: Mapping[str, dict[str, Any] | None],
        frozen: bool = False,
        cached_passes: int = 2,
        standardise: bool = True,
        adapter: int | None = None,
        init_cfg: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        # Sorted, because MMEngine sorts the keys of the config that it saves.
        encoders = {name: _Branch(**config) for name, config in sorted(branches.items()) if config}
        if not encoders:
            raise UserError(f"branches must contain at least one backbone config, got {branches}")
        if cached_passes < 1:
            raise UserError(f"cached_passes must be at least 1, got {cached_passes}")
        self.frozen, self.cached_passes = frozen, cached_passes
        self.encoders = nn.ModuleDict(encoders).requires_grad_(not frozen)
        specs = [branch.spec for branch in encoders.values()]
        views = tuple(spec.views[0] for spec in specs)
        channels, logits = sum(s.channels for s in specs), sum(s.live_logits for s in specs)
        self.spec = BackboneSpec(channels, views[0].size, (0, 0, 0), (1, 1, 1), views, logits)
        self.width = width = channels - logits
        momentum = None if frozen else 0.1  # frozen features do not drift, so average all batches
        norm_type = nn.BatchNorm1d if standardise else nn.Identity
        self.norm = norm_type(width, 1e-3, momentum, affine=False)
        self.adapter = _build_adapter(width, adapter) if adapter else None
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoders.train(mode and not self.frozen)
        return self

    def init_weights(self) -> None:
        super().init_weights()
        for branch in self.encoders.children():
            getattr(branch.encoder, "init_weights", lambda: None)()

    def encode(self, images: Tensor | list[Tensor]) -> Tensor:
        """Run only the encoders. The feature cache stores this output.

        Args:
            images: ``(rows, 3, size, size)`` for each branch. A single branch needs no list.

        Returns:
            ``(rows, spec.channels)``: all features, then all live logits.
        """
        images = [images] if isinstance(images, Tensor) else images
        features, logits = [], []
        branch: Any
        for branch, view in zip(self.encoders.values(), images, strict=True):
            output, width = branch(view), branch.spec.channels - branch.spec.live_logits
            features += [output[:, :width]] if width else []
            logits += [output[:, width:]] if branch.spec.live_logits else []
        return torch.cat(features + logits, dim=1)

    def forward(self, inputs: Tensor | list[Tensor]) -> Tensor:
        """Map images, or the encoders' cached output for them, to ``(rows, spec.channels)``."""
        is_cached = isinstance(inputs, Tensor) and inputs.ndim == 2
        encoded = inputs.float() if is_cached else self.encode(inputs)  # type: ignore[union-attr]
        features = self.norm(encoded[:, : self.width])
        if self.adapter:
            features = features + self.adapter(features)
        return torch.cat([features, encoded[:, self.width :]], dim=1)


class _Branch(nn.Module):
    """One backbone with its input normalization and pooling."""

    def __init__(self, input_size: int | None = None, **config: Any) -> None:
        super().__init__()
        self.encoder, self.spec = build_backbone(config, input_size)
        if len(self.spec.views) > 1:
            raise UserError(f"a branch must have one view, but {config['type']} has several")
        self.mean = nn.Buffer(torch.tensor(self.spec.mean).float()[:, None, None])
        self.std = nn.Buffer(torch.tensor(self.spec.std).float()[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        return pool_features(self.encoder((images - self.mean) / self.std))


def _build_adapter(channels: int, hidden_width: int) -> nn.Module:
    """Build an MLP whose initial output is zero."""
    output_layer = nn.Linear(hidden_width, channels, bias=False)
    nn.init.zeros_(output_layer.weight)
    return nn.Sequential(nn.Linear(channels, hidden_width), nn.GELU(), output_layer)
