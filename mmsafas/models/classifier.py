"""The classifier that every method uses.

mmpretrain's ``ImageClassifier`` can train SA-FAS too. This one adds extra losses, a batch gathered
from all processes, several branches, and sizes taken from the backbone.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, cast

import torch
from mmengine.device import get_device
from mmengine.dist import get_world_size
from mmengine.logging import MessageHub
from mmengine.model import BaseModel
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from mmsafas.errors import UserError
from mmsafas.evaluation.selection import DEFAULT_THRESHOLD
from mmsafas.formats.metadata import ModelMetadata
from mmsafas.models.backbone import build_backbone, pool_features
from mmsafas.models.batch import Batch, Labels, count_sample_views, expand_labels
from mmsafas.models.distributed import gather_rows, synchronize_batch_norm
from mmsafas.models.losses.base import LossContext, LossTerm
from mmsafas.models.precision import disable_autocast, disable_tf32
from mmsafas.models.rerun import Rerun
from mmsafas.models.weights import check_keys_match
from mmsafas.registry import MODELS

type Config = dict[str, Any]
#: ``(rows, 3, size, size)``, or one such tensor for each of several branches.
type Images = Tensor | list[Tensor]


@MODELS.register_module()
class FASClassifier(BaseModel):
    """A backbone, a head of hyperplanes, and any losses besides the mean domain risk.

    Its input is a normalized ``(rows, 3, size, size)`` tensor, or a list with one for each branch.

    Args:
        backbone: A ``TimmEncoder``, ``Branches`` or an mmpretrain backbone. The other parts take
            their width, input size, mean and standard deviation from it.
        head: A ``MultiHyperplaneHead``.
        neck: The contrastive term, or None.
        losses: Extra terms by name. None disables an inherited one.
        num_domains: The number of sources. ``mmsafas train`` sets it from the protocol.
        input_size: Overrides the backbone's input size.
        data_preprocessor: Overrides the arguments of the ``ViewPreprocessor``.
        init_cfg: MMEngine's weight initialization config.
        sync_bn: With several processes, compute batch normalization over all their samples.

    Attributes:
        views: The ``FaceView`` of each branch, which the view transforms take as ``model_views``.

    Raises:
        UserError: The head or a loss does not suit the backbone or the number of sources.
    """

    def __init__(
        self,
        backbone: Config,
        head: Config,
        neck: Config | None = None,
        losses: Mapping[str, Config | None] | None = None,
        num_domains: int = 3,
        input_size: int | None = None,
        data_preprocessor: Config | None = None,
        init_cfg: Config | None = None,
        sync_bn: bool = True,
    ) -> None:
        encoder, spec = build_backbone(backbone, input_size)
        if sync_bn and get_world_size() > 1 and get_device() == "cuda":
            from timm.layers import convert_sync_batchnorm

            encoder = convert_sync_batchnorm(encoder)  # timm's keeps its fused activations
        preprocessor = {
            "type": "mmsafas.ViewPreprocessor",
            "mean": [255 * value for value in spec.mean],
            "std": [255 * value for value in spec.std],
            "num_branches": len(spec.views),
        }
        super().__init__(preprocessor | (data_preprocessor or {}), init_cfg)
        self.num_domains, self.views, self.sync_bn = num_domains, spec.views, sync_bn
        self.backbone = encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.head = MODELS.build({"in_channels": spec.channels, "num_domains": num_domains, **head})
        if len(self.head.prior_weights) not in (0, spec.live_logits):
            raise UserError(
                f"the backbone gives {spec.live_logits} live logits, "
                f"but model.head.prior_weights has {len(self.head.prior_weights)}"
            )
        self.neck = MODELS.build(neck) if neck else None
        self.losses = nn.ModuleDict({k: MODELS.build(v) for k, v in (losses or {}).items() if v})
        context = LossContext(self.head.width, num_domains, len(self.head.planes))
        for name, term in self.terms.items():
            _check_term(name, term, context)
            term.set_up(context)
        # FASTrainLoop updates these. Under an upstream loop, the epoch comes from the Runner.
        self.epoch: int | None = None
        self.progress, self.loss_scaler = 0.0, None
        #: How to use the weights: crop rule, threshold and so on. Saved beside them.
        self.metadata: ModelMetadata | None = None
        self.register_load_state_dict_pre_hook(check_keys_match)

    @property
    def terms(self) -> dict[str, LossTerm]:
        terms = ({"contrast": self.neck} if self.neck else {}) | dict(self.losses)
        return cast(dict[str, LossTerm], terms)

    @property
    def threshold(self) -> float:
        return self.metadata.threshold if self.metadata else DEFAULT_THRESHOLD

    @property
    def _config(self) -> Any:
        return self._upstream_config

    @_config.setter
    def _config(self, cfg: Any) -> None:
        """Add the views to the config that mmpretrain's ``get_model`` stores for its inferencer."""
        from mmsafas.datasets.transforms import bind_views  # slow, and inference does not need it

        if "test_dataloader" in cfg:
            cfg.test_dataloader = bind_views(cfg.test_dataloader, self.views)
        self._upstream_config = cfg

    def forward(
        self, inputs: Images, data_samples: Labels | None = None, mode: str = "tensor"
    ) -> Any:
        """Return logits ``(rows, hyperplanes)``, a dict of losses, or predictions, by ``mode``."""
        if mode == "tensor":
            return self.head.compute_logits(self.extract_feat(inputs))
        if mode == "loss" and data_samples is not None:
            return self.loss(inputs, data_samples)
        if mode == "risk" and data_samples is not None:  # for `Rerun`
            return self.make_batch(inputs, data_samples).compute_mean_risk()
        if mode == "predict":
            return self.predict(inputs, data_samples)
        raise ValueError(f"mode must be tensor, predict, or loss with data samples, got {mode!r}")

    def extract_feat(self, inputs: Images) -> Tensor:
        """Return pooled features ``(rows, channels)``, in full precision under autocast too."""
        return pool_features(self.backbone(inputs)).to(self.head.planes.dtype)

    def loss(self, inputs: Images, data_samples: Labels) -> dict[str, Tensor]:
        """Return the weighted terms as ``loss_NAME``, and the diagnostic ``plane_cosine``."""
        batch = self.make_batch(inputs, data_samples)
        with disable_autocast(batch.features):
            # MMEngine sums the keys that contain "loss" and only logs the others.
            return {
                "loss_cls": batch.compute_mean_risk(),
                **{
                    f"loss_{name}": term.compute_weighted_loss(batch)
                    for name, term in self.terms.items()
                },
                "plane_cosine": self.head.mean_cosine(),
            }

    def make_batch(self, inputs: Images, data_samples: Labels) -> Batch:
        """Encode ``inputs``, and gather the features and labels of all processes."""
        self._check_size(inputs)
        with synchronize_batch_norm(self.head.planes) if self.sync_bn else nullcontext():
            features = self.head.select_learned_features(self.extract_feat(inputs))
        columns = expand_labels(data_samples, features, self.num_domains > 1)
        num_views = count_sample_views(data_samples, features)
        labels, domains = gather_rows(torch.stack(columns, dim=1)).unbind(1)
        features = gather_rows(features)
        teacher_logits = (
            data_samples.get("teacher_logits") if isinstance(data_samples, dict) else None
        )
        return Batch(
            features,
            self.head.compute_domain_logits(features, domains),
            labels,
            domains,
            num_views,
            self.num_domains,
            *self._get_epoch_and_progress(),
            Rerun(self, inputs, data_samples, self.loss_scaler),
            None if teacher_logits is None else gather_rows(teacher_logits.flatten()),
        )

    def _get_epoch_and_progress(self) -> tuple[int, float]:
        if self.epoch is not None:
            return self.epoch, self.progress
        get_info = MessageHub.get_current_instance().get_info
        return get_info("epoch", 0), get_info("iter", 0) / get_info("max_iters", 1)

    def _check_size(self, inputs: Images) -> None:
        for images, view in zip([inputs] if isinstance(inputs, Tensor) else inputs, self.views):  # noqa: B905
            if images.ndim == 4 and images.shape[-1] != view.size:
                raise UserError(
                    f"the model takes {view.size} px but the pipeline makes {images.shape[-1]}; "
                    "set model.input_size rather than a view's size"
                )

    @torch.no_grad()
    def extract_exact_features(self, inputs: Images) -> Tensor:
        """Return features without TF32, so that scores agree between devices and with ONNX."""
        self._check_size(inputs)
        with disable_tf32():
            return self.extract_feat(inputs)

    def predict(self, inputs: Images, data_samples: Any = None) -> list[DataSample]:
        """Return a data sample for each row, with its score and its label at ``threshold``."""
        return self.head.predict(
            self.extract_exact_features(inputs), data_samples or None, self.threshold
        )

    def val_step(self, data: dict[str, Any]) -> list[Any]:
        """Score a batch. For a ``BatchMaker``'s, return dicts, since data samples are slow."""
        if "inputs" in data:
            return super().val_step(data)
        features = self.extract_exact_features(self.data_preprocessor(data)["inputs"])
        scores = self.head.compute_scores(features)
        columns = {
            "live_score": scores,
            "feature": self.head.select_learned_features(features).cpu().numpy(),
            "clip": data["clip"].tolist(),
            "gt_label": data["gt_label"].split(1),
            "pred_label": torch.from_numpy(scores >= self.threshold).long().split(1),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    test_step = val_step


def _check_term(name: str, term: LossTerm, context: LossContext) -> None:
    description = f"the loss {name!r} ({type(term).__name__})"
    if not isinstance(term, LossTerm):
        raise UserError(f"{description} must subclass mmsafas.models.losses.Loss")
    if context.num_domains < term.min_domains:
        raise UserError(
            f"{description} compares domains, so it needs at least {term.min_domains} sources"
        )
    if term.needs_shared_plane and context.num_planes > 1:
        raise UserError(
            f"{description} tests one plane on every domain; set model.head.shared=True"
        )
