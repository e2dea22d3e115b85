"""SGAN: local GAN pairs that train independently, and a global pair that learns from them."""

import copy
from collections.abc import Iterable
from functools import partial

import torch
from mmengine.dist import get_world_size
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from torch import Tensor, nn
from torch.nn import functional as F

from mmsafas.errors import UserError
from mmsafas.registry import MODELS
from mmsafas.sgan.networks import build_network_pair


def _compute_discriminator_loss(real: Tensor, discriminator: nn.Module, fake: Tensor) -> Tensor:
    on_real, on_fake = discriminator(torch.cat([real, fake.detach()])).split([len(real), len(fake)])
    return F.softplus(-on_real).mean() + F.softplus(on_fake).mean()


def _compute_generator_loss(discriminator: nn.Module, fake: Tensor) -> Tensor:
    return F.softplus(-discriminator(fake)).mean()


@MODELS.register_module()
class SGAN(BaseModel):
    """Train a global generator against an ensemble of independently trained GANs.

    One training step is one round of the algorithm. The result is ``generator``.

    Args:
        num_pairs: The number of local pairs, each an ordinary GAN.
        image_size: The side of the images, a power of two >= 8. None generates 2D points.
        noise: The dimension of the latent vector.
        width: The base number of channels or hidden units.
        messenger_steps: The steps for which each round's copies of the local discriminators
            are
            tuned against the global generator. With too few, it exploits them and collapses.

    Raises:
        UserError: ``num_pairs`` or ``image_size`` is invalid, or the run uses several
            processes,
            mixed precision or gradient accumulation.
    """

    def __init__(
        self,
        num_pairs: int = 5,
        image_size: int | None = None,
        noise: int = 32,
        width: int = 64,
        messenger_steps: int = 3,
    ) -> None:
        super().__init__()
        if num_pairs < 1:
            raise UserError(f"SGAN requires num_pairs >= 1, got {num_pairs}")
        if get_world_size() > 1:
            raise UserError(f"SGAN trains in one process, got {get_world_size()}")
        self.noise, self.image_size, self.messenger_steps = noise, image_size, messenger_steps
        pairs = [build_network_pair(noise, width, image_size) for _ in range(num_pairs + 1)]
        self.generator, self.discriminator = pairs.pop()
        self.local_generators = nn.ModuleList(generator for generator, _ in pairs)
        self.local_discriminators = nn.ModuleList(discriminator for _, discriminator in pairs)
        self.messengers = copy.deepcopy(self.local_discriminators)
        self.metadata = None  # SafeCheckpointHook stores a classifier's metadata

    def forward(self, count: int, generator: nn.Module | None = None) -> Tensor:
        """Generate ``count`` samples with ``generator``, by default the global one.

        Returns:
            ``(count, 3, image_size, image_size)`` RGB in [-1, 1], or ``(count, 2)`` points.
        """
        noise = torch.randn(count, self.noise, device=self.data_preprocessor.device)
        return (self.generator if generator is None else generator)(noise)

    def train_step(self, data: dict[str, Tensor], optim_wrapper: OptimWrapper) -> dict[str, Tensor]:
        if type(optim_wrapper) is not OptimWrapper or optim_wrapper._accumulative_counts > 1:
            raise UserError("SGAN trains without --amp and without accumulation")
        real = data["inputs"].to(self.data_preprocessor.device)
        if self.image_size:
            real = real.flip(1) / 127.5 - 1  # from BGR

        def update_network(network: nn.Module, losses: Iterable[Tensor]) -> Tensor:
            """Step ``network`` only; the optimizer skips parameters without a gradient."""
            stacked = torch.stack(list(losses))
            optim_wrapper.backward(stacked.sum(), inputs=list(network.parameters()))
            optim_wrapper.step()
            optim_wrapper.zero_grad(set_to_none=True)
            return stacked.detach().mean()

        discriminator_loss = partial(_compute_discriminator_loss, real)
        fakes = [self(len(real), generator) for generator in self.local_generators]
        local_d, local_g = self.local_discriminators, self.local_generators
        log = {
            "loss_local_d": update_network(local_d, map(discriminator_loss, local_d, fakes)),
            "loss_local_g": update_network(local_g, map(_compute_generator_loss, local_d, fakes)),
        }
        messengers, fake = self.messengers, self(len(real))
        messengers.load_state_dict(local_d.state_dict())
        for _ in range(self.messenger_steps):
            update_network(messengers, (discriminator_loss(m, fake) for m in messengers))
        loss_g = update_network(
            self.generator, (_compute_generator_loss(m, fake) for m in messengers)
        )
        global_d = self.discriminator
        loss_d = update_network(global_d, [discriminator_loss(global_d, torch.cat(fakes))])
        return log | {"loss_global_d": loss_d, "loss_global_g": loss_g}
