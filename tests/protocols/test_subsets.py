"""The training and held-out subjects, from manifests alone."""

import numpy as np
import pytest

from mmsafas.config.protocols import find_protocols
from mmsafas.errors import UserError
from mmsafas.formats.manifest import Clip, write_domain_metadata, write_manifest
from mmsafas.formats.metadata import CropRule, DomainMetadata
from mmsafas.protocols.grouping import assign_folds, index_groups
from mmsafas.protocols.parts import select_parts
from mmsafas.protocols.subsets import read_domain, split_sources


def write_domain(directory, rows, layout="csv"):
    """Write a domain from ``rows`` of (subject, is_live) or (subject, is_live, split)."""
    metadata = DomainMetadata(layout=layout, crop_rule=CropRule(), cropped=True, simulated=True)
    write_domain_metadata(directory, metadata)
    write_manifest(
        directory,
        (
            Clip(str(index), is_live, "".join(split), subject, frames="0.jpg")
            for index, (subject, is_live, *split) in enumerate(rows)
        ),
    )


def make_rows_of_both_classes(subjects, *split):
    return [(str(subject), is_live, *split) for subject in subjects for is_live in (True, False)]


def test_split_sources_holdout_selects_fraction_of_subjects(tmp_path):
    write_domain(tmp_path / "a", [(str(n // 4), n % 4 == 0) for n in range(200)])
    held_out = split_sources(tmp_path, ["a"], None, None, 0.1)[1]
    assert len(set(held_out.subject)) == 5 and len(held_out) == 20


@pytest.mark.parametrize(
    ("live_count", "attack_count", "expected"), [(20, 80, (2, 8)), (2, 3, (1, 1))]
)
def test_split_sources_without_subjects_holds_out_both_classes(
    tmp_path, live_count, attack_count, expected
):
    write_domain(tmp_path / "a", [("", True)] * live_count + [("", False)] * attack_count)
    held_out = split_sources(tmp_path, ["a"], None, None, 0.1)[1].is_live
    assert (held_out.sum(), (~held_out).sum()) == expected


@pytest.mark.parametrize("seed", range(40))
def test_split_sources_random_domains_give_disjoint_subjects(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sources = [f"camera{n}" for n in range(rng.integers(1, 5))]

    def draw_rows(count):
        splits = ["", "train", "dev", "test"] if seed % 2 else [""]
        subjects = rng.choice(16, count).astype(str).tolist()
        return [
            (subject, bool(rng.random() < 0.5), str(rng.choice(splits))) for subject in subjects
        ]

    for source in sources:
        write_domain(
            tmp_path / "root" / source,
            make_rows_of_both_classes(rng.choice(16, 4, False)) + draw_rows(20),
        )
        write_domain(tmp_path / "extra" / source, draw_rows(30))
    extra = tmp_path / "extra" if seed % 3 else None
    train, held_out = split_sources(
        tmp_path / "root", sources, None, None, rng.uniform(0.1, 0.5), extra
    )
    assert set(train.subject).isdisjoint(held_out.subject) and set(held_out.is_live) == {
        True,
        False,
    }
    assert set(train.split) <= {"", "train"} and "test" not in set(held_out.split)
    assert all(set(train.is_live[train.domain == source]) == {True, False} for source in sources)
    reversed_order = split_sources(tmp_path / "root", sources[::-1], None, None, 0.3)[1]
    in_order = split_sources(tmp_path / "root", sources, None, None, 0.3)[1]
    assert set(reversed_order.subject) == set(in_order.subject)


def test_split_sources_subject_names_ignore_letter_case(tmp_path):
    names = [f"person {letter}" for letter in "abcdefghij"]
    write_domain(tmp_path / "a", make_rows_of_both_classes(names))
    write_domain(tmp_path / "b", make_rows_of_both_classes(map(str.upper, names)), "folder")
    train, held_out = split_sources(tmp_path, ["a", "b"], None, None, 0.3)
    assert {name.lower() for name in train.subject}.isdisjoint(map(str.lower, held_out.subject))
    assert len(held_out) == 2 * 2 * 3


def test_split_sources_recording_column_gives_disjoint_recordings(tmp_path):
    write_domain(tmp_path / "a", [])
    frames = (
        Clip(str(n), n < 50, frames="0.jpg", columns={"Video ID": str(n // 5)}) for n in range(100)
    )
    write_manifest(tmp_path / "a", frames)
    train, held_out = (
        part.get_column("video id") for part in split_sources(tmp_path, ["a"], None, None, 0.2)
    )
    assert set(train).isdisjoint(held_out) and len(held_out) == 20


def test_split_sources_public_data_sets_have_separate_subjects(tmp_path):
    write_domain(tmp_path / "a", make_rows_of_both_classes(range(10)), "oulu_npu")
    write_domain(tmp_path / "b", make_rows_of_both_classes(range(5, 40)), "casia_fasd")
    together = split_sources(tmp_path, ["a", "b"], None, None, 0.2)[1]
    for name in "ab":
        alone = split_sources(tmp_path, [name], None, None, 0.2)[1]
        assert set(alone.subject) == set(together.subject[together.domain == name])


def test_split_sources_split_column_applies_except_in_ocim(tmp_path):
    rows = (
        make_rows_of_both_classes(range(8), "train")
        + make_rows_of_both_classes("xy", "dev")
        + make_rows_of_both_classes("z", "test")
    )
    sources = ["oulu_npu", "casia_fasd", "replay_attack"]
    for name in sources:
        write_domain(tmp_path / name, rows)
    train, held_out = split_sources(tmp_path, sources, None, None, 0.1)
    assert (len(train), set(train.split), set(held_out.subject)) == (48, {"train"}, {"x", "y"})
    assert sum(map(len, split_sources(tmp_path, sources, "msu_mfsd", None, 0.1))) == 3 * len(rows)
    assert "test" in split_sources(tmp_path, sources, None, ["train", "test"], 0)[0].split
    for spelling in ("val", "Validation"):
        assert set(read_domain(tmp_path, sources[0], spelling).subject) == {"x", "y"}


def test_split_sources_only_test_rows_raises(tmp_path):
    write_domain(tmp_path / "a", make_rows_of_both_classes(range(4), "test"))
    with pytest.raises(UserError, match="outside its dev and test rows"):
        split_sources(tmp_path, ["a"], None, None, 0.1)


def test_holdout_named_subjects_match_released_selection(tmp_path):
    """Runs resume, and methods are compared, only while these stay the same."""
    write_domain(tmp_path / "a", [])
    clips = (
        Clip(
            str(n), n % 2 == 0, "", f"s{n // 4}", frames="0.jpg 5.jpg", columns={"clip": str(n % 4)}
        )
        for n in range(80)
    )
    write_manifest(tmp_path / "a", clips)
    held_out = split_sources(tmp_path, ["a"], None, None, 0.2)[1]
    assert sorted(set(held_out.subject)) == ["s10", "s18", "s6", "s8"]


def test_select_parts_recording_in_train_and_test_raises(tmp_path):
    write_domain(tmp_path / "a", [])
    clips = (
        Clip(
            str(n), n < 4, ("train", "test")[n % 2], frames="0.jpg", columns={"video": str(n // 4)}
        )
        for n in range(8)
    )
    write_manifest(tmp_path / "a", clips)
    parts = (f'{split} = {{ domain = "a", split = "{split}" }}' for split in ("train", "test"))
    (file := tmp_path / "p.toml").write_text("\n".join(["[p]", *parts]))
    with pytest.raises(UserError, match="the recording 'a/0' is in both train and test"):
        select_parts(tmp_path, find_protocols(str(file), tmp_path)[0].definition)


@pytest.mark.parametrize("seed", range(20))
def test_assign_folds_any_groups_leave_both_classes_to_train_on(seed):
    rng = np.random.default_rng(seed)
    is_live = np.arange(12) % 2 == 0
    groups = index_groups(np.r_[0, 1, 2, 0, rng.integers(rng.integers(3, 12), size=8)].astype(str))
    folds = assign_folds(groups, is_live, 3)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert all(set(is_live[folds != fold]) == {True, False} for fold in range(3))


@pytest.mark.parametrize(
    ("live_count", "attack_count", "expected"),
    [(7, 4, [0, 0, 0, 1, 1, 2, 2, 0, 1, 1, 2]), (2, 2, [0, 1, 0, 2]), (1, 0, [0])],
)
def test_assign_folds_consecutive_groups_match_released_folds(live_count, attack_count, expected):
    indices = np.arange(live_count + attack_count)
    assert assign_folds(indices, indices < live_count, 3).tolist() == expected
