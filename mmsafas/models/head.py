"""The hyperplanes as an mmpretrain head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from mmsafas.evaluation.probability import compute_live_probability
from mmsafas.evaluation.selection import DEFAULT_THRESHOLD
from mmsafas.models.backbone import Features, pool_features
from mmsafas.models.batch import Labels, expand_labels
from mmsafas.models.precision import disable_autocast
from mmsafas.nn import Hyperplanes
from mmsafas.registry import MODELS


@MODELS.register_module()
class MultiHyperplaneHead(Hyperplanes):
    """``mmsafas.nn.Hyperplanes`` with the interface of an mmpretrain head.

    ``feats`` is a backbone's output: vectors, tokens or an NCHW map, or a tuple that ends with one
    of those. The head averages it to ``(rows, in_channels)``, and computes in full precision even
    under autocast. Data samples need ``gt_label`` (1 for live) and ``domain`` (a source's index).

    Args:
        in_channels: The number of input channels, including those of ``prior_weights``.
        *args: Further arguments of ``Hyperplanes``.
        prior_weights: One weight for each trailing channel that is a live logit of a pretrained
            model. A prediction adds the weighted logits to those of every hyperplane. Training
            omits them, so the hyperplanes cannot rely on a model that may fail on a new camera.
        **options: Further keyword arguments of ``Hyperplanes``.

    Example:
        >>> import torch
        >>> head, feats = MultiHyperplaneHead(512, num_domains=3), (torch.randn(2, 512, 8, 8),)
        >>> labels = dict(gt_label=torch.tensor([1, 0]), domain=torch.tensor([0, 2]))
        >>> list(head.loss(feats, labels))
        ['loss_cls', 'plane_cosine']
        >>> 0 < head.predict(feats)[0].live_score < 1
        True
    """

    def __init__(
        self, in_channels: int, *args: Any, prior_weights: Sequence[float] = (), **options: Any
    ) -> None:
        self.width = in_channels - len(prior_weights)
        super().__init__(self.width, *args, **options)
        self.prior_weights = nn.Buffer(torch.tensor(prior_weights).float(), persistent=False)

    def select_learned_features(self, feats: Features) -> Tensor:
        """Return the input of the hyperplanes: the pooled channels without the prior logits."""
        return self.pre_logits(feats)[:, : self.width]

    def pre_logits(self, feats: Features) -> Tensor:
        """Pool ``feats`` to ``(rows, in_channels)``, in the dtype of the head."""
        return pool_features(feats).to(self.planes.dtype)

    def forward(self, feats: Features) -> Tensor:
        """Return ``(rows, hyperplanes)`` logits, including any prior logits that ``feats`` has."""
        with disable_autocast(self.planes):
            features = self.pre_logits(feats)
            logits = super().forward(features[:, : self.width])
            if features.shape[1] == self.width:
                return logits
            return logits + features[:, self.width :] @ self.prior_weights[:, None]

    def loss(self, feats: Features, data_samples: Labels) -> dict[str, Tensor]:
        """Compute the classification loss.

        Returns:
            ``loss_cls``, which is ``risk``, and ``plane_cosine``, which is ``mean_cosine``.
            MMEngine optimizes the keys that contain "loss", and only logs the others.

        Raises:
            UserError: If the data samples lack ``domain``, or have soft labels.
        """
        features = self.select_learned_features(feats)
        labels, domains = expand_labels(data_samples, features, self.num_domains > 1)
        with disable_autocast(features):
            risk = self.risk(features, labels, domains)
            return {"loss_cls": risk, "plane_cosine": self.mean_cosine()}

    @torch.no_grad()
    def compute_scores(self, features: Tensor) -> np.ndarray:
        """Return ``(rows,)`` probabilities of live, in float64 to avoid ties from saturation."""
        return compute_live_probability(self.compute_logits(features).cpu().numpy())

    def predict(
        self,
        feats: Features,
        data_samples: Sequence[DataSample | None] | None = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> list[DataSample]:
        """Score each row.

        Args:
            feats: The backbone's output.
            data_samples: One sample for each row to hold the prediction, or None to create them.
            threshold: The lowest score that is labeled live.

        Returns:
            Data samples with ``live_score`` (the probability of live), ``pred_score`` (the
            probabilities of spoof and live), ``pred_label`` and ``feature``.
        """
        features = self.pre_logits(feats).detach()
        scores = torch.from_numpy(self.compute_scores(features))
        learned_features = self.select_learned_features(features).cpu().numpy()
        samples = [sample or DataSample() for sample in data_samples or [None] * len(scores)]
        for sample, score, feature in zip(samples, scores, learned_features, strict=True):
            sample.pred_score = torch.stack([1 - score, score])
            sample.pred_label = (score >= threshold).long()[None]
            sample.live_score, sample.feature = score.item(), feature
        return samples
