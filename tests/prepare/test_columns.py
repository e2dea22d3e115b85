from unicodedata import normalize

import numpy as np
import pytest

from mmsafas.errors import UserError
from mmsafas.formats.manifest import Clip, Clips, read_manifest, write_domain_metadata
from mmsafas.formats.metadata import CropRule, DomainMetadata
from mmsafas.formats.score_files import read_scores, write_scores
from mmsafas.formats.scores import Scores
from mmsafas.formats.splits import normalize_split_name
from mmsafas.media.encoding import encode_jpeg
from mmsafas.prepare.domain import prepare_domain
from mmsafas.prepare.layouts import index_samples
from mmsafas.protocols.subjects import get_subject_ids
from tests.support import draw_portrait, write_image


def prepare_list(directory, text):
    for name in "ab":
        write_image(directory / f"{name}.png", draw_portrait(side=16))
    (directory / "list.csv").write_text(text)
    return read_manifest(
        prepare_domain(
            "csv", directory, directory / "root" / directory.name, cropped=True
        ).directory
    )


def test_prepare_extra_columns_are_stored_and_joined(tmp_path):
    first = prepare_list(
        tmp_path / "door",
        "Age Group,path,label,frames,,Light\n=old,a.png,live,9,x,Dim\n-,b.png,spoof,7,y,dim\n",
    )
    second = prepare_list(tmp_path / "desk", "path,label,LIGHT,Domain\na.png,live,sun,lobby\n")
    assert first.get_column("age_group").tolist() == ["=old", "-"]
    assert first.get_column("list_frames").tolist() == ["9", "7"] and first.acquired.all()
    joined = Clips.concatenate([first, second])[np.array([2, 1])]
    assert joined.get_column("light").tolist() == ["sun", "Dim"]
    assert joined.get_column("AgeGroup").tolist() == ["", "-"]
    assert joined.get_column("domain").tolist() == ["lobby", "door"]
    assert joined.get_column("Label").tolist() == ["live", "spoof"]
    with pytest.raises(UserError, match=r"no column 'lens'; .*subject, .*Age Group"):
        first.get_column("lens")


def test_oulu_layout_video_name_gives_phone_and_session(tmp_path):
    (tmp_path / "6_2_55_4.avi").touch()
    assert index_samples("oulu_npu", tmp_path)[1][0].columns == {"phone": "6", "session": "2"}


def test_split_name_common_spellings_are_normalized(tmp_path):
    spellings_by_split = {
        "train": ["TRAIN", "Training set", "train_2", "trainval"],
        "dev": ["val", "Validation", "valid", "devel", "Dev-Set", "val1"],
        "test": ["Test", "testing", "eval", "held-out", "test2", "public_test", "testB"],
        "fold1": ["Fold1"],
    }
    for split, spellings in spellings_by_split.items():
        assert set(map(normalize_split_name, spellings)) == {split}
    clips = prepare_list(
        tmp_path, "path,label,split\na.png,live,Validation\nb.png,spoof,test_hard\n"
    )
    assert clips.split.tolist() == ["dev", "test"]


def test_get_subject_ids_same_name_matches_only_across_user_domains(tmp_path):
    layouts = {"door": "csv", "desk": "folder", "oulu_npu": "safas", "phone2": "oulu_npu"}
    parts = []
    for domain, layout in (layouts | {"msu": "msu_mfsd"}).items():
        metadata = DomainMetadata(
            layout=layout, crop_rule=CropRule(), cropped=True, simulated=False
        )
        write_domain_metadata(tmp_path / domain, metadata)
        subject = "P1" if domain == "door" else "p1"
        parts.append(Clips.from_rows([Clip("a", True, subject=subject), Clip("b", True)], domain))
    subject_ids = get_subject_ids(tmp_path, Clips.concatenate(parts)).tolist()
    door, desk, oulu, oulu_again, msu = subject_ids[::2]
    assert door == desk and oulu == oulu_again and len({door, oulu, msu}) == 3
    assert set(subject_ids[1::2]) == {""}


@pytest.mark.parametrize("name", ["NA", "None", "null", "nan"])
def test_list_with_null_like_names_keeps_them_in_manifest_and_scores(tmp_path, name):
    (tmp_path / name).write_bytes(encode_jpeg(draw_portrait(side=16)))
    header = "path,label,subject,split,attack_type,light"
    clips = prepare_list(tmp_path, f"{header}\n{name},spoof,{name},{name},{name},{name}\n")
    text = dict(key=clips.key, subject=clips.subject, attack_type=clips.attack_type)
    write_scores(tmp_path / "scores.txt", Scores.from_columns([0.5], [False], **text))
    scores = read_scores(tmp_path / "scores.txt")
    assert [*scores.key, *scores.subject, *clips.get_column("light")] == [name] * 3
    assert [*scores.attack_type, *clips.split] == [name.lower()] * 2
    assert f"{name!r} was read as a name" in index_samples("csv", tmp_path)[0].warnings[0]


@pytest.mark.parametrize(("list_form", "disk_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_list_in_other_unicode_form_finds_files(tmp_path, list_form, disk_form):
    names = ["José/é.png", "한글/が.png", str(tmp_path / "außen/Zoë.png")]
    files = [tmp_path / "list" / normalize(disk_form, name) for name in names]
    for path in files:
        write_image(path, draw_portrait(side=16))
    rows = "".join(f"{normalize(list_form, name)},live\n" for name in names)
    (tmp_path / "list/list.csv").write_text(f"path,label\n{rows}")
    tree, samples = index_samples("csv", tmp_path / "list")
    assert {tree.root / sample.path for sample in samples} == set(files)
