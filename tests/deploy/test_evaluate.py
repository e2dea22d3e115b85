import json
from copy import replace

import cv2
import numpy as np
import pytest

from mmsafas.deploy import FASInferencer
from mmsafas.deploy.evaluate import evaluate
from mmsafas.formats.metadata import FaceView
from mmsafas.formats.score_files import read_scores
from mmsafas.inference.backends.network import load_network
from mmsafas.prepare.domain import prepare_domain
from tests.support import compose_frame, draw_moving_face, draw_portrait, write_image, write_video


def draw_scene(seed):
    return compose_frame((draw_portrait(seed, 220), 40, 10), size=(320, 240))


@pytest.fixture(scope="module")
def raw_directory(tmp_path_factory):
    raw_directory = tmp_path_factory.mktemp("raw") / "door"
    for seed, name in enumerate(
        ["Live/a.png", "Live/b.png", "spoof/print/c.png", "spoof/replay/d.png"]
    ):
        write_image(raw_directory / name, draw_scene(seed))
    write_image(raw_directory / "Live/dark.png", cv2.convertScaleAbs(draw_scene(5), alpha=0.1))
    write_image(raw_directory / "spoof/print/empty.png", compose_frame(size=(320, 240)))
    write_video(raw_directory / "spoof/replay/e.avi", draw_moving_face(6, frames=3))
    return raw_directory


def test_evaluate_prepared_domains_match_test_loop(cli, finished, root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ("evaluate", finished / "final.pth", "--no-quality-gate")
    output = cli(*command, root / "sim_m", root / "sim_o", "--by", "Domain", "--json")
    result, trained = json.loads(output.out), json.loads((finished / "metrics.json").read_text())
    keys = ("auc", "hter", "apcer", "bpcer", "threshold")
    assert [result["by"]["sim_m"][k] for k in keys] == pytest.approx([trained[k] for k in keys])
    low, high = result["by"]["sim_m"]["intervals"]["hter"]
    assert low <= trained["hter"] < high
    assert result["trained_on"] == ["sim_o"] and "trained on sim_o" in output.err
    recomputed = cli("metrics", result["score_file"], "--threshold", result["threshold"], "--json")
    for key, value in json.loads(recomputed.out).items():
        assert result[key] == value or key == "threshold_source"
    assert "scores_2.csv" in cli(*command, root / "sim_m", "--by", "attack_type").out


def test_evaluate_raw_files_match_inferencer(finished, inferencer, raw_directory, tmp_path):
    result = evaluate(finished / "final.pth", raw_directory, score_file=tmp_path / "scores.csv")
    scores = read_scores(tmp_path / "scores.csv")
    predictions = inferencer([raw_directory.parent / key for key in scores.key])
    np.testing.assert_allclose(
        scores.score, np.array([d["live_score"] for d in predictions], float), atol=1e-6
    )
    assert (result["num_live"], result["failed_live"], result["num_attacks"]) == (2, 1, 3)
    assert result["failed_by_type"] == {"print": 1}
    assert result["bpcer_with_failures"] == (result["false_rejects"] + 1) / 3
    opposite_decision = {"Live": "spoof", "spoof": "live"}
    assert {error["sample"] for error in result["worst_errors"]} == {
        key
        for key, d in zip(scores.key, predictions, strict=True)
        if d["decision"] == opposite_decision[key.split("/")[1]]
    }


def test_evaluate_live_only_list_groups_by_extra_column(cli, finished, raw_directory, tmp_path):
    listing = tmp_path / "users.csv"
    rows = [
        f"{raw_directory}/Live/a.png;real;Young",
        f"{raw_directory}/Live/b.png;real;young",
        "gone.png;real;old",
    ]
    text = "\n".join(["Path;Label;Age group", *rows])
    listing.write_text(text)
    command = ("evaluate", finished / "final.pth", listing, "--scores")
    result = json.loads(cli(*command, tmp_path / "s.csv", "--by", "age_group", "--json").out)
    assert (result["auc"], result["apcer"], result["intervals"]) == (None, None, {})
    assert {name: metrics["num_live"] for name, metrics in result["by"].items()} == {
        "Young": 2,
        "old": 0,
    }
    assert "APCER is unknown" in cli(*command, tmp_path / "s.csv").out
    assert "no column 'light'" in cli(*command, tmp_path / "s.csv", "--by", "light", fails=True)
    assert "not an mmsafas score file" in cli(*command, listing, fails=True)
    assert listing.read_text() == text


def test_evaluate_context_model_needs_context_images_and_ignores_margin(
    checkpoint, root, raw_directory, tmp_path
):
    network = load_network(checkpoint)
    prepare_domain(
        "folder", raw_directory, tmp_path / "door", replace(network.metadata.crop_rule, margin=0.3)
    )
    with pytest.raises(ValueError, match="prepared with --margin"):
        evaluate(checkpoint, tmp_path / "door")
    network.save(replace(network.metadata, views=(FaceView(32, context=2.0),)))
    for name, data in (("prepared", tmp_path / "door"), ("raw", raw_directory)):
        evaluate(checkpoint, data, score_file=tmp_path / name)
    prepared, raw = (read_scores(tmp_path / name).score[:-1] for name in ("prepared", "raw"))
    np.testing.assert_allclose(prepared, raw, atol=5e-3)  # the faster search shifts the boxes
    prepare_domain("folder", raw_directory, tmp_path / "tight/door", surroundings=False)
    with pytest.raises(ValueError, match="does not store"):
        evaluate(checkpoint, tmp_path / "tight")


def test_evaluate_bundle_against_its_checkpoint_shows_no_difference(finished, bundle, root):
    result = evaluate(bundle, root / "sim_m", against=finished / "final.pth", quality_gate=False)
    assert result["comparison"]["hter"] == {"difference": 0, "interval": [0, 0], "better": None}


def test_evaluate_reversed_labels_warns(finished, raw_directory, tmp_path):
    model, files = (
        finished / "final.pth",
        [raw_directory / "Live/a.png", raw_directory / "Live/b.png"],
    )
    low, high = sorted(FASInferencer(model)(files), key=lambda result: result["live_score"])
    (tmp_path / "l.csv").write_text(f"path,label\n{low['input']},live\n{high['input']},spoof")
    assert "AUC is under 0.5" in evaluate(model, tmp_path / "l.csv")["warnings"][0]


def test_evaluate_single_class_directory_is_scored(finished, raw_directory):
    result = evaluate(finished / "final.pth", raw_directory / "Live")
    assert (result["num_live"], result["failed_live"], result["num_attacks"]) == (2, 1, 0)


@pytest.mark.parametrize(
    ("column_name", "group_count", "unit"),
    [
        ("camera", 8, None),
        ("subject", 1, None),
        ("subject", 8, "subjects"),
        ("clip", 8, "recordings"),
    ],
)
def test_evaluate_intervals_need_named_groups(
    cli, finished, tmp_path, column_name, group_count, unit
):
    rows = [f"path,label,{column_name}"]
    for index in range(8):
        write_image(tmp_path / f"{index}.png", draw_portrait(index, 96)[20:-20, 20:-20])
        rows.append(f"{index}.png,{('live', 'spoof')[index % 2]},name{index % group_count}")
    (listing := tmp_path / "list.csv").write_text("\n".join(rows))
    model, scores = finished / "final.pth", tmp_path / "scores.csv"
    options = {"cropped": True, "quality_gate": False}
    result = evaluate(model, listing, against=model, score_file=scores, **options)
    from_file = json.loads(cli("metrics", scores, "--intervals", "--json").out)
    claims = result["intervals"], result["comparison"]["auc"]["interval"], from_file["intervals"]
    assert list(map(bool, claims)) == [unit is not None] * 3
    assert result["intervals_over"] == unit


def test_evaluate_unwritable_score_file_prints_result(
    cli, capsys, finished, root, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work_dirs").touch()
    command = ("evaluate", finished / "final.pth", root / "sim_m", "--no-quality-gate")
    output = cli(*command)
    assert "HTER" in output.out and "The scores are in" not in output.out
    assert "cannot be written" in output.err
    assert "not written" in cli(*command, "--scores", "work_dirs/s.csv", "--json", fails=True)
    assert json.loads(capsys.readouterr().out)["score_file"] is None


def test_evaluate_second_by_adds_a_table(cli, finished, root, tmp_path):
    command = ("evaluate", finished / "final.pth", root / "sim_m", "--scores", tmp_path / "s.csv")
    command += ("--no-quality-gate", "--by", "domain", "--by", "label")
    assert cli(*command).out.count("95% interval") == 2
    result = json.loads(cli(*command, "--json").out)
    values = {column: list(by_value) for column, by_value in result["by_columns"].items()}
    assert values == {"domain": ["sim_m"], "label": ["live", "spoof"]}
    assert (result["by_column"], result["by"]) == ("domain", result["by_columns"]["domain"])
