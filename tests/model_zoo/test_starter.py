import hashlib
import json
import multiprocessing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import cv2
import numpy as np
import pytest
import torch

from mmsafas.augmentation.scene_attacks import SCENE_ATTACKS
from mmsafas.config.loading import disable_downloads
from mmsafas.deploy import FASInferencer
from mmsafas.errors import UserError
from mmsafas.faces.context import ContextImage, compute_context_window
from mmsafas.faces.crop import Box
from mmsafas.faces.detection import load_detector
from mmsafas.faces.search import find_faces
from mmsafas.inference.backends.network import load_network, score_faces
from mmsafas.media.images import require_image
from mmsafas.models import starter_weights
from mmsafas.nn import MiniFASNet
from mmsafas.registry import MODELS
from tests.support import (
    REPOSITORY,
    Payload,
    compose_frame,
    draw_portrait,
    read_reference,
    require_shared_data,
    write_image,
)


def make_pattern(a, b):
    """Return the BGR test image that the reference file defines."""
    row, column, channel = np.indices((80, 80, 3))
    return ((a * row + b * column + 85 * channel) % 256).astype(np.uint8)


@pytest.fixture
def upstream_weights(monkeypatch):
    monkeypatch.setenv("MMSAFAS_STARTER", str(require_shared_data("minifasnet")))


@pytest.fixture
def mock_weights(tmp_path, monkeypatch):
    """Write random weights in the upstream format, and pin their checksums."""
    (directory := tmp_path / "upstream").mkdir()
    for variant, release in list(starter_weights.RELEASES.items()):
        weights = {f"module.{k}": v for k, v in MiniFASNet(variant).state_dict().items()}
        path = directory / release.file_name
        torch.save(weights, path, _use_new_zipfile_serialization=False)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        monkeypatch.setitem(starter_weights.RELEASES, variant, release._replace(sha256=digest))
    monkeypatch.delenv("MMSAFAS_STARTER", raising=False)
    return directory


@pytest.fixture
def server(mock_weights, monkeypatch):
    """Serve ``mock_weights`` on a free local port. Yield the list of requested paths."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=mock_weights)) as http:
        Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(starter_weights, "BASE_URL", f"http://127.0.0.1:{http.server_port}")
        yield requests
        http.shutdown()


@pytest.fixture
def image_path(tmp_path):
    return write_image(tmp_path / "image.jpg", compose_frame((draw_portrait(0, 300), 150, 80)))


def test_minifasnet_upstream_weights_match_reference_logits(upstream_weights):
    starter = load_network("starter")
    for case in read_reference("minifasnet")["logits"]:
        bgr, probabilities = make_pattern(case["a"], case["b"]), []
        for variant, release in starter_weights.RELEASES.items():
            network = MiniFASNet(variant).eval()
            network.load_state_dict(
                starter_weights.read_minifasnet(starter_weights.fetch_released_file(variant))
            )
            expected = torch.tensor(case[release.file_name.removesuffix(".pth")])
            logits = network(torch.from_numpy(bgr).permute(2, 0, 1)[None].float())[0]
            torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)
            probabilities.append(expected.softmax(0)[1].item())
        rgb = np.ascontiguousarray(bgr[..., ::-1])
        assert score_faces(starter, [[rgb, rgb]])[0] == pytest.approx(
            np.mean(probabilities), abs=1e-4
        )


def test_context_window_matches_upstream_reference():
    for case in read_reference("minifasnet")["windows"]:
        x, y, width, height = case["box_x_y_width_height"]
        box = Box(x, y, x + width, y + height)
        left, top, right, bottom = compute_context_window(
            box, case["scale"], *case["frame_width_height"]
        )
        assert [left, top, right - 1, bottom - 1] == case["left_top_right_bottom_inclusive"]


def test_starter_downloads_only_missing_or_corrupt_files(server, empty_cache, cli, image_path):
    first = json.loads(cli("infer", "starter", image_path, "--json").out)
    assert first["decision"] in ("live", "spoof") and len(server) == 2
    assert FASInferencer("starter")(image_path)[0] == first and len(server) == 2
    next(empty_cache.glob("*V2.pth")).write_bytes(b"corrupt")
    assert FASInferencer("starter")(image_path)[0] == first and len(server) == 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_released_file_concurrent_processes_download_once(server, empty_cache):
    context = multiprocessing.get_context("fork")  # the children inherit the mock server's address
    barrier = context.Barrier(4)

    def download_weights():
        barrier.wait(60)
        starter_weights.fetch_released_file("V2")

    processes = [context.Process(target=download_weights) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert ([process.exitcode for process in processes], len(server)) == ([0] * 4, 1)


def test_starter_invalid_or_missing_download_fails_and_is_not_cached(
    server, mock_weights, empty_cache, cli, image_path, tmp_path
):
    torch.save({"module.x": Payload(tmp_path / "ran")}, path := next(mock_weights.glob("*V2.pth")))
    assert "SHA256 hash of downloaded file" in cli("infer", "starter", image_path, fails=True)
    path.unlink()
    assert "MMSAFAS_STARTER" in cli("infer", "starter", image_path, fails=True)
    assert not list(empty_cache.glob("*.pth")) and not (tmp_path / "ran").exists()


def test_starter_directory_variable_verifies_files_without_download(
    server, mock_weights, monkeypatch, cli, image_path
):
    monkeypatch.setenv("MMSAFAS_STARTER", str(mock_weights))
    cli("infer", "starter", image_path)
    next(mock_weights.glob("*V2.pth")).write_bytes(b"another file")
    assert "has the wrong sha256" in cli("infer", "starter", image_path, fails=True)
    assert not server


def test_convert_minifasnet_directory_or_file_matches_starter(
    mock_weights, monkeypatch, cli, image_path, tmp_path
):
    monkeypatch.setenv("MMSAFAS_STARTER", str(mock_weights))
    sources = [mock_weights, *sorted(mock_weights.iterdir())]
    scores = []
    for index, source in enumerate(sources):
        cli("convert", source, "--out", out := tmp_path / f"{index}.pth")
        scores.append(FASInferencer(out)(image_path)[0]["live_score"])
    assert scores[0] == FASInferencer("starter")(image_path)[0]["live_score"]
    assert scores[0] == pytest.approx(np.mean(scores[1:]), abs=1e-6)
    assert load_network(tmp_path / "2.pth").metadata.views[0].context == 4
    torch.save({"conv_6_dw.weight": torch.zeros(1)}, invalid_path := tmp_path / "other.pth")
    assert "neither" in cli("convert", invalid_path, "--out", tmp_path / "no.pth", fails=True)


def test_starter_calibrated_and_exported_keeps_score(
    upstream_weights, cli, root, image_path, tmp_path
):
    command = ("calibrate", "starter", root / "sim_o", "--apcer", 0.5, "--no-quality-gate")
    command += ("--detector", "mtcnn")
    assert "--out" in cli(*command, fails=True)
    cli(*command, "--out", calibrated := tmp_path / "calibrated.pth")
    cli("export", calibrated, "--out", tmp_path / "bundle")
    original, exported = (
        FASInferencer(m, detector="mtcnn")(image_path)[0] for m in ("starter", tmp_path / "bundle")
    )
    assert exported["live_score"] == pytest.approx(original["live_score"], abs=1e-4)
    assert (
        exported["threshold"]
        == load_network(calibrated).metadata.threshold
        != original["threshold"]
    )


@pytest.fixture
def accurate_inferencer(upstream_weights):
    try:
        return FASInferencer("starter_accurate", detector="mtcnn")
    except UserError:
        pytest.skip("huggingface.co cannot be reached")


def test_starter_accurate_portrait_is_live_and_simulated_attacks_are_spoof(accurate_inferencer):
    image = require_image(require_shared_data("faces/001_smiling.jpg"))
    scene = ContextImage(image[..., ::-1].copy(), find_faces(load_detector("mtcnn"), image)[0])
    attacks = [
        SCENE_ATTACKS[name](scene, np.random.default_rng(0)).image[..., ::-1].copy()
        for name in ("paper_mask", "device_replay")
    ]
    results = accurate_inferencer([image, *attacks])
    assert [result["decision"] for result in results] == ["live", "spoof", "spoof"]


@pytest.mark.xfail(strict=True, reason="every simulated device has a screen's artifacts")
def test_starter_accurate_unaltered_portrait_in_bezel_is_spoof(accurate_inferencer):
    face = require_image(require_shared_data("faces/001_smiling.jpg"))
    framed = compose_frame(
        (cv2.copyMakeBorder(cv2.resize(face, (260, 260)), *[20] * 4, 0), 170, 60)
    )
    assert accurate_inferencer(framed)[0]["decision"] == "spoof"


def test_starter_accurate_stored_head_matches_model_shape():
    stored = json.loads((REPOSITORY / "mmsafas/model_zoo/starter_accurate.json").read_text())
    model = MODELS.build(disable_downloads(stored["model"]))
    assert model.head.planes.shape == np.shape(stored["head"]["planes"])
