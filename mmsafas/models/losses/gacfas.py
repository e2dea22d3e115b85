"""Gradient alignment for cross-domain face anti-spoofing."""

from typing import Any

import torch
from mmengine.dist import all_reduce_params
from torch import Tensor

from mmsafas.models.batch import Batch, masked_mean
from mmsafas.models.losses.base import Loss
from mmsafas.registry import MODELS


@MODELS.register_module()
class GradientAlignment(Loss):
    """GAC-FAS (Le and Woo, CVPR 2024): the classification risk at one ascending point per domain.

    Let ``g_d`` be the gradient of the risk of domain ``d``, and ``T`` be ``|theta|`` for weights
    and 1 for biases::

        theta_d = theta + rho T^2 g_d / |T g_d| - gamma sum_e g_e
        loss    = mean_d risk(theta_d)

    The offsets are constants, so the gradient of the loss is the mean gradient at those points, and
    the method needs no custom optimizer. It requires two sources and a head with ``shared=True``.

    Args:
        rho: The radius of the ascent.
        gamma: The step size of the descent along the summed gradient.
        **options: The arguments of ``Loss``.
    """

    min_domains = 2
    needs_shared_plane = True
    reruns_backbone = True

    def __init__(self, rho: float = 0.1, gamma: float = 2e-4, **options: Any) -> None:
        super().__init__(**options)
        self.rho, self.gamma = rho, gamma

    def forward(self, batch: Batch) -> Tensor:
        if batch.epoch < self.start_epoch:  # it is expensive, and has no parameters that DDP needs
            return batch.logits.new_zeros(())
        assert batch.network is not None
        weights = batch.network.get_weights()
        risks, is_present = batch.compute_domain_risks()
        domain_gradients = [batch.network.compute_gradients(risk) for risk in risks]
        for gradients in domain_gradients:
            all_reduce_params(gradients, op="mean")
        descents = [self.gamma * sum(grads) for grads in zip(*domain_gradients, strict=True)]
        scales = [1 if "bias" in name else value.detach().abs() for name, value in weights.items()]
        perturbed_risks = []
        for gradients in domain_gradients:
            ascents = [scale * grad for scale, grad in zip(scales, gradients, strict=True)]
            step = self.rho / (torch.stack([ascent.norm() for ascent in ascents]).norm() + 1e-12)
            terms = zip(weights.items(), scales, ascents, descents, strict=True)
            point = {name: w + (step * scale * up - down) for (name, w), scale, up, down in terms}
            perturbed_risks.append(batch.network.compute_risk(point))
        return masked_mean(torch.stack(perturbed_risks), is_present)
