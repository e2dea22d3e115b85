"""Device selection, and transfer of tensors to a device."""

import re
import warnings

import torch
from torch import Tensor

from mmsafas.errors import UserError


def choose_device(requested: str | None = None) -> str:
    """Return ``requested`` if it is usable, or by default ``cuda`` if usable and otherwise ``cpu``.

    A Mac's GPU has no float64 and lacks some operators, so ``mps`` is never the default.
    """
    if requested not in (None, "cpu", "cuda", "mps"):
        raise UserError(
            f"the device is cpu, cuda or mps, not {requested!r}; CUDA_VISIBLE_DEVICES picks a GPU"
        )
    if requested in (None, "cuda") and torch.cuda.is_available():
        if not (reason := _get_cuda_incompatibility()):
            return "cuda"
        if requested:
            raise UserError(reason)
        warnings.warn(f"using the CPU, since {reason}", stacklevel=1)
    if requested == "cuda" or (requested == "mps" and not torch.backends.mps.is_available()):
        raise UserError(f"the device {requested} is not available on this machine")
    return requested or "cpu"


def _get_cuda_incompatibility() -> str | None:
    """Return why torch cannot run on the GPU, or None. ``is_available`` does not check that."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    capability = torch.cuda.get_device_capability(0)
    # Machine code (sm) runs within its major version; PTX (compute) on any later GPU.
    if not targets or any(
        (int(major), int(minor)) <= capability
        and (code_type == "compute" or int(major) == capability[0])
        for code_type, major, minor in targets
    ):
        return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(0)} "
        f"(compute capability {capability[0]}.{capability[1]}); install a build of torch that has, "
        "or pass --device cpu"
    )


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy ``tensor`` to ``device``, asynchronously only on CUDA, which keeps the source alive."""
    return tensor.to(device, non_blocking=device.type == "cuda")
