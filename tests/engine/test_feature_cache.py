"""When cached features are reused, and what the cache keeps on disk."""

import shutil
import sqlite3
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mmsafas.datasets import FASDataset
from mmsafas.datasets.transforms import bind_views
from mmsafas.engine.frozen.features import FeatureDataset
from mmsafas.errors import UserError
from mmsafas.formats.feature_cache import Entry, FeatureCache
from mmsafas.prepare.synth import synthesize_corpus
from mmsafas.registry import MODELS, TRANSFORMS
from tests.plugins import plugin  # noqa: F401

pytestmark = pytest.mark.usefixtures("empty_cache", "plugin")

VIEWS = {"type": "mmsafas.RandomViews"}
ENCODER = {"type": "mmsafas.UserEncoder", "input_size": 16}
TIMM_ENCODER = {
    "type": "mmsafas.TimmEncoder",
    "model_name": "test_resnet",
    "pretrained": False,
    "input_size": 16,
}


@pytest.fixture(scope="module")
def small_root(tmp_path_factory):
    synthesize_corpus(
        path := tmp_path_factory.mktemp("small"), subjects=2, takes=1, frames=1, workers=1
    )
    return path


def build_features(root, pipeline=(VIEWS,), encoder=ENCODER, source="sim_o", passes=1):
    backbone = {"type": "mmsafas.Branches", "frozen": True, "cached_passes": passes}
    config = {
        "type": "mmsafas.FASClassifier",
        "backbone": backbone | {"branches": {"face": encoder}},
        "head": {"type": "mmsafas.MultiHyperplaneHead"},
    }
    torch.manual_seed(0)
    model = MODELS.build(config)
    model.metadata = SimpleNamespace(model=config)
    pipeline = bind_views(list(pipeline), model.views)
    return FeatureDataset(FASDataset(root, [source], pipeline=pipeline, holdout=0), model, pipeline)


def compute_table(*arguments, **options):
    return build_features(*arguments, **options).table


def list_cache_files(cache):
    return [path for path in (cache / "features").iterdir() if path.is_file()]


def execute_sql(cache, statement):
    (path,) = list_cache_files(cache)
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


@pytest.mark.parametrize(
    "options",
    [{"pipeline": [{"type": "mmsafas.UserTransform"}, VIEWS], "encoder": TIMM_ENCODER}, {}],
    ids=["transform", "encoder"],
)
def test_feature_cache_edited_user_code_encodes_again(small_root, plugin, encoded_rows, options):  # noqa: F811
    first = compute_table(small_root, **options)
    encoded_rows.clear()
    plugin.write_helper('"""A docstring."""\n# A comment.\nGAIN = (1)')
    assert np.array_equal(compute_table(small_root, **options), first) and not encoded_rows
    plugin.write_helper("GAIN = 0.5", reload=False)
    assert np.array_equal(compute_table(small_root, **options), first)  # the loaded code's features
    plugin.write_helper("GAIN = 0.5")
    assert not np.array_equal(compute_table(small_root, **options), first)


def test_feature_cache_other_encoder_argument_encodes_again(small_root):
    shifted = compute_table(small_root, encoder=ENCODER | {"offset": 1.0})
    assert not np.array_equal(compute_table(small_root), shifted)


def test_feature_cache_layer_modified_after_build_encodes_again(small_root):
    tables = []
    for layer in (torch.nn.ReLU(), torch.nn.SiLU(), torch.nn.ELU(1.0), torch.nn.ELU(2.0)):
        features = build_features(small_root, encoder=TIMM_ENCODER)
        branch = features.model.backbone.encoders["face"]
        branch.encoder = torch.nn.Sequential(branch.encoder, torch.nn.Hardtanh(-2, -1), layer)
        tables.append(features.table.tobytes())
    assert len(set(tables)) == 4


def test_feature_cache_notebook_class_encodes_again_only_if_changed(
    small_root, monkeypatch, encoded_rows
):
    cell = """
def darken(image):
    return image // DIVISOR
class NotebookTransform:
    key: str = "img"
    def __call__(self, sample):
        return sample | {self.key: darken(sample[self.key])}
"""

    def run_cell(source, divisor):
        exec(source, namespace := {"__name__": "__main__", "DIVISOR": divisor})
        monkeypatch.setitem(TRANSFORMS.module_dict, "Cell", namespace["NotebookTransform"])
        encoded_rows.clear()
        return compute_table(small_root, [{"type": "mmsafas.Cell"}, VIEWS])

    assert not np.array_equal(run_cell(cell, 1), run_cell(cell, 2))
    run_cell(f"key = 'a variable with the name of an attribute'\n{cell}", 2)
    assert not encoded_rows


def test_feature_cache_edited_mmsafas_transform_encodes_again(
    small_root, tmp_path, monkeypatch, encoded_rows
):
    spec = sys.modules["mmsafas.faces.views"].__spec__
    compute_table(small_root)
    with (edited := shutil.copy(spec.origin, tmp_path / "views.py")).open("a") as file:
        file.write("warp = None\n")
    monkeypatch.setattr(spec, "origin", str(edited))
    encoded_rows.clear()
    compute_table(small_root)
    assert encoded_rows


@pytest.mark.parametrize(
    "value",
    [
        "zeroblob(length(value))",
        "substr(value, 1, length(value) - 2)",
        "(SELECT value FROM entries WHERE rowid = 1)",
        "x''",
        "'text'",
        "NULL",
    ],
)
def test_feature_cache_corrupt_entry_is_encoded_again(small_root, empty_cache, encoded_rows, value):
    expected = compute_table(small_root)
    execute_sql(empty_cache, f"UPDATE entries SET value = {value} WHERE rowid = 2")
    for expected_rows in ([2], []):  # one clip in two views, and then it is repaired
        encoded_rows.clear()
        np.testing.assert_array_equal(compute_table(small_root), expected)
        assert encoded_rows == expected_rows


def test_feature_cache_corrupt_file_is_replaced(small_root, empty_cache, encoded_rows):
    expected = compute_table(small_root)
    list_cache_files(empty_cache)[0].write_bytes(b"no database" * 100)
    compute_table(small_root)
    encoded_rows.clear()
    assert np.array_equal(compute_table(small_root), expected) and not encoded_rows


def test_feature_cache_unwritable_directory_gives_same_table(small_root, monkeypatch):
    expected = compute_table(small_root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(small_root / "sim_o/manifest.csv"))
    np.testing.assert_array_equal(compute_table(small_root), expected)


def test_feature_cache_files_hold_no_readable_features(small_root, empty_cache):
    (empty_cache / "features").mkdir(parents=True)
    (unencrypted := empty_cache / "features" / f"{'0' * 24}.sqlite").write_bytes(b"of version 0.1")
    table = compute_table(small_root)
    content = b"".join(path.read_bytes() for path in list_cache_files(empty_cache))
    assert not [row for row in table if row[0, 0].tobytes() in content]
    assert not unencrypted.exists()


def test_feature_cache_entries_follow_moved_and_deleted_roots(
    small_root, tmp_path, empty_cache, encoded_rows
):
    root = shutil.copytree(small_root, tmp_path / "data")
    files = {path.relative_to(root) for path in root.rglob("*")}
    for source in ("sim_o", "sim_c"):
        compute_table(root, source=source)
    root = root.rename(tmp_path / "moved")
    encoded_rows.clear()
    for source in ("sim_o", "sim_c"):
        compute_table(root, source=source)
    assert not encoded_rows
    assert {path.relative_to(root) for path in root.rglob("*")} == files  # it may be read-only
    shutil.rmtree(root)
    (other := tmp_path / "other").mkdir()
    shutil.copytree(small_root / "sim_m", other / "sim_m")
    row_count = len(compute_table(other, source="sim_m"))
    assert execute_sql(empty_cache, "SELECT count(*) FROM entries") == [(row_count,)]


def test_feature_cache_over_limit_evicts_oldest_entries(
    small_root, empty_cache, monkeypatch, encoded_rows
):
    monkeypatch.setenv("MMSAFAS_FEATURE_CACHE_GB", "0.0001")
    for source in ("sim_o", "sim_c", "sim_i", "sim_m"):
        compute_table(small_root, encoder=TIMM_ENCODER, source=source, passes=12)
    assert sum(path.stat().st_size for path in list_cache_files(empty_cache)) <= 100_000
    encoded_rows.clear()
    compute_table(small_root, encoder=TIMM_ENCODER, source="sim_m", passes=12)
    assert not encoded_rows
    monkeypatch.setenv("MMSAFAS_FEATURE_CACHE_GB", "0")
    compute_table(small_root)
    assert execute_sql(empty_cache, "SELECT count(*) FROM entries") == [(0,)]
    monkeypatch.setenv("MMSAFAS_FEATURE_CACHE_GB", "-1")
    with pytest.raises(UserError, match=r"MMSAFAS_FEATURE_CACHE_GB must be .* got '-1'"):
        compute_table(small_root)


def test_feature_cache_concurrent_writers_lose_no_entry(small_root):
    secrets = [bytes([index]) * 32 for index in range(100)]

    def write_entry(secret):
        FeatureCache().write_entries([Entry(secret, small_root / "sim_o", secret[:4])])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_entry, secrets))
    assert [value for _, value in FeatureCache().read_values(enumerate(secrets))] == [
        secret[:4] for secret in secrets
    ]


def test_feature_dataset_cold_and_warm_cache_hold_one_table(small_root, monkeypatch):
    encoder_class = MODELS.module_dict["UserEncoder"]
    monkeypatch.setattr(
        encoder_class, "forward", lambda self, images: images.flatten(1).repeat(1, 24)
    )
    compute_table(small_root)  # imports and parses modules
    for _ in ("cold", "warm"):
        features = build_features(small_root, passes=32)
        tracemalloc.start()
        table = features.table
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert table.nbytes < peak < 1.3 * table.nbytes
