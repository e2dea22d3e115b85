"""Preparing a domain again after its sources were deleted, moved or changed."""

import json
import shutil
from itertools import count
from pathlib import Path
from unicodedata import normalize

import pytest

from mmsafas.formats.manifest import compute_data_fingerprint, read_manifest
from mmsafas.media.images import read_image
from mmsafas.prepare.domain import prepare_domain
from mmsafas.prepare.extraction import Extractor
from tests.support import draw_moving_face, draw_portrait, write_image

NAMES = ("live/a.png", "live/é.png", "spoof/print/c.png", "spoof/print/d.png")


@pytest.fixture
def source(tmp_path):
    for seed, name in enumerate(NAMES):
        write_image(tmp_path / "source" / name, draw_portrait(seed, 24))
    return tmp_path / "source"


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "root/door"


def read_crops(directory):
    """Return the pixels of each clip's crops, raising if the manifest names a corrupt file."""
    clips = read_manifest(directory)
    return {
        key: [read_image(directory.parent / path).tobytes() for path in clips.list_crop_paths(row)]
        for row, key in enumerate(clips.key)
    }


def count_files(directory):
    return len(list(directory.glob("crops/*/*")))


def test_prepare_interrupted_while_adding_context_images_keeps_clips(
    tmp_path, directory, monkeypatch
):
    source = tmp_path / "source"
    for seed, name in enumerate(NAMES[:3]):
        write_image(source / name, draw_moving_face(seed, 1)[0])
    prepare_domain("folder", source, directory, surroundings=False)
    journal = [
        json.loads(line)[:5] for line in (directory / "journal.jsonl").read_text().splitlines()
    ]
    (directory / "journal.jsonl").write_text("".join(json.dumps(line) + "\n" for line in journal))
    expected = read_crops(directory)
    (source / NAMES[2]).unlink()
    write_image(source / "live/new.png", draw_moving_face(9, 1)[0])

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Extractor, "__call__", raise_interrupt)
        prepare_domain("folder", source, directory)
    prepare_domain("folder", source, directory)
    assert read_crops(directory).items() > expected.items()
    assert read_manifest(directory).has_context.tolist() == [True, True, True, False]


def interrupt_operation(patch, index):
    """Raise at the file operation with that ``index``. An interrupted write leaves half a file."""
    indices = count()

    def wrap_operation(name, original):
        def run_operation(path, *arguments, **options):
            if next(indices) != index:
                return original(path, *arguments, **options)
            if name.startswith("write"):
                original(path, arguments[0][: len(arguments[0]) // 2])
            raise KeyboardInterrupt

        return run_operation

    for name in ("write_bytes", "write_text", "replace", "unlink"):
        patch.setattr(Path, name, wrap_operation(name, getattr(Path, name)))


def test_prepare_interrupted_at_any_file_operation_loses_no_clip(source, tmp_path, monkeypatch):
    initial = prepare_domain("folder", source, tmp_path / "initial", cropped=True).directory
    before = read_crops(initial)
    (source / NAMES[0]).unlink()
    (source / NAMES[1]).rename(source / "spoof/moved.png")
    write_image(source / NAMES[2], draw_portrait(8, 32))
    write_image(source / "live/new.png", draw_portrait(9, 24))
    uninterrupted = shutil.copytree(initial, tmp_path / "unbroken")
    after = read_crops(prepare_domain("folder", source, uninterrupted, cropped=True).directory)
    assert set(after) == {*NAMES, "spoof/moved.png", "live/new.png"} - {NAMES[1]}
    for index in count():
        directory = shutil.copytree(initial, tmp_path / str(index))
        with monkeypatch.context() as patch:
            interrupt_operation(patch, index)
            try:
                prepare_domain("folder", source, directory, cropped=True)
                break
            except KeyboardInterrupt:
                pass
        assert read_crops(directory) in (before, after)
        reports = (directory / "audit.txt").read_text()
        reports += prepare_domain("folder", source, directory, cropped=True).format_report()
        assert f"{NAMES[1]}: the source moved to spoof/moved.png" in reports
        assert read_crops(directory) == after and count_files(directory) == len(after)
    assert index > 10


@pytest.mark.parametrize("lose_journal", [False, True])
@pytest.mark.parametrize(
    "rows",
    [
        None,
        "live,live\nspoof/print,spoof",
        "".join(f"{name},{name.partition('/')[0]}\n" for name in NAMES),
        "".join(f"C:\\x\\{normalize('NFD', n).upper()},{n.partition('/')[0]}\n" for n in NAMES),
    ],
    ids=["folder", "listed-directories", "listed-files", "windows-paths"],
)
def test_prepare_with_missing_sources_keeps_domain_unchanged(source, directory, rows, lose_journal):
    if rows:
        (source / "list.csv").write_text(f"path,label\n{rows}")
    layout = "csv" if rows else "folder"
    expected = compute_data_fingerprint(
        prepare_domain(layout, source, directory, cropped=True).directory.parent
    )
    shutil.rmtree(source / "spoof")
    (source / NAMES[1]).unlink()
    if lose_journal:
        (directory / "journal.jsonl").unlink()
    report = prepare_domain(layout, source, directory, cropped=True).format_report()
    assert compute_data_fingerprint(directory.parent) == expected
    assert all(f"{name}: the source is missing" in report for name in NAMES[1:])


def test_prepare_after_row_is_removed_reports_clip_and_deletes_its_crops(source, directory):
    for names in (NAMES, NAMES[2:]):
        (source / "list.csv").write_text("path,label\n" + "".join(f"{n},live\n" for n in names))
        prepare_domain("csv", source, directory, cropped=True)
        (source / NAMES[0]).unlink(missing_ok=True)
    assert list(read_crops(directory)) == list(NAMES[2:]) and count_files(directory) == 2
    assert all(
        f"{n}: no longer a sample" in (directory / "audit.txt").read_text() for n in NAMES[:2]
    )


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_prepare_deletes_clip_without_source_only_with_prune(cli, source, directory, options):
    command = ("prepare", "folder", source, "--cropped", "--out", directory)
    cli(*command)
    (source / NAMES[0]).unlink()
    assert "add --prune" in cli(*command, "--overwrite", fails=True)
    assert "--prune" in cli(*command).err and count_files(directory) == 4
    assert (
        f"Removed:\n  {NAMES[0]}: the source is missing" in cli(*command, "--prune", *options).out
    )
    assert list(read_crops(directory)) == list(NAMES[1:]) and count_files(directory) == 3


def test_prepare_with_unreadable_source_keeps_previous_crops(source, directory):
    expected = read_crops(prepare_domain("folder", source, directory, cropped=True).directory)
    (source / NAMES[0]).write_bytes(b"")
    report = prepare_domain("folder", source, directory, cropped=True).format_report()
    assert read_crops(directory) == expected and f"{NAMES[0]}: the file is empty" in report


def test_prepare_with_corrupt_manifest_and_missing_source_raises(cli, source, directory):
    command = ("prepare", "folder", source, "--cropped", "--out", directory)
    cli(*command)
    (source / NAMES[0]).rename(source / ".hidden")
    manifest = directory / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",spoof,", ",spof,"))
    assert "line 4: the label 'spof'" in cli(*command, fails=True)
    (source / ".hidden").rename(source / NAMES[0])
    cli(*command)
    assert list(read_crops(directory)) == list(NAMES)


@pytest.mark.parametrize("overwrite", [False, True])
def test_prepare_never_deletes_user_files(source, directory, overwrite):
    prepare_domain("folder", source, directory, cropped=True)
    crop = next(directory.glob("crops/*/*"))
    files = [directory / "notes.txt", directory / "crops/notes.txt", crop.with_suffix(".mask.png")]
    for path in files:
        path.write_text("mine")
    prepare_domain("folder", source, directory, cropped=True, overwrite=overwrite)
    assert all(path.exists() for path in files)
