import csv
import io
import json
import os

import pytest

from mmsafas.prepare.layouts import index_samples
from tests.support import MMSAFAS, require_shared_data, run

REPLAY_LIVE = "client001_session01_webcam_authenticate_adverse_1"
REPLAY_PRINT = "attack_print_client003_session01_highdef_photo_adverse"
MSU_LIVE = "real_client002_android_SD_scene01"
UNRELATED_FILES = [
    ".DS_Store",
    "ffmpeg/demo.avi",
    "enroll/train/client001_session01_webcam_enroll_adverse.mov",
    "Protocols/Protocol_1/Train.txt",
]


def create_files(root, paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return root


def list_samples(cli, layout, source, *options):
    header, *rows = csv.reader(io.StringIO(cli("prepare", layout, source, "--list", *options).out))
    assert header == ["path", "label", "split", "subject", "attack_type"]
    return {row[0]: " ".join(value or "-" for value in row[1:]) for row in rows}


@pytest.mark.parametrize("wrapper", ["", "real attack/test/Data Set.zip/"])
@pytest.mark.parametrize(
    "layout", ["oulu_npu", "casia_fasd", "replay_attack", "msu_mfsd", "replay_mobile"]
)
def test_public_layout_real_file_names_give_published_labels(cli, tmp_path, layout, wrapper):
    _, *rows = (
        line.split("\t")
        for line in require_shared_data(f"names/{layout}.tsv").read_text().splitlines()
    )
    paths = [wrapper + row[0] for row in rows]
    sidecars = ["/._".join(paths[0].rsplit("/", 1)), paths[0].rsplit(".", 1)[0] + ".txt"]
    source = create_files(
        tmp_path / "liveness test", paths + sidecars + [wrapper + s for s in UNRELATED_FILES]
    )
    assert list_samples(cli, layout, source) == {
        wrapper + row[0]: " ".join(row[1:]) for row in rows
    }


EXAMPLES = {
    "oulu_npu": {
        "Train_files/Train_files/1_1_01_1.avi": "live train 01 none",
        "Test_files/6_3_55_4.AVI": "spoof test 55 replay1",
    },
    "casia_fasd": {
        "train_release/7/2.avi": "live train 7 none",
        "test_release/7/HR_2.avi": "spoof test 27 warped_print",
    },
    "replay_attack": {
        f"replayattack-train/real/{REPLAY_LIVE}.MOV": "live train 001 none",
        f"devel/attack/fixed/{REPLAY_PRINT}.mov": "spoof dev 003 print_photo",
        f"devel/attack/hand/{REPLAY_PRINT}.mov": "spoof dev 003 print_photo",
    },
    "msu_mfsd": {
        f"scene01/real/{MSU_LIVE}.mp4": "live train 002 none",
        "attack/attack_client001_laptop_SD_ipad_video_scene01.mov": "spoof test 001 ipad_video",
    },
    "replay_mobile": {
        "devel/real/client005_session02_authenticate_tablet_direct.mov": "live dev 005 none",
        "enroll/train/client001_session01_enroll_mobile_lighton.mov": "live enroll 001 none",
    },
    "celeba_spoof": {
        "Data/train/12/live/000001.jpg": "live train 12 none",
        "Data/test/34/spoof/500000.png": "spoof test 34 -",
    },
    "siw_mv2": {
        "Live/Live_3.mov": "live - live_3 none",
        "Spoof/Paper/Paper_1.mp4": "spoof - paper_1 print",
        "Spoof/Mask_HalfMask/Mask_Half_2.mov": "spoof - mask_half_2 mask_halfmask",
    },
    "rose_youtu": {
        "2/G_NT_5s_wg_E_2_1.mp4": "live train 2 none",
        "13/Vl_T_HW_g_E_13_90.mp4": "spoof test 13 vl",
    },
    "folder": {
        "Live/a, b.JPG": "live - - none",
        "test/real/李.MOV": "live test - none",
        "Attacks/paper/1.mp4": "spoof - - paper",
    },
}


@pytest.mark.parametrize("layout", EXAMPLES)
def test_layout_example_paths_give_expected_samples(cli, tmp_path, layout):
    source = create_files(tmp_path / "live", [*EXAMPLES[layout], *UNRELATED_FILES])
    assert list_samples(cli, layout, source) == EXAMPLES[layout]


def test_folder_layout_frame_directory_gives_ordered_clip(tmp_path):
    create_files(tmp_path, ["fake/clip/10.png", "fake/clip/9.png", "fake/clip/._9.png"])
    (clip,) = index_samples("folder", tmp_path)[1]
    assert (clip.path, clip.frames) == ("fake/clip", ("fake/clip/9.png", "fake/clip/10.png"))


def test_public_layout_label_files_override_directories_and_give_splits(cli, tmp_path):
    create_files(tmp_path, [*EXAMPLES["celeba_spoof"], *EXAMPLES["siw_mv2"], "metas/intra_test/x"])
    labels = {"Data/train/12/live/000001.jpg": [0] * 40 + [9, 1, 1, 1], "Data/gone.jpg": [0] * 44}
    (tmp_path / "metas/intra_test/train_label.json").write_text(json.dumps(labels))
    (tmp_path / "metas/intra_test/test_label.txt").write_text("Data/test/34/spoof/500000.png 0\n")
    assert list(list_samples(cli, "celeba_spoof", tmp_path).values()) == [
        "live test 34 none",
        "spoof train 12 phone",
    ]
    (tmp_path / "trainlist_all.txt").write_text("Paper_1\r\nPaper_1\r\nReplay_404\r\n")
    assert [row.split()[1] for row in list_samples(cli, "siw_mv2", tmp_path).values()] == [
        "-",
        "-",
        "train",
    ]


def test_safas_layout_example_tree_gives_expected_samples(cli, tmp_path):
    expected = {
        "OULU-NPU/preposess/oulu_train_live_1_1_01_1": "live train 01 none",
        "CASIA_faceAntisp/preposess/casia_test_spoof_7_NM_3": "spoof test 27 warped_print",
        "CASIA_faceAntisp/preposess/casia_train_live_7_HR_1": "live train 7 none",
        f"Replay/preposess/replay_dev_spoof_attk_{REPLAY_PRINT}": "spoof dev 003 print_photo",
        f"MSU-MFSD/preposess/replay_train_live_{MSU_LIVE}": "live train 002 none",
        "CelebA/preposess/celeba_train_live_42": "live train 42 none",
    }
    files = ("crop_0000.jpg", "org_0000.jpg", "infov1_0000.npy")
    create_files(tmp_path, [f"{directory}/{name}" for directory in expected for name in files])
    assert list_samples(cli, "safas", tmp_path) == expected
    (msu,) = index_samples("safas", tmp_path / "MSU-MFSD")[1]
    assert msu.origin == "msu_mfsd" and [frame[-13:] for frame in msu.frames] == ["crop_0000.jpg"]


def test_ssdg_layout_example_tree_gives_expected_samples(cli, tmp_path):
    expected = {
        "oulu_256/Dev_files/1_1_21_2": "spoof dev 21 print1",
        "casia_256/train_release/3/HR_1": "live train 3 none",
        f"replay_256/replayattack-devel/real/{REPLAY_LIVE}": "live dev 001 none",
        "msu_256/real/02_android": "live train 002 none",
        "own_256/a/clip": "live - - none",
    }
    create_files(tmp_path, [f"{directory}/{n}.png" for directory in expected for n in (6, 10)])
    entry = {"photo_path": "/home/them/own_256/a/clip/6.png", "photo_label": 1}
    (tmp_path / "all_label.json").write_text(json.dumps([entry]))
    assert list_samples(cli, "ssdg", tmp_path) == expected


def test_flip_layout_example_tree_gives_expected_samples(cli, tmp_path):
    expected = {
        "frame/casia/train/real/1_1": "live train 1 none",
        "frame/casia/test/fake/1_HR_4": "spoof test 21 replay",
        f"frame/replay/test/fake/hand_{REPLAY_PRINT}": "spoof test 003 print_photo",
    }
    image = "frame/celeb/fake/997_live_125049.jpg"
    create_files(
        tmp_path, [image, *(f"{video}_frame{n}.png" for video in expected for n in (0, 1))]
    )
    assert list_samples(cli, "flip", tmp_path) == expected | {image: "spoof - 997 -"}


def test_index_samples_wrong_layout_reports_expected_path(cli, tmp_path):
    create_files(tmp_path, EXAMPLES["casia_fasd"])
    error = cli("prepare", "oulu_npu", tmp_path, "--list", fails=True)
    assert "expected Train_files/1_1_01_1.avi, found test_release/7/HR_2.avi" in error
    assert "unknown layout" in cli("prepare", "oulu", tmp_path, "--list", fails=True)


VALID_CSV = (
    "path,label,split,subject,attack_type\nv/é.mp4,live,train,Zoë,\nv/b.mp4,spoof,dev,2,print\n"
)


@pytest.mark.parametrize(
    "content",
    [
        VALID_CSV.encode(),
        VALID_CSV.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_CSV.replace(",", "\t").encode("utf-16"),
        VALID_CSV.encode("cp1252"),
        VALID_CSV.replace("attack_type", "Attack").replace("subject", "Participant ID").encode(),
        VALID_CSV.replace(",2,", ",2.0,").replace("spoof", "\uff53poof").encode(),
        ("Our recordings,,,,\n\n" + VALID_CSV.replace("\n", "\n,,,,\n\n")).encode(),
        VALID_CSV.replace("v/", "C:\\Users\\x\\V\\").encode(),
        VALID_CSV.replace("v/", ".\\v\\").encode(),
        "File Name, Label, Set, Person, Attack-Type\nv/é.mp4, Genuine ,Training,Zoë,none\n"
        '"v/b.mp4",FAKE,Val,2,Print'.encode(),
        VALID_CSV.replace("label", "is_spoof")
        .replace(",live", ",0")
        .replace(",spoof", ",1")
        .encode(),
        VALID_CSV.replace("label", "live")
        .replace("4,live", "4,TRUE")
        .replace("spoof", "no")
        .encode(),
    ],
)
def test_csv_layout_any_dialect_gives_same_samples(cli, tmp_path, content):
    (create_files(tmp_path, ["v/é.mp4", "v/b.mp4"]) / "list.csv").write_bytes(content)
    expected = {"v/b.mp4": "spoof dev 2 print", "v/é.mp4": "live train Zoë none"}
    assert list_samples(cli, "csv", tmp_path / "list.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.mp4,1", "line 2: the label '1' could mean live or spoof"),
        ("path,label\n\na.mp4,lvie", "line 3: the label 'lvie' is neither"),
        ("path,label\na.mp4,live\na.mp4,spoof", "line 3: a.mp4 conflicts with line 2"),
        ("path,label\na,b.mp4,live", "line 2: expected 2 values, got 3"),
        ("path,label\na.mp4,live\nTotal,", "line 3: the label is empty"),
        ("path,label\n,live", "line 2: the path is empty"),
        ("path,label,Label\na.mp4,live,spoof", "two columns named"),
        ("path,label\n", "has no rows"),
        ("a.mp4,live", "needs a header"),
    ],
)
def test_csv_layout_invalid_list_reports_cause(cli, tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    assert message in cli("prepare", "csv", tmp_path / "list.csv", "--list", fails=True)


def test_csv_layout_attack_column_of_flags_is_label(cli, tmp_path):
    (tmp_path / "list.csv").write_text("path,attack\na.mp4,1\nb.mp4,0")
    assert list_samples(cli, "csv", tmp_path) == {"a.mp4": "spoof - - -", "b.mp4": "live - - none"}


def test_csv_layout_directory_row_gives_clip_or_one_sample_per_file(tmp_path):
    create_files(
        tmp_path, [f"{f}/{name}" for f in ("x", "Print") for name in ("1.jpg", "2.jpg", "v.mp4")]
    )
    rows = "path,label,subject\nPrint/2.jpg,spoof,b\nPrint,spoof,a\nx,live,c"
    (tmp_path / "list.csv").write_text(rows)
    tree, samples = index_samples("csv", tmp_path / "list.csv")
    assert [(s.path, s.subject, len(s.frames)) for s in samples] == [
        ("Print/1.jpg", "a", 0),
        ("Print/2.jpg", "b", 0),
        ("Print/v.mp4", "a", 0),
        ("x", "c", 2),
    ]
    assert list(tree.skipped_files) == ["x/v.mp4"]


def test_prepare_list_option_in_ascii_locale_prints_utf8(tmp_path):
    (tmp_path / "list.csv").write_text("path,label,subject\na.mp4,live,Zoë")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "Zoë" in run(*MMSAFAS, "prepare", "csv", tmp_path, "--list", env=ascii_only)


def test_prepare_list_option_numeric_labels_and_formulas_round_trip(cli, tmp_path):
    (tmp_path / "list.csv").write_text("path,label,subject\n=a.mp4,1,@x")
    assert list_samples(cli, "csv", tmp_path, "--live-label", "0") == {"'=a.mp4": "spoof - '@x -"}
    (tmp_path / "list.csv").write_text(
        cli("prepare", "csv", tmp_path, "--list", "--live-label", "1").out
    )
    assert index_samples("csv", tmp_path)[1][0][:4] == ("=a.mp4", True, "", "@x")
