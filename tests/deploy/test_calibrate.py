import json
import shutil
from contextlib import suppress
from copy import replace

import numpy as np
import pytest
from scipy.special import expit

from mmsafas.deploy import FASInferencer, independence
from mmsafas.deploy.calibrate import calibrate
from mmsafas.deploy.evaluate import evaluate
from mmsafas.errors import UserError
from mmsafas.formats.metadata import CropRule, FaceView
from mmsafas.inference.backends.network import load_network
from mmsafas.inference.backends.torch_network import TorchNetwork
from mmsafas.media.images import require_image
from mmsafas.prepare.domain import prepare_domain
from tests.support import compose_frame, draw_portrait, write_image, write_video

CROPS = {"cropped": True, "quality_gate": False}
CROP_FLAGS = ("--cropped", "--no-quality-gate")


@pytest.fixture
def model(checkpoint, monkeypatch):
    """Return a checkpoint with the threshold 0.5, which it scores at a mean brightness of 128."""

    def compute_logits(self, views):
        return (views[0].mean((1, 2, 3))[:, None] - 128) / 16

    monkeypatch.setattr(TorchNetwork, "compute_logits", compute_logits)
    update_metadata(checkpoint, threshold=0.5)
    return checkpoint


def update_metadata(model, **changes):
    network = load_network(model)
    network.save(replace(network.metadata, **changes))


def draw_noise(rng, brightness):
    noise = np.kron(rng.normal(0, 8, (8, 8, 1)), np.ones((6, 6, 3)))
    return np.uint8(np.round(brightness + noise - noise.mean()))


def write_camera(directory, live, attacks=()):
    """Write dissimilar images of the given brightnesses. Return a list with a recording each."""
    rng, rows = np.random.default_rng(0), ["path,label,recording"]
    for label, brightnesses in (("live", live), ("spoof", attacks)):
        for index, brightness in enumerate(brightnesses):
            write_image(directory / f"{label}/{index}.png", draw_noise(rng, brightness))
            rows.append(f"{label}/{index}.png,{label},{label}{index}")
    (directory / "list.csv").write_text("\n".join(rows))
    return directory / "list.csv"


@pytest.fixture
def listing(tmp_path):
    """Write 60 attack recordings, whose highest scores interleave with those of 20 live ones."""
    return write_camera(tmp_path / "door", np.linspace(149, 187, 20), np.linspace(42, 160, 60))


def test_calibrate_enough_recordings_meets_request_with_bound(model, listing):
    bounded = calibrate(model, listing, 0.1, **CROPS)
    assert (bounded["false_accepts"], bounded["supported"], bounded["warnings"]) == (1, True, [])
    assert bounded["apcer_upper_bound"] == pytest.approx(0.0766, abs=1e-4)
    assert "at most 7.66% on new recordings" in load_network(model).metadata.threshold_source
    update_metadata(model, threshold=0.5)
    observed = calibrate(model, listing, 0.1, observed=True, **CROPS)
    assert (observed["false_accepts"], observed["supported"]) == (6, False)


def test_calibrate_unnamed_images_writes_copy_without_claim(cli, model, listing, tmp_path):
    out = tmp_path / "door.pth"
    output = cli("calibrate", model, listing.parent, "--apcer", 0.05, "--out", out, *CROP_FLAGS)
    source = load_network(out).metadata.threshold_source
    assert "confidence" not in source + output.out
    assert "met on these samples only" in source and source in output.out
    assert (
        "APCER 0.00%" in output.out and "needs 59" in output.err and "attack has 1 " in output.err
    )


def test_calibrate_separate_videos_count_as_recordings(model, tmp_path):
    rng = np.random.default_rng(0)
    for index, brightness in enumerate([180, 190, 60, 70, 80]):
        path = tmp_path / "door" / ("live" if brightness > 128 else "spoof") / f"{index}.avi"
        write_video(path, [draw_noise(rng, brightness)] * 3)
    result = calibrate(model, tmp_path / "door", 0.7, **CROPS)
    assert (result["independent_samples"], result["supported"]) == ({"attack": 3}, True)


def test_calibrate_three_attacks_keeps_threshold_and_fails_in_place(cli, model, tmp_path):
    listing, content = write_camera(tmp_path, [100, 180, 190], [60, 70, 80]), model.read_bytes()
    command = ("calibrate", model, listing, "--apcer", 0.05, *CROP_FLAGS)
    assert "attack has 3" in cli(*command, fails=True)
    assert model.read_bytes() == content
    result = json.loads(cli(*command, "--out", tmp_path / "copy.pth", "--json").out)
    assert (result["threshold"], result["supported"]) == (0.5, False)


@pytest.mark.parametrize(("lowest_live", "expected"), [(140, 0.5), (112, expit(-1))])
def test_calibrate_supported_request_loosens_only_for_gain(model, tmp_path, lowest_live, expected):
    listing = write_camera(tmp_path, [lowest_live, 150, 160], np.linspace(40, 60, 30))
    result = calibrate(model, listing, 0.1, **CROPS)
    assert result["threshold"] == pytest.approx(expected, abs=0.02)
    assert (result["false_rejects"], result["false_accepts"], result["supported"]) == (0, 0, True)


def test_calibrate_any_request_without_enough_attacks_never_loosens(model, tmp_path):
    rng, thresholds = np.random.default_rng(0), []
    for index in range(12):
        live = rng.uniform(0, 40, rng.integers(1, 9)) + rng.uniform(90, 150)
        listing = write_camera(tmp_path / str(index), live, rng.uniform(40, 90, rng.integers(4)))
        request = {rng.choice(["apcer", "bpcer"]): 0.2, "observed": rng.random() < 0.5}
        with suppress(UserError):
            result = calibrate(model, listing, out=tmp_path / f"{index}.pth", **request, **CROPS)
            thresholds.append(result["threshold"])
    assert len(thresholds) > 3 and min(thresholds) >= 0.5


def test_calibrate_live_samples_only_tightens_or_fails(cli, model, tmp_path):
    low, high = (write_camera(tmp_path / str(n), np.linspace(n, n + 60, 30)) for n in (100, 140))
    assert "--bpcer" in cli("calibrate", model, high, "--apcer", 0.1, *CROP_FLAGS, fails=True)
    content, flags = model.read_bytes(), ("--bpcer", 0.1, *CROP_FLAGS)
    assert "Lowering it needs attacks" in cli("calibrate", model, low, *flags, fails=True)
    assert model.read_bytes() == content
    assert "APCER unknown" in cli("calibrate", model, high, *flags).out
    metadata = load_network(model).metadata
    assert metadata.threshold > 0.6 and "APCER is unknown" in metadata.threshold_source


def test_calibrate_swapped_labels_changes_nothing(model, tmp_path):
    listing, content = write_camera(tmp_path, [60, 70, 80], [170, 180, 190]), model.read_bytes()
    for request in ({"apcer": 0.1}, {"bpcer": 0.1}):
        with pytest.raises(UserError, match="labels look swapped"):
            calibrate(model, listing, **request, **CROPS)
    assert model.read_bytes() == content


def test_calibrate_duplicates_under_other_names_count_once(model, listing):
    rows = [listing.read_text()]
    for index in range(60):
        original = listing.parent / f"spoof/{index}.png"
        shutil.copy(original, original.with_name(f"copy{index}.png"))
        write_image(original.with_name(f"next{index}.png"), require_image(original) + 2)
        rows += [f"spoof/{name}{index}.png,spoof,{name}{index}" for name in ("copy", "next")]
    listing.write_text("\n".join(rows))
    result = calibrate(model, listing, 0.02, observed=True, **CROPS)
    assert (result["num_attacks"], result["independent_samples"]) == (180, {"attack": 60})
    assert not result["supported"]


def test_calibrate_near_identical_images_keeps_no_edge_per_pair(model, tmp_path, monkeypatch):
    edge_counts, label_components = [], independence.connected_components

    def record_edge_count(graph, **options):
        edge_counts.append(graph.nnz)
        return label_components(graph, **options)

    monkeypatch.setattr(independence, "connected_components", record_edge_count)
    monkeypatch.setattr(independence, "_BLOCK_SIZE", 8, raising=False)
    image = draw_noise(np.random.default_rng(0), 160)
    for index in range(100):
        image[index // 10 + 10, index % 10 + 10] += 9
        write_image(tmp_path / f"live/{index}.png", image)
    result = calibrate(model, tmp_path / "live", bpcer=0.1, observed=True, **CROPS)
    assert result["independent_samples"] == {"live": 1} and max(edge_counts) < 2000


def test_group_duplicates_chain_across_blocks_is_one_group():
    offsets = np.arange(1240) - np.arange(1200)[:, None]
    thumbnails = np.float32((offsets >= 0) & (offsets < 40)) / np.float32(40**0.5)
    thumbnails = np.delete(thumbnails, 700, axis=0)  # only consecutive rows are similar
    groups = independence.group_duplicates(thumbnails, np.ones(1199, bool))
    assert groups.tolist() == [0] * 700 + [1] * 499


@pytest.mark.parametrize("column_name", ["subject", "Recording ID"])
def test_calibrate_list_names_groups_and_split(model, listing, column_name):
    rows = [f"live/{n}.png,live,val," for n in range(20)]
    rows += [f"spoof/{n}.png,spoof,{'val' if n < 40 else 'test'},r{n % 4}" for n in range(60)]
    listing.write_text("\n".join([f"path,label,split,{column_name}", *rows]))
    result = calibrate(model, listing, 0.6, split="validation", **CROPS)
    assert (result["num_attacks"], result["independent_samples"]) == (40, {"attack": 4})
    assert result["bpcer_upper_bound"] is None
    with pytest.raises(UserError, match="no split 'train'; it has dev, test"):
        calibrate(model, listing, 0.6, split="train", **CROPS)


def test_calibrate_prepared_clip_bounds_score_of_infer(model, tmp_path):
    """Use an attack that is dark only in the frames that the test loop would score."""
    rng, raw = np.random.default_rng(0), tmp_path / "raw"
    attack = [60 if index in (3, 8) else 180 for index in range(12)]
    write_video(raw / "spoof/a.avi", [draw_noise(rng, brightness) for brightness in attack])
    write_video(raw / "live/b.avi", [draw_noise(rng, 200) for _ in range(12)])
    prepare_domain("folder", raw, tmp_path / "door", CropRule(every=1), cropped=True)
    update_metadata(model, eval_frames=2)
    result = calibrate(model, tmp_path / "door", 0.05, tmp_path / "door.pth", quality_gate=False)
    inferencer = FASInferencer(tmp_path / "door.pth", quality_gate=False)
    inputs = [raw / "spoof/a.avi", draw_noise(rng, 178), raw / "live/b.avi"]
    decisions = [prediction["decision"] for prediction in inferencer(inputs, cropped=True)]
    assert (result["false_accepts"], decisions) == (0, ["spoof", "spoof", "live"])


@pytest.fixture
def wide_camera(model, tmp_path):
    """Give ``model`` a context view, and return a directory of raw images for it."""
    update_metadata(model, views=(FaceView(32, context=2.0),), threshold=1e-6)
    for seed in range(3):
        image = compose_frame((draw_portrait(seed, 220), 40, 10), size=(320, 240))
        write_image(tmp_path / f"raw/live/{seed}.png", image)
    return tmp_path / "raw"


def test_calibrate_domain_of_other_detector_uses_boxes_of_infer(model, wide_camera, yunet):
    prepare_domain("folder", wide_camera, domain := wide_camera.parent / "door")
    prepared, raw = (
        calibrate(model, data, None, f"{data}.pth", bpcer=0.1, yunet=yunet)["threshold"]
        for data in (domain, wide_camera)
    )
    assert prepared == pytest.approx(raw, abs=1e-6)
    assert load_network(f"{domain}.pth").metadata.threshold_detector == "yunet"


def test_export_threshold_of_missing_yunet_writes_no_bundle(cli, model, tmp_path, monkeypatch):
    monkeypatch.setattr("mmsafas.faces.detection._fetch_from_hub", lambda: None)
    monkeypatch.delenv("MMSAFAS_YUNET", raising=False)
    update_metadata(model, threshold_origin="calibration", threshold_detector="yunet")
    assert "--yunet" in cli("export", model, "--out", tmp_path / "bundle", fails=True)


@pytest.mark.parametrize("command", [("calibrate", "--bpcer", 0.1), ("adapt",)])
def test_threshold_commands_fallback_detector_raises(cli, model, wide_camera, monkeypatch, command):
    monkeypatch.setattr("mmsafas.inference.inferencer.find_yunet_weights", lambda *_: None)
    arguments = (*command, model, wide_camera, "--out", out := wide_camera.parent / "out.pth")
    assert "--detector mtcnn" in cli(*arguments, fails=True)
    if command[0] == "calibrate":
        cli(*arguments, "--detector", "mtcnn")
        assert load_network(out).metadata.threshold_detector == "mtcnn"


def test_calibrate_records_provenance_for_renamed_data(model, listing, tmp_path):
    calibrate(model, listing, 0.1, **CROPS)
    renamed = listing.parent.rename(tmp_path / "renamed")
    result = evaluate(model, renamed, **CROPS)
    assert any("calibrated on renamed" in warning for warning in result["warnings"])
    metadata = load_network(model).metadata
    provenance = metadata.threshold_origin, metadata.threshold_data, metadata.threshold_detector
    assert provenance == ("calibration", ("list",), None) and not result["trained_on"]


def test_evaluate_reworded_threshold_source_keeps_leak_warning(model, listing):
    def has_leak_warning():
        result = evaluate(model, listing, **CROPS)
        is_warned = any("was calibrated on" in warning for warning in result["warnings"])
        assert is_warned == bool(result["calibrated_on"])
        return is_warned

    update_metadata(model, threshold_source="calibrated on list for an APCER of 0.1")
    assert not has_leak_warning()
    calibrate(model, listing, 0.1, **CROPS)
    update_metadata(model, threshold_source="reworded text")
    assert has_leak_warning()


@pytest.mark.parametrize("model_type", ["checkpoint", "bundle"])
def test_calibrate_copy_is_complete_or_absent(
    cli, request, root, tmp_path, monkeypatch, model_type
):
    model, out = request.getfixturevalue(model_type), tmp_path / "out/copy"
    command = ("calibrate", model, root / "sim_o", "--no-quality-gate", "--out", out, "--apcer")
    before = load_network(model).metadata

    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        assert "No space" in cli(*command, 0.5, fails=True)
    assert not list(out.parent.iterdir())
    assert "as in 0.01" in cli(*command, 5, fails=True)
    output = cli(*command, 0.01, "--json")
    (result,) = FASInferencer(out)(draw_portrait(), cropped=True)
    assert result["threshold"] == json.loads(output.out)["threshold"] != before.threshold
    assert "calibrated on sim_o" in result["threshold_source"] and "trained on sim_o" in output.err
    assert load_network(model).metadata == before
    assert "exists already" in cli(*command, 0.5, fails=True)
