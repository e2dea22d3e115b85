"""The choice of a GPU, on mocks. tests/gpu/ has the real one."""

from types import SimpleNamespace

import pytest
import torch

from mmsafas.errors import UserError
from mmsafas.utils.devices import choose_device, copy_to_device


@pytest.mark.parametrize(
    ("capability", "targets", "usable"),
    [
        ((7, 0), "sm_75 sm_80 sm_90 compute_120", False),
        ((8, 9), "sm_75 sm_80 sm_90", True),
        ((12, 0), "sm_75 sm_90a", False),
        ((12, 0), "sm_75 sm_90 compute_90", True),
        ((10, 3), "sm_90 sm_100", True),
        ((9, 4), "gfx90a gfx942", True),
    ],
)
def test_choose_device_takes_gpu_only_if_torch_has_kernels(
    mock_cuda, monkeypatch, capability, targets, usable
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
    assert choose_device("cpu") == "cpu"
    if usable:
        assert choose_device() == choose_device("cuda") == "cuda"
        return
    with pytest.warns(UserWarning, match="using the CPU, since .* no kernels for the Mock GPU"):
        assert choose_device() == "cpu"
    with pytest.raises(UserError, match="no kernels for the Mock GPU"):
        choose_device("cuda")


@pytest.mark.parametrize(("device", "expected"), [("mps", False), ("cuda", True)])
def test_copy_to_device_is_asynchronous_only_for_cuda(device, expected):
    tensor = SimpleNamespace(to=lambda _, non_blocking=False: non_blocking)
    assert copy_to_device(tensor, torch.device(device)) is expected
