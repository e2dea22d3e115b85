import os
import shutil

import pytest

from mmsafas import engine
from mmsafas.errors import UserError
from mmsafas.formats import content_digest
from mmsafas.formats.manifest import compute_data_fingerprint, read_manifest
from mmsafas.prepare.domain import prepare_domain
from tests.support import REPOSITORY, draw_portrait, load_tiny_config, write_image


@pytest.fixture(autouse=True)
def use_small_cached_batches(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(content_digest, "BATCH_SIZE", 2)
    monkeypatch.setattr(content_digest, "MIN_FILE_AGE_NS", 0)


def alter_file(path):
    """Change one byte of ``path``, keeping its size and modification time."""
    before, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-3] + bytes([data[-3] ^ 1]) + data[-2:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_data_fingerprint_depends_on_images_but_not_on_location(tmp_path):
    for name in "ab":
        write_image(tmp_path / f"source/live/{name}.png", draw_portrait(side=96))
    root = tmp_path / "root"
    clips = read_manifest(prepare_domain("folder", tmp_path / "source", root / "a").directory)
    fingerprints = [compute_data_fingerprint(root)]
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy)
    assert compute_data_fingerprint(copy) == fingerprints[0]
    (context,) = clips.list_context_frames(1)
    for change, path in (
        (alter_file, context.crop_path),
        (alter_file, context.path),
        (os.unlink, context.path),
    ):
        change(root / path)
        fingerprints.append(compute_data_fingerprint(root))
    assert len(set(fingerprints)) == 4


def test_data_fingerprint_with_cache_reads_only_changed_files(tmp_path, monkeypatch):
    root = shutil.copytree(REPOSITORY / "tests/formats/format1/data", tmp_path / "root")
    files, first, calls = set(root.rglob("*")), compute_data_fingerprint(root), []
    read_batch = content_digest._hash_batch
    monkeypatch.setattr(content_digest, "_hash_batch", lambda *a: calls.append(a) or read_batch(*a))
    assert compute_data_fingerprint(root) == first and not calls
    alter_file(root / read_manifest(root / "door").list_crop_paths(0)[0])
    second = compute_data_fingerprint(root)
    assert second != first and len(calls) == 1 and set(root.rglob("*")) == files
    for cache in (tmp_path / "cache").rglob("*.json"):
        cache.write_text("{half")
    assert compute_data_fingerprint(root) == second
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "door/manifest.csv"))  # not writable
    assert compute_data_fingerprint(root) == second


def test_train_resume_with_changed_crop_raises(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "root")
    engine.train(load_tiny_config(copy, tmp_path / "run", {"train_cfg.max_epochs": 1}))
    alter_file(copy / read_manifest(copy / "sim_o").list_crop_paths(0)[0])
    with pytest.raises(UserError, match="cannot resume: the sources' data changed"):
        engine.train(load_tiny_config(copy, tmp_path / "run"), resume=True)
