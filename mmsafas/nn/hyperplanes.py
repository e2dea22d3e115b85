"""A linear live-versus-spoof classifier with one hyperplane for each source domain."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsafas.errors import UserError
from mmsafas.nn.reductions import compute_domain_risks, masked_mean


class Hyperplanes(nn.Module):
    """The classification head of SA-FAS: one linear classifier for each source domain.

    Hyperplane ``d`` is trained only on the rows of domain ``d``. A prediction needs no domain,
    because it averages all hyperplanes. For features ``z`` and labels ``y``::

        risk        = mean_d mean_{i in domain d} BCE(sigmoid(w_d . z_i + b_d), y_i)
        probability = mean_d sigmoid(w_d . z + b_d)

    All ``w_d`` are one parameter, so a domain that is missing from a batch leaves no parameter
    unused under ``DistributedDataParallel``.

    Args:
        in_channels: The number of feature channels.
        num_domains: The number of source domains.
        shared: Use one hyperplane for all domains, as empirical risk minimization does.
        bias: Learn the biases ``b_d``.
        normalise_features: L2-normalize the features first.
        scale: If set, L2-normalize both features and weights, so that ``w_d . z`` is ``scale``
            times their cosine similarity.
        average: What a prediction averages: ``"sigmoid"`` for the hyperplanes' probabilities, or
            ``"logit"`` for their logits. ``"softmin"`` takes a smooth minimum of the logits, for
            hyperplanes that each detect one family of attacks.

    Attributes:
        planes: The weights, ``(hyperplanes, in_channels)``. There is one hyperplane if ``shared``,
            otherwise ``num_domains``.
        biases: The biases, ``(hyperplanes,)``, or None.

    Raises:
        UserError: If ``average`` is none of those.

    Example:
        >>> import torch
        >>> head = Hyperplanes(512, num_domains=3)
        >>> features = torch.randn(4, 512)
        >>> labels, domains = torch.tensor([1, 0, 1, 0]), torch.tensor([0, 0, 2, 2])
        >>> head.risk(features, labels, domains).backward()
        >>> head.probability(features).shape
        torch.Size([4])
    """

    def __init__(
        self,
        in_channels: int,
        num_domains: int = 3,
        shared: bool = False,
        bias: bool = True,
        normalise_features: bool = False,
        scale: float | None = None,
        average: str = "sigmoid",
    ) -> None:
        super().__init__()
        if average not in (names := ("sigmoid", "logit", "softmin")):
            raise UserError(f"the head's average must be one of {names}, got {average!r}")
        self.normalise_features = normalise_features or scale is not None
        self.num_domains, self.scale, self.average = num_domains, scale, average
        layer = nn.Linear(in_channels, 1 if shared else num_domains, bias)
        self.planes, self.biases = layer.weight, layer.bias

    def forward(self, features: Tensor) -> Tensor:
        """Map ``(rows, in_channels)`` features to ``(rows, hyperplanes)`` logits."""
        if self.normalise_features:
            features = F.normalize(features, dim=1)
        weight = self.planes if self.scale is None else self.scale * F.normalize(self.planes, dim=1)
        return F.linear(features, weight, self.biases)

    def compute_domain_logits(self, features: Tensor, domains: Tensor) -> Tensor:
        """Compute each row's logit with the hyperplane of that row's domain.

        Args:
            features: ``(rows, in_channels)``.
            domains: ``(rows,)`` integers in ``[0, num_domains)``.

        Returns:
            ``(rows,)`` logits.
        """
        logits = self(features)
        return (logits if len(self.planes) == 1 else logits.gather(1, domains[:, None])).squeeze(1)

    def risk(self, features: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        """Compute the classification loss, in which each domain of the batch has equal weight.

        Args:
            features: ``(rows, in_channels)``.
            labels: ``(rows,)``, 1 for live and 0 for spoof.
            domains: ``(rows,)`` integers in ``[0, num_domains)``.

        Returns:
            A scalar: the mean over domains of the binary cross-entropy within each domain.
        """
        logits = self.compute_domain_logits(features, domains)
        return masked_mean(*compute_domain_risks(logits, labels, domains, self.num_domains))

    def compute_logits(self, features: Tensor) -> Tensor:
        """Compute the logits whose mean sigmoid is the probability of live.

        Args:
            features: ``(rows, in_channels)``.

        Returns:
            ``(rows, hyperplanes)`` if ``average`` is ``"sigmoid"``, otherwise ``(rows, 1)``.
        """
        logits = self(features)
        if self.average == "softmin":
            return -(-logits).logsumexp(1, keepdim=True)
        return logits.mean(1, keepdim=True) if self.average == "logit" else logits

    def probability(self, features: Tensor) -> Tensor:
        """Map ``(rows, in_channels)`` features to ``(rows,)`` probabilities of live."""
        return self.compute_logits(features).sigmoid().mean(1)

    @torch.no_grad()
    def mean_cosine(self) -> Tensor:
        """Compute the mean cosine similarity over all pairs of hyperplanes.

        Returns:
            A scalar without gradient. It is 1 if the hyperplanes are parallel or there is only one.
        """
        if (count := len(self.planes)) == 1:
            return self.planes.new_ones(())
        normals = F.normalize(self.planes, dim=1)
        return (normals @ normals.T).triu(1).sum() / (count * (count - 1) / 2)
