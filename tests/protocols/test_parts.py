"""The clips that protocols select, and the protocols that are rejected, from manifests alone."""

import csv
from itertools import product

import pytest

from mmsafas.config.protocols import find_protocols, resolve_protocol
from mmsafas.errors import UserError
from mmsafas.formats.manifest import Clip, write_domain_metadata, write_manifest
from mmsafas.formats.metadata import CropRule, DomainMetadata
from mmsafas.prepare.layouts.ocim import parse_oulu_name
from mmsafas.protocols.ocim import OCIM_DOMAINS, PROTOCOLS, find_ocim_protocol
from mmsafas.protocols.parts import select_parts
from tests.support import require_shared_data

#: Live and attack videos in train, dev and test, and the number of folds.
OULU_COUNTS = {
    "oulu_1": ([(240, 960), (180, 720), (120, 480)], 1),
    "oulu_2": ([(360, 720), (270, 540), (360, 720)], 1),
    "oulu_3": ([(300, 1200), (225, 900), (60, 240)], 6),
    "oulu_4": ([(200, 400), (150, 300), (20, 40)], 6),
}


def write_domain(directory, clips, layout="csv"):
    metadata = DomainMetadata(layout=layout, crop_rule=CropRule(), cropped=True, simulated=True)
    write_domain_metadata(directory, metadata)
    write_manifest(directory, (clip._replace(frames="0.jpg") for clip in clips))


@pytest.fixture(scope="module")
def user_root(tmp_path_factory):
    """Return a root in which two cameras recorded ten subjects, by day and at night."""
    root = tmp_path_factory.mktemp("own")
    rows = product(range(10), ["", "print", "Replay", "mask"], ["day", "night"])
    clips = [
        Clip(
            f"{subject}{attack}{light}",
            not attack,
            "",
            f"{subject:02d}",
            attack,
            columns={"Light": light},
        )
        for subject, attack, light in rows
    ]
    for domain in ("door", "lobby"):
        write_domain(root / domain, clips)
    return root


def select_fold_parts(name, root):
    return [select_parts(root, protocol.definition) for protocol in find_protocols(name, root)]


def write_protocol(tmp_path, text):
    (path := tmp_path / "mine.toml").write_text(f"[p]\n{text}")
    return str(path)


@pytest.mark.parametrize("names", ["real", "generated"])
def test_select_parts_oulu_protocols_give_official_counts(tmp_path, names):
    if names == "real":
        with require_shared_data("names/oulu_npu.tsv").open() as file:
            stems = [row["path"][:-4] for row in csv.DictReader(file, delimiter="\t")]
    else:
        fields = product("123456", "123", (f"{n:02d}" for n in range(1, 56)), "12345")
        stems = list(map("_".join, fields))
    samples = (parse_oulu_name(stem, stem) for stem in stems)
    write_domain(
        tmp_path / "oulu_npu",
        (
            Clip(s.path, s.is_live, s.split, s.subject, s.attack_type, columns=s.columns)
            for s in samples
        ),
        "oulu_npu",
    )
    for name, (counts, folds) in OULU_COUNTS.items():
        fold_clips = [
            [part["oulu_npu"] for part in parts.values()]
            for parts in select_fold_parts(name, tmp_path)
        ]
        sizes = [[(c.is_live.sum(), (~c.is_live).sum()) for c in fold] for fold in fold_clips]
        assert sizes == [counts] * folds
    train, _, test = fold_clips[1]  # protocol 4, phone 2
    phone, session, _, attack = zip(*(key[-8:].split("_") for key in test.key), strict=True)
    assert (set(phone), set(session), set(attack)) == ({"2"}, {"3"}, {"1", "3", "5"})
    assert {key[-1] for key in train.key} == {"1", "2", "4"}
    assert set(test.attack_type) == {"", "print", "replay"}


def test_find_protocols_cross_data_set_domains_match_names(tmp_path):
    for domain in (*OCIM_DOMAINS.values(), "celeba_spoof"):
        write_domain(tmp_path / domain, [Clip("a", True)])

    def abbreviate_protocols(suite):
        letter = {domain: letter for letter, domain in OCIM_DOMAINS.items()} | {"celeba_spoof": "+"}
        protocols = find_protocols(suite, tmp_path)
        abbreviations = [
            "_".join("".join(map(letter.get, side)) for side in (p.sources, p.targets))
            for p in protocols
        ]
        assert [p.name.removesuffix("_celeba") for p in protocols] == [
            s.replace("+", "") for s in abbreviations
        ]
        if suite == "ocim":
            assert [find_ocim_protocol(p.sources, p.target) for p in protocols] == list(PROTOCOLS)
        else:
            assert not any(find_ocim_protocol(p.sources, p.target) for p in protocols)
        return abbreviations

    assert abbreviate_protocols("ocim") == list(PROTOCOLS)
    assert abbreviate_protocols("ocim_celeba") == [name.replace("_", "+_") for name in PROTOCOLS]
    assert abbreviate_protocols("limited_sources") == ["MI_CO"]
    pairs = {
        (name[0], target) for name in abbreviate_protocols("single_source") for target in name[2:]
    }
    assert pairs == {(a, b) for a, b in product("OCIM", repeat=2) if a != b}


def test_select_parts_siw_tests_one_attack_and_live_test_list(tmp_path):
    rows = product(["", "print", "mask_papermask"], ["train", "test", ""])
    clips = [
        Clip(attack + split, not attack, split, attack + split, attack) for attack, split in rows
    ]
    write_domain(tmp_path / "siw_mv2", clips, "siw_mv2")
    ((train, test),) = [parts.values() for parts in select_fold_parts("siw_mv2-print", tmp_path)]
    assert list(train["siw_mv2"].key) == ["train", "mask_papermasktrain"]
    assert list(test["siw_mv2"].key) == ["test", "printtrain", "printtest", "print"]


def test_select_parts_unseen_attack_uses_unseen_subjects(user_root):
    names = [protocol.name for protocol in find_protocols("unseen_attack", user_root)]
    assert names[:3] == [f"unseen_attack-door-{attack}" for attack in ("mask", "print", "replay")]
    train, test = (part["door"] for part in select_fold_parts(names[2], user_root)[0].values())
    assert (set(train.attack_type), set(test.attack_type)) == (
        {"", "print", "mask"},
        {"", "Replay"},
    )
    assert (len(set(train.subject)), len(set(test.subject) - set(train.subject))) == (8, 2)


def test_find_protocols_four_folds_leave_out_every_fourth_domain(tmp_path):
    cameras = [f"camera{n:02d}" for n in range(12)]
    for camera in cameras:
        write_domain(tmp_path / camera, [])
    for k, fold in enumerate(find_protocols("four_folds", tmp_path)):
        assert list(fold.targets) == cameras[k::4]
        assert sorted(fold.sources + fold.targets) == cameras


def test_protocol_file_spelling_and_encoding_variants_select_same_clips(user_root, tmp_path):
    text = """[p]
        train = { domain = "door", light = "DAY", Subject = { not = [1, 2] } }
        test = { domain = "lobby", light = "night", subject = [1, 2], "Attack Type" = "replay" }
        unseen = ["subject", "light"]"""
    (path := tmp_path / "mine.toml").write_text(text, "utf-8-sig", newline="\r\n")
    (parts,) = select_fold_parts(str(path), user_root)
    assert list(parts["test"]["lobby"].key) == ["1night", "1Replaynight", "2night", "2Replaynight"]
    assert len(parts["train"]["door"]) == 32


DOOR, LOBBY = 'train = { domain = "door" }\n', 'test = { domain = "lobby" }\n'
DISJOINT = "train = { subject = { not = 1 } }\ntest = { subject = 1 }\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (DOOR + 'test = { domain = "lobby", split = "test" }', "test selects nothing in lobby"),
        (DOOR + 'test = { split = "test" }', "test selects nothing"),
        (DOOR + 'test = { domain = "lobby", label = "live" }', "test selects no attacks in lobby"),
        (DOOR + LOBBY, "the subject '00' is in both train and test"),
        (DISJOINT + 'unseen = "attack_type"', "the attack_type 'print' is in both train and test"),
        (DISJOINT + 'unseen = "split"', "claims an unseen split, but no clip of train names one"),
        (DOOR + "unseen = []", "the clip door/0day is in both train and test"),
        (
            'train = { domain = "door", subject = 2 }\ntest = { subject = 1 }\n'
            'dev = { domain = "lobby", subject = 2 }',
            "the subject '02' is in both train and dev",
        ),
        (
            LOBBY + 'train = { attack_type = { not = "pirnt" } }',
            "no clip has the attack_type 'pirnt'",
        ),
        (LOBBY + 'train = { domain = { not = "loby" } }', "no domain 'loby'"),
        ('train = { lamp = "day" }', "no column 'lamp'"),
        ('leave_out = "domain"\nfolds = 3', "3 folds need as many values of domain, not 2"),
        ('leave_out = "video_key"\nwithin = "domain"', "160 folds, over 100"),
        ("trian = {}", "no key 'trian'; did you mean train"),
        ('train = "door"', "train is a table"),
        ("train = { domain = [] }", "domain takes a value"),
        ("test_people = 20", "invalid test_people=20: Expected `float` < 1.0"),
        ('folds = "four"', "invalid folds='four': Expected `int"),
        ("folds = 2", "folds=2 requires a column in leave_out"),
    ],
)
def test_invalid_protocol_error_names_protocol_and_reason(user_root, tmp_path, text, reason):
    with pytest.raises(UserError) as error_info:
        select_fold_parts(write_protocol(tmp_path, text), user_root)
    assert "protocol 'p'" in str(error_info.value) and reason in str(error_info.value)


def test_resolve_protocol_several_folds_require_one_name(user_root, tmp_path):
    path = write_protocol(tmp_path, 'leave_out = "light"')
    with pytest.raises(UserError, match=r"is 2 protocols.*mine.toml:p-day, .*mine.toml:p-night"):
        resolve_protocol({"data_root": user_root, "protocol": path})
    night = resolve_protocol({"data_root": user_root, "protocol": f"{path}:p-night"})
    assert resolve_protocol({"data_root": user_root, **night.to_settings()}) == night
