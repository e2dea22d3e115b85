"""The input of a loss, and the labels and domains of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmsafas.errors import UserError
from mmsafas.models.rerun import Rerun
from mmsafas.nn.reductions import compute_domain_means, compute_domain_risks, masked_mean

__all__ = ["Batch", "masked_mean"]

#: mmpretrain's data samples or, at far lower cost, one tensor each for ``gt_label`` and ``domain``.
type Labels = dict[str, Tensor] | Sequence[Any]


@dataclass
class Batch:
    """A training batch as a loss receives it: gathered from all processes, in full precision.

    There is one row for each view, and the views of one sample are adjacent.

    Attributes:
        features: ``(rows, channels)``, pooled from the backbone.
        logits: ``(rows,)``, each from the hyperplane of the row's domain.
        labels: ``(rows,)``, 1 for live and 0 for spoof.
        domains: ``(rows,)``, indices into the sources.
        num_views: The number of rows of each sample.
        num_domains: The number of sources, including any that are missing from this batch.
        epoch: The current epoch, counted from 0.
        progress: The completed fraction of the training, in ``[0, 1]``.
        network: Repeats the forward pass with other weights.
        teacher_logits: ``(rows,)`` during distillation, otherwise None.
    """

    features: Tensor
    logits: Tensor
    labels: Tensor
    domains: Tensor
    num_views: int
    num_domains: int
    epoch: int = 0
    progress: float = 0.0
    network: Rerun | None = None
    teacher_logits: Tensor | None = None

    def domain_means(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Average ``values`` within each domain.

        Args:
            values: ``(rows,)`` or ``(rows, channels)``.

        Returns:
            The means, ``(num_domains,)`` or ``(num_domains, channels)``, and a ``(num_domains,)``
            mask for ``masked_mean``. Both are 0 for a domain that has no rows.
        """
        return compute_domain_means(values, self.domains, self.num_domains)

    def compute_domain_risks(self) -> tuple[Tensor, Tensor]:
        """Return ``domain_means`` of the rows' binary cross-entropy."""
        return compute_domain_risks(self.logits, self.labels, self.domains, self.num_domains)

    def compute_mean_risk(self) -> Tensor:
        """Return the classification loss: the mean risk of the domains that have rows."""
        return masked_mean(*self.compute_domain_risks())


def expand_labels(samples: Labels, rows: Tensor, needs_domains: bool) -> tuple[Tensor, Tensor]:
    """Return the label and the domain of each of ``rows``, repeated for each view of a sample."""
    if isinstance(samples, dict):
        pairs = torch.stack([samples["gt_label"], samples["domain"]], dim=1)
    elif needs_domains and any("domain" not in sample for sample in samples):
        remedy = "use FASDataset, or PackInputs(algorithm_keys=['domain'])"
        raise UserError(f"the data samples have no field `domain`; {remedy}")
    elif any("gt_score" in sample for sample in samples):
        raise UserError("the data samples have soft labels in `gt_score`; remove Mixup and CutMix")
    else:
        values = [(int(sample.gt_label), int(sample.get("domain", 0))) for sample in samples]
        pairs = torch.tensor(values, device=rows.device)
    labels, domains = pairs[:, None].expand(-1, len(rows) // len(pairs), -1).flatten(0, 1).unbind(1)
    return labels, domains


def count_sample_views(samples: Labels, rows: Tensor) -> int:
    """Count the rows of each sample. ``ViewPreprocessor`` repeats a data sample for each view."""
    count = len(samples["gt_label"]) if isinstance(samples, dict) else len(set(map(id, samples)))
    return len(rows) // count
