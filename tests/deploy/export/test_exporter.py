import json
import sys

import pytest

from mmsafas.deploy.export.exporter import NormalizingModel
from tests.support import REPOSITORY, draw_portrait, run, write_image


def test_export_bundle_has_two_files_and_no_local_path(bundle):
    assert sorted(path.name for path in bundle.iterdir()) == ["card.json", "model.onnx"]
    assert str(REPOSITORY).encode() not in (bundle / "model.onnx").read_bytes()


def test_export_mismatching_graph_writes_no_bundle(cli, checkpoint, tmp_path, monkeypatch):
    forward = NormalizingModel.forward
    monkeypatch.setattr(NormalizingModel, "forward", lambda self, v: forward(self, [v[0].flip(3)]))
    assert "differs from the model" in cli(
        "export", checkpoint, "--out", tmp_path / "out", fails=True
    )
    assert list(tmp_path.iterdir()) == [checkpoint]


@pytest.mark.parametrize("input_mode", ["cropped", "yunet"])
def test_infer_bundle_imports_only_light_runtime(request, bundle, tmp_path, input_mode):
    options = (
        ["--cropped"]
        if input_mode == "cropped"
        else ["--detector", "yunet", "--yunet", request.getfixturevalue("yunet")]
    )
    script = (
        "import sys; from importlib.metadata import packages_distributions\n"
        "before = set(sys.modules); from mmsafas.cli import main; main()\n"
        "used = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "used &= set(packages_distributions())\n"
        "used -= {'defusedxml', 'typing_extensions'}\n"  # optional imports of Pillow and msgspec
        "assert used <= {'mmsafas', 'numpy', 'cv2', 'PIL', 'onnxruntime', 'msgspec'}, used"
    )
    image = write_image(tmp_path / "a.jpg", draw_portrait())
    assert (
        json.loads(run(sys.executable, "-c", script, "infer", bundle, image, "--json", *options))[
            "live_score"
        ]
        > 0
    )
