"""Repeating a forward pass with other weights, for losses that probe the loss surface."""

from typing import Any

import torch
from torch import Tensor, autograd, nn
from torch.amp import GradScaler
from torch.func import functional_call


class Rerun:
    """The forward pass of one batch through a classifier, repeatable under the same autocast state.

    Args:
        model: The classifier.
        inputs: The batch's model input.
        labels: The batch's data samples.
        loss_scaler: The optimizer's gradient scaler when training in float16, otherwise None.
    """

    def __init__(
        self, model: nn.Module, inputs: Any, labels: Any, loss_scaler: GradScaler | None = None
    ) -> None:
        self._model, self._arguments, self._scaler = model, (inputs, labels, "risk"), loss_scaler
        self._device = device = next(model.parameters()).device.type
        is_autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        self._dtype = torch.get_autocast_dtype(device) if is_autocast else None

    def get_weights(self) -> dict[str, Tensor]:
        """Return the trainable parameters of the backbone and the head, by name."""
        return {
            name: weight
            for name, weight in self._model.named_parameters()
            if weight.requires_grad and name.startswith(("backbone.", "head."))
        }

    def compute_gradients(self, risk: Tensor) -> list[Tensor]:
        """Differentiate ``risk`` by each of ``get_weights``, with loss scaling if any."""
        scale = self._scaler.scale(torch.ones_like(risk)) if self._scaler else 1.0
        weights = list(self.get_weights().values())
        grads = autograd.grad(scale * risk, weights, retain_graph=True, materialize_grads=True)
        if self._scaler:  # it finds its limit by overflowing, which must not end the run
            grads = tuple((grad / scale).nan_to_num(0, 0, 0) for grad in grads)
        return [grad.contiguous() for grad in grads]

    def compute_risk(self, weights: dict[str, Tensor]) -> Tensor:
        """Compute the batch's classification loss with ``weights`` in place of the parameters."""
        # Copies, so that each batch updates the batch normalization statistics only once.
        buffers = {name: buffer.clone() for name, buffer in self._model.named_buffers()}
        with torch.autocast(self._device, self._dtype, enabled=self._dtype is not None):
            return functional_call(self._model, (weights, buffers), self._arguments)
