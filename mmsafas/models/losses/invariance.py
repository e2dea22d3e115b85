"""Penalties that favor one classifier that is optimal in every domain."""

from torch import Tensor

from mmsafas.models.batch import Batch, masked_mean
from mmsafas.models.losses.base import Loss
from mmsafas.registry import MODELS


@MODELS.register_module()
class IRMPenalty(Loss):
    """IRMv1 (Arjovsky et al., 2019): the squared derivative of each domain's risk by a logit scale.

    With ``R_d`` the risk of domain ``d``::

        loss = mean_d (d/ds R_d(s * logits) at s = 1)^2

    It takes the arguments of ``Loss``, and requires two sources and a head with ``shared=True``.
    """

    min_domains = 2
    needs_shared_plane = True

    def forward(self, batch: Batch) -> Tensor:
        # The closed form for cross-entropy, which avoids a second backward pass.
        slopes, mask = batch.domain_means((batch.logits.sigmoid() - batch.labels) * batch.logits)
        return masked_mean(slopes.square(), mask)


@MODELS.register_module()
class RiskVariance(Loss):
    """VREx (Krueger et al., 2021): the population variance of the domains' risks.

    It takes the arguments of ``Loss``, and requires two sources and a head with ``shared=True``.
    """

    min_domains = 2
    needs_shared_plane = True

    def forward(self, batch: Batch) -> Tensor:
        risks, mask = batch.compute_domain_risks()
        return masked_mean((risks - masked_mean(risks, mask)).square(), mask)


@MODELS.register_module()
class FeatureVariance(Loss):
    """IB-IRM's bottleneck (Ahuja et al., 2021): the features' variance, averaged over channels.

    It takes the arguments of ``Loss``.
    """

    def forward(self, batch: Batch) -> Tensor:
        return batch.features.var(0, correction=0).mean()
