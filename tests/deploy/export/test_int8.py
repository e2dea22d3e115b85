import shutil

import numpy as np
import onnx
import pytest

from mmsafas.deploy import FASInferencer
from mmsafas.deploy.calibrate import calibrate
from mmsafas.deploy.export import int8
from mmsafas.deploy.labeled_data import DataOptions
from mmsafas.errors import UserError
from mmsafas.inference.backends.bundle import GRAPH, Bundle
from tests.support import draw_portrait


@pytest.fixture
def quantize_copy(bundle, root, tmp_path, monkeypatch):
    """Return a function that quantizes a copy, with a mocked speedup of the convolutions."""
    directory = shutil.copytree(bundle, tmp_path / "int8")

    def quantize(speedup):
        speedups = iter([1.0, speedup])
        monkeypatch.setattr(int8, "_measure_speedup", lambda *_: next(speedups))
        return int8.quantize_bundle(directory, root, DataOptions(quality_gate=False)), directory

    return quantize


def test_quantize_bundle_faster_graph_keeps_scores(quantize_copy, bundle, monkeypatch):
    monkeypatch.setattr(int8, "MAX_ERROR_INCREASE", 1)  # all scores are near the threshold
    report, directory = quantize_copy(2.0)
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(directory / GRAPH).graph.node}
    before, after = (FASInferencer(model)(draw_portrait())[0] for model in (bundle, directory))
    assert 0 < abs(after["live_score"] - before["live_score"]) < 0.02 and 0 < report.drift < 0.02


def test_quantize_bundle_higher_error_rate_raises(quantize_copy, monkeypatch):
    def score_int8_as_live(network, faces, score=int8.score_faces):
        return score(network, faces) if network.directory.name == "int8" else np.ones(len(faces))

    monkeypatch.setattr(int8, "score_faces", score_int8_as_live)
    with pytest.raises(UserError, match=r"less accurate.* to 100.0% and the BPCER"):
        quantize_copy(2.0)


def test_export_int8_without_speedup_writes_no_bundle(cli, checkpoint, root, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "MIN_SPEEDUP", 1e9)
    export = ("export", checkpoint, "--out", tmp_path / "out", "--int8", root)
    assert "no faster" in cli(*export, fails=True) and list(tmp_path.iterdir()) == [checkpoint]


def test_quantize_bundle_calibrated_model_loses_error_bound(bundle, root, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_measure_speedup", lambda *_: 2.0)
    monkeypatch.setattr(int8, "MAX_ERROR_INCREASE", 1.0)
    directory, data = shutil.copytree(bundle, tmp_path / "bundle"), [root / "sim_m", root / "sim_o"]
    result = calibrate(directory, data, 0.5, quality_gate=False)
    assert "95% confidence" in result["threshold_source"]
    int8.quantize_bundle(directory, data, DataOptions(quality_gate=False))
    metadata = Bundle(directory).metadata
    assert (directory / "model.onnx").read_bytes() != (bundle / "model.onnx").read_bytes()
    assert (
        metadata.threshold == result["threshold"] and "confidence" not in metadata.threshold_source
    )
