import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mmsafas.errors import UserError
from mmsafas.formats.manifest import Clips, list_domains, read_manifest
from mmsafas.media.images import read_image
from mmsafas.prepare.synth import synthesize_corpus
from tests.support import draw_portrait, write_image


def read_all_clips(root):
    return Clips.concatenate([read_manifest(root / domain) for domain in list_domains(root)])


def test_synthesize_corpus_size_and_brightness_are_independent_of_label(tmp_path):
    synthesize_corpus(tmp_path, subjects=10, takes=3, frames=1, workers=1)
    clips = read_all_clips(tmp_path)
    images = [read_image(tmp_path / clips.list_crop_paths(row)[0]) for row in range(len(clips))]
    heights, brightness = (np.array(list(map(cue, images))) for cue in (len, np.mean))
    for cue in (heights, brightness):
        assert roc_auc_score(clips.is_live, cue) == pytest.approx(0.5, abs=0.08)
    assert heights[clips.domain == "sim_i"].max() < heights[clips.domain == "sim_o"].min()
    assert len(set(zip(clips.subject, clips.domain, strict=True))) == len(set(clips.subject)) == 40
    assert set(clips.attack_type) == {"", "print", "replay"}


def test_synthesize_corpus_with_portraits_is_deterministic_and_subject_disjoint(tmp_path):
    for subject in range(8):
        for expression in ("calm", "glad"):
            write_image(tmp_path / f"faces/{subject}_{expression}.jpg", draw_portrait(subject, 96))
    for name, workers in (("a", 1), ("b", 2)):
        synthesize_corpus(tmp_path / name, tmp_path / "faces", frames=1, workers=workers)
    clips = read_all_clips(tmp_path / "a")
    assert len(set(zip(clips.subject, clips.domain, strict=True))) == 8
    first, second = (
        [p.read_bytes() for p in sorted(tmp_path.glob(f"{n}/*/crops/*"))] for n in "ab"
    )
    assert len(first) == 64 and first == second
    with pytest.raises(UserError, match="images of 8 subjects, expected at least 12"):
        synthesize_corpus(tmp_path / "c", tmp_path / "faces", subjects=3)


def test_synthesize_corpus_over_other_data_raises(tmp_path):
    kept = write_image(tmp_path / "sim_c/crops/mine.png", draw_portrait(side=16))
    with pytest.raises(UserError, match="holds other data"):
        synthesize_corpus(tmp_path)
    assert kept.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subjects": 1}, "subjects must be at least 2, got 1"),
        ({"subjects": 3, "like_public": True}, "subjects must be at least 4, got 3"),
        ({"takes": 0}, "takes must be at least 1, got 0"),
        ({"frames": 0}, "frames must be at least 1, got 0"),
        ({"seed": -1}, "seed must be at least 0, got -1"),
    ],
)
def test_synthesize_corpus_argument_below_minimum_raises(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        synthesize_corpus(tmp_path, **options)
