import argparse

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision.transforms import functional as vision

from mmsafas.deploy import FASInferencer
from tests.support import draw_portrait


@pytest.mark.parametrize("zipped", [False, True])
def test_convert_upstream_checkpoint_matches_upstream_scores(cli, tmp_path, zipped):
    torch.manual_seed(0)
    network = torchvision.models.resnet18()
    network.fc = torch.nn.Identity()
    for name in ("fc0", "fc1", "fc2", "fc_scale"):
        network.add_module(name, torch.nn.Linear(512, 1))
    network.proj, network.bn_scale = (
        torch.nn.Sequential(torch.nn.Linear(512, 8)),
        torch.nn.BatchNorm1d(1),
    )
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 40, 0.5)
    network.fc0(network(torch.randn(2, 3, 64, 64))).sum().backward()
    optimizer.step()
    upstream = {
        "epoch": 3,
        "state_dict": network.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler,
        "args": argparse.Namespace(protocol="O_C_I_to_M"),
        "eva": (np.float64(0.1), np.float64(0.9)),
    }
    torch.save(upstream, tmp_path / "upstream.pth", _use_new_zipfile_serialization=zipped)
    assert "mmsafas convert" in cli("infer", tmp_path / "upstream.pth", "a.jpg", fails=True)
    cli("convert", tmp_path / "upstream.pth", "--out", tmp_path / "converted.pth")
    inferencer = FASInferencer(tmp_path / "converted.pth")
    assert inferencer.network.metadata.target == "msu_mfsd"
    for seed, width in ((0, 256), (1, 200)):
        crop = draw_portrait(seed, width * 5 // 4)[:, :width]
        view = vision.resize(vision.center_crop(Image.fromarray(crop), width), 256)
        image = vision.normalize(
            vision.to_tensor(view), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
        )
        features = network.eval()(image[None])
        expected = (
            sum(
                plane(features).sigmoid().item()
                for plane in (network.fc0, network.fc1, network.fc2)
            )
            / 3
        )
        assert inferencer(crop, cropped=True)[0]["live_score"] == pytest.approx(expected, abs=1e-4)
