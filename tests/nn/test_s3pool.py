import numpy as np
import pytest
import torch
from mmengine.registry import MODELS
from torch.nn import functional as F

from mmsafas import engine
from mmsafas.deploy.export.exporter import export
from mmsafas.errors import UserError
from tests.support import load_tiny_config


def build_s3pool(**options):
    return MODELS.build(dict(type="mmsafas.S3Pool", **options))


@pytest.mark.parametrize(
    ("size", "grid", "stride", "row_counts", "column_counts"),
    [
        ((8, 12), 4, 2, [2, 2], [2, 2, 2]),
        ((11, 5), 8, 2, [4, 2], [3]),
        ((7, 12), 6, 3, [2, 1], [2, 2]),
    ],
)
def test_s3pool_training_samples_each_strip_in_order(size, grid, stride, row_counts, column_counts):
    torch.manual_seed(0)
    indices = torch.arange(float(size[0] * size[1])).view(size).expand(200, 2, -1, -1)
    output = build_s3pool(kernel_size=1, stride=stride, grid_size=grid)(indices).long()
    rows, columns = output[:, 0, :, 0] // size[1], output[:, 0, 0, :] % size[1]
    assert (output == (rows[:, :, None] * size[1] + columns[:, None, :])[:, None]).all()
    for selected, counts, side in ((rows, row_counts, size[0]), (columns, column_counts, size[1])):
        assert (selected.diff() > 0).all() and selected.unique().tolist() == list(range(side))
        assert all(
            (sample_indices // grid).bincount().tolist() == counts for sample_indices in selected
        )


def test_s3pool_evaluation_equals_max_then_average_pooling():
    maps, layer = torch.randn(2, 3, 7, 8), build_s3pool(grid_size=4)
    max_pooled = F.max_pool2d(F.pad(maps, (0, 1, 0, 1), value=-torch.inf), 2, 1)
    assert layer(maps).shape == (2, 3, 4, 4)
    for _ in range(2):
        assert torch.equal(layer.eval()(maps), F.avg_pool2d(max_pooled, 2, ceil_mode=True))


@pytest.mark.parametrize("kernel_size", [1, 2, 3])
def test_s3pool_backward_reaches_only_selected_pixels(kernel_size):
    maps = torch.randperm(162).view(2, 1, 9, 9).float().requires_grad_()
    output = build_s3pool(kernel_size=kernel_size, grid_size=4)(maps)
    output.sum().backward()
    assert torch.equal(
        maps.grad, output.long().flatten().bincount(minlength=162)[maps.long()].float()
    )


def test_s3pool_stride_not_dividing_grid_raises():
    with pytest.raises(UserError, match=r"divides grid_size, got .*stride=2, grid_size=5"):
        build_s3pool(grid_size=5)


def test_s3pool_config_trains_and_exports(root, tmp_path):
    engine.train(load_tiny_config(root, tmp_path, {"model.input_size": 38}, "s3pool"))
    assert np.isfinite(export(tmp_path / "final.pth", tmp_path / "bundle").difference)
    assert b"AveragePool" in (tmp_path / "bundle/model.onnx").read_bytes()
