"""Batches with the same number of samples from each source."""

import math
from collections.abc import Iterator

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from torch.utils.data import Sampler

from mmsafas.datasets.dataset import FASDataset
from mmsafas.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class DomainBalancedSampler(Sampler[int]):
    """Alternate between the sources, so a batch of ``k`` times their number has ``k`` of each.

    An epoch covers the largest source once. Smaller sources are reshuffled and repeated, each
    repetition with a new frame and new views.

    Args:
        dataset: The training set.
        seed: The seed of the shuffling. The default is a random seed that all processes share.
    """

    def __init__(self, dataset: FASDataset, seed: int | None = None) -> None:
        self.rank, self.world_size = get_dist_info()
        self.seed = sync_random_seed() if seed is None else seed
        self.epoch = 0
        self._sample_count = len(dataset)
        domains = dataset.domains
        self._domain_indices = [np.flatnonzero(domains == domain) for domain in np.unique(domains)]
        self._samples_per_domain = (
            math.ceil(max(map(len, self._domain_indices)) / self.world_size) * self.world_size
        )

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self._samples_per_domain * len(self._domain_indices) // self.world_size

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng([self.seed, self.epoch])
        columns = []
        for indices in self._domain_indices:
            repeats = range(math.ceil(self._samples_per_domain / len(indices)))
            permutations = [
                rng.permutation(indices) + repeat * self._sample_count for repeat in repeats
            ]
            columns.append(np.concatenate(permutations)[: self._samples_per_domain])
        return iter(np.stack(columns, axis=1).ravel()[self.rank :: self.world_size].tolist())
