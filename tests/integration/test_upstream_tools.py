"""mmpretrain's tools on the shipped configs. ``train`` and ``test`` are in test_installation.py."""

import re
import sys

import cv2
import matplotlib.pyplot as plt
import numpy as np
import pytest

from tests.support import REPOSITORY, TINY, to_cfg_options

CONFIG = REPOSITORY / "configs/safas_ocim.py"


@pytest.fixture
def run_tool(cli, tmp_path, monkeypatch):
    """A function that runs a tool in a temporary directory."""
    monkeypatch.chdir(tmp_path)
    yield lambda *arguments, **options: cli("stock", *arguments, **options)
    sys.modules.pop("pkg_resources", None)
    plt.close("all")


@pytest.mark.parametrize(("phase", "mode"), [("train", "pipeline"), ("test", "original")])
def test_browse_dataset_writes_image(run_tool, root, tmp_path, phase, mode):
    (tmp_path / "data").symlink_to(root)
    arguments = ("--phase", phase, "--mode", mode, "--show-number", 1, "--output-dir", "out")
    run_tool("browse_dataset", CONFIG, *arguments, "--not-show", *to_cfg_options(TINY))
    (image,) = tmp_path.glob("out/*")
    assert cv2.imread(image).std() > 10


def test_vis_cam_differs_between_hyperplanes(run_tool, root, finished, tmp_path):
    pytest.importorskip("pytorch_grad_cam")
    crop, options = next(root.glob("sim_m/crops/*")), to_cfg_options(TINY)
    layer = ("--target-layers", "backbone.net.layer1")  # the last one is a single cell at 32 px
    for plane in (0, 1):
        arguments = ("--target-category", plane, "--save-path", f"{plane}.png")
        run_tool("vis_cam", crop, CONFIG, finished / "final.pth", *layer, *arguments, *options)
    first, second = (cv2.imread(tmp_path / f"{plane}.png") for plane in (0, 1))
    assert first.shape == (32, 32, 3) and not np.array_equal(first, second)


@pytest.mark.parametrize(("protocol", "epochs"), [("OCI_M", 100), ("ICM_O", 300)])
def test_vis_scheduler_plots_schedule_of_protocol(run_tool, tmp_path, protocol, epochs):
    options = ("--not-show", "--save-path", "lr.png", "--cfg-options", f"protocol={protocol}")
    run_tool("vis_scheduler", CONFIG, *options)
    rates = np.repeat([5e-3, 2.5e-3, 1.25e-3], [epochs * 2 // 5, epochs * 2 // 5, epochs // 5])
    np.testing.assert_allclose(plt.gca().lines[0].get_ydata(), rates)
    assert (tmp_path / "lr.png").exists()


def test_get_flops_matches_resnet18(run_tool):
    output = run_tool("get_flops", CONFIG, "--shape", 224).out
    assert re.search(r"Flops: 1\.8\d*G\nParams: 11\.17\d*M", output)  # ResNet-18's


def test_stock_unknown_tool_prints_one_line(run_tool):
    assert "no tool 'vis_can'" in run_tool("vis_can", fails=True)
