"""The timm backbone, and the specification that the rest of a model needs from any backbone."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import torch
from mmengine.model import BaseModule, initialize
from torch import Tensor, nn

from mmsafas.compat import keep_frozen_weights
from mmsafas.errors import UserError
from mmsafas.formats.metadata import FaceView
from mmsafas.models.weights import check_keys_match
from mmsafas.registry import MODELS

#: The input size of the SA-FAS paper, for backbones that accept any size.
DEFAULT_SIZE = 256
#: A tensor, or the tuple of stages that mmpretrain's backbones and necks return.
type Features = Tensor | Sequence[Tensor]


@dataclass(frozen=True)
class BackboneSpec:
    """The inputs and outputs of a backbone. A backbone may declare it as its attribute ``spec``.

    Attributes:
        channels: The width of the pooled output, including ``live_logits``.
        input_size: The side of the square input, in pixels.
        mean: The RGB mean for normalization, for pixel values in ``[0, 1]``.
        std: The RGB standard deviation, on the same scale.
        fixed_views: The views that the backbone requires. Empty for one face crop of any size.
        live_logits: The number of trailing channels that are live logits of pretrained models.
    """

    channels: int
    input_size: int
    mean: Sequence[float]
    std: Sequence[float]
    fixed_views: tuple[FaceView, ...] = ()
    live_logits: int = 0

    @property
    def views(self) -> tuple[FaceView, ...]:
        """The view of each input of the backbone."""
        return self.fixed_views or (FaceView(self.input_size),)


class PretrainedEncoder(BaseModule):
    """The base class of backbones that load their weights when constructed and declare ``spec``."""

    is_init: bool
    spec: BackboneSpec

    def __init__(self, init_cfg: dict[str, Any] | None) -> None:
        super().__init__(init_cfg)
        self.register_load_state_dict_pre_hook(check_keys_match)

    def init_weights(self) -> None:
        """Apply only ``init_cfg``. The inherited method would overwrite the pretrained weights."""
        if self.init_cfg and not self.is_init:
            initialize(self, self.init_cfg)
        self.is_init = True


@MODELS.register_module()
class TimmEncoder(PretrainedEncoder):
    """Any timm model as a backbone, with timm's pooling and its weights' normalization constants.

    It maps normalized RGB images ``(batch, 3, size, size)`` to features ``(batch, channels)``.
    ``spec`` holds the size and the number of channels.

    Args:
        model_name: A timm model name, such as ``"resnet18.tv_in1k"``.
        pretrained: Load timm's pretrained weights, and download them if necessary.
        input_size: The side of the input. Defaults to the weights' fixed size, if any, else to 256.
        replace: A mapping from submodule names to configs of layers that replace those submodules.
        init_cfg: An MMEngine initialization config, applied over the pretrained weights.
        context: Use a context crop of this multiple of the face size instead of the face crop.
        blocks: Keep only this many leading blocks of a transformer.
        class_and_mean: Output a transformer's class token and the mean of its patch tokens.
        stages: Output two spatial means for each of this many final stages of a convolutional
            network: over the full map, and over its center, which contains the face.
        pooled_blocks: Output three vectors for each of these blocks of a transformer, counted
            from 1: the class token, the mean of the patch tokens, and the mean of the central ones.
        **timm_options: Passed to ``timm.create_model``.

    Raises:
        UserError: If timm cannot create the model or fetch its weights, ``replace`` names no
            submodule, or an option for transformers is set for a model without a class token.

    Example:
        >>> import torch
        >>> encoder = TimmEncoder("resnet18", pretrained=False, input_size=64)
        >>> encoder(torch.randn(2, 3, 64, 64)).shape
        torch.Size([2, 512])
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool = True,
        input_size: int | None = None,
        replace: dict[str, dict[str, Any]] | None = None,
        init_cfg: dict[str, Any] | None = None,
        context: float | None = None,
        blocks: int | None = None,
        class_and_mean: bool = False,
        stages: int | None = None,
        pooled_blocks: Sequence[int] = (),
        **timm_options: Any,
    ) -> None:
        import timm  # takes a second, and the starter does not need it

        super().__init__(init_cfg)
        size = input_size or timm_options.pop("img_size", None)
        try:
            cfg = timm.models.get_pretrained_cfg(model_name)
            if size and cfg and cfg.fixed_input_size:
                timm_options["img_size"] = size
            # timm pools, because its feature maps are NCHW, NHWC or tokens depending on the model.
            self.net = timm.create_model(model_name, pretrained, num_classes=0, **timm_options)
        except (RuntimeError, OSError) as error:
            raise UserError(
                f"timm cannot provide {model_name!r}: {str(error).splitlines()[0]} "
                "(to train without weights, set model.backbone.pretrained=False)"
            ) from error
        for name, layer in (replace or {}).items():
            if name not in dict(self.net.named_modules()):
                raise UserError(f"replace names {name!r}, which is not a layer of {model_name}")
            self.net.set_submodule(name, MODELS.build(layer))
        needs_tokens = blocks or class_and_mean or pooled_blocks
        if needs_tokens and getattr(self.net, "cls_token", None) is None:
            raise UserError(
                f"blocks, class_and_mean and pooled_blocks require a transformer, got {model_name}"
            )
        if blocks:
            self.net.blocks = self.net.blocks[:blocks]
        self.class_and_mean, self.stages = class_and_mean, stages
        channels = 2 * self.net.num_features if class_and_mean else self.net.head_hidden_size
        self.block_indices = tuple(sorted({block - 1 for block in pooled_blocks}))
        if pooled_blocks:
            count = len(self.net.blocks)
            if not 1 <= min(pooled_blocks) <= max(pooled_blocks) <= count:
                raise UserError(f"pooled_blocks must be within [1, {count}], got {pooled_blocks}")
            channels = 3 * len(self.block_indices) * self.net.num_features
        elif stages:
            channels = 2 * sum(stage["num_chs"] for stage in self.net.feature_info[-stages:])
            self.net.prune_intermediate_layers(stages)  # removes the layers after those stages
        cfg = self.net.pretrained_cfg
        size = size or (cfg.get("fixed_input_size") and cfg["input_size"][-1]) or DEFAULT_SIZE
        views = (FaceView(size, context),) if context else ()
        self.spec = BackboneSpec(channels, size, cfg["mean"], cfg["std"], views)

    def forward(self, images: Tensor) -> Tensor:
        if self.block_indices:
            outputs = self.net.forward_intermediates(
                images,
                self.block_indices,
                return_prefix_tokens=True,
                norm=True,
                intermediates_only=True,
            )
            vectors = []
            for maps, prefix_tokens in outputs:
                vectors += [prefix_tokens[:, 0], maps.mean((2, 3)), _crop_center(maps).mean((2, 3))]
            return torch.cat(vectors, dim=1)
        if self.stages:
            maps = self.net.forward_intermediates(images, self.stages, intermediates_only=True)
            regions = (*maps, *map(_crop_center, maps))
            return torch.cat([region.mean((2, 3)) for region in regions], dim=1)
        if not self.class_and_mean:
            return self.net(images)
        tokens = self.net.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, self.net.num_prefix_tokens :].mean(1)], dim=1)

    def extra_repr(self) -> str:
        return f"class_and_mean={self.class_and_mean}, stages={self.stages}"


def _crop_center(maps: Tensor) -> Tensor:
    border = int(0.27 * maps.shape[2] + 0.4)
    return maps[:, :, border : maps.shape[2] - border, border : maps.shape[3] - border]


def pool_features(features: Features) -> Tensor:
    """Average a backbone's last stage (vectors, tokens or NCHW maps) to ``(batch, channels)``."""
    last = features if isinstance(features, Tensor) else features[-1]
    if last.ndim == 2:
        return last
    return last.mean(1) if last.ndim == 3 else last.mean((2, 3))


def build_backbone(config: dict[str, Any], size: int | None) -> tuple[nn.Module, BackboneSpec]:
    """Build any registered backbone and determine its specification.

    Args:
        config: The backbone's config. A type without a scope is resolved in mmpretrain.
        size: The input size, or None for the backbone's default.

    Raises:
        UserError: If the type is ``TIMMBackbone``, or ``size`` conflicts with fixed views.
    """
    name = getattr(config["type"], "__name__", config["type"])
    if name.endswith("TIMMBackbone"):
        raise UserError(f"{name} pools ViT and Swin incorrectly; use type='mmsafas.TimmEncoder'")
    if name.endswith("TimmEncoder"):
        encoder = MODELS.build({"input_size": size, **config})
        return encoder, encoder.spec
    if size and str(config.get("module", {}).get("type")).endswith("TimmEncoder"):
        config = {**config, "module": {"input_size": size, **config["module"]}}
    backbone = MODELS.build({"_scope_": "mmpretrain", **config})
    keep_frozen_weights(backbone)
    for module in (backbone, *backbone.children()):  # a wrapper such as LoRAModel has no spec
        if spec := getattr(module, "spec", None):
            if module is backbone and spec.fixed_views and size not in (None, spec.input_size):
                raise UserError(f"{name} sets the sizes of its views; unset input_size={size}")
            return backbone, copy.replace(spec, input_size=size or spec.input_size)
    shapes = (getattr(module, "init_input_size", None) for module in backbone.modules())
    size = size or next(filter(None, shapes), [DEFAULT_SIZE])[-1]
    backbone.eval()
    with torch.no_grad():
        channels = pool_features(backbone(torch.zeros(1, 3, size, size))).shape[1]
    backbone.train()
    mean, std = _find_normalization(config.get("module", config).get("init_cfg"))
    return backbone, BackboneSpec(channels, size, mean, std)


def _find_normalization(init_cfg: Any) -> tuple[Sequence[float], Sequence[float]]:
    """Return the mean and std of a checkpoint from mmpretrain's model zoo, or else ImageNet's."""
    from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

    if isinstance(init_cfg, dict) and "checkpoint" in init_cfg:
        from mmpretrain.apis import ModelHub, list_models

        file_name = PurePath(init_cfg["checkpoint"]).name
        for name in list_models():
            if PurePath(ModelHub._models_dict[name].weights or "").name == file_name:
                cfg = ModelHub.get(name).config.get("data_preprocessor", {})
                if "mean" in cfg:
                    return [m / 255 for m in cfg["mean"]], [s / 255 for s in cfg["std"]]
    return IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
