import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import default_collate
from torch.utils.data import DataLoader

from mmsafas.config.resolution import resolve_config
from mmsafas.datasets import DomainBalancedSampler, FASDataset, RandomViews
from mmsafas.datasets.batching import BatchMaker, skip_collation
from mmsafas.datasets.shared_batches import BatchPool
from mmsafas.errors import UserError
from mmsafas.registry import DATASETS

SOURCES = ["sim_o", "sim_c", "sim_i"]


def build_training_set(root, *before, after=(), **views):
    pipeline = [*before, RandomViews(size=16, **views), *after]
    dataset = FASDataset(root, SOURCES, "sim_m", pipeline=pipeline)
    dataset.set_epoch(0, seed=0)
    return dataset


def build_batch_loader(dataset, size, **options):
    dataset.make_batch = dataset.make_batch or BatchMaker()
    return DataLoader(dataset, size, collate_fn=skip_collation, **options)


def stack_views(item):
    return torch.stack(item["inputs"])


def test_dataset_train_and_val_share_no_subject(root):
    train, val = build_training_set(root).clips, FASDataset(root, SOURCES, "sim_m", "val").clips
    assert set(train.domain) == set(SOURCES) and len(train) + len(val) == 4 * 24
    assert set(train.subject).isdisjoint(val.subject)


@pytest.mark.parametrize("persistent", [False, True])
def test_dataset_views_depend_on_epoch_not_on_workers(root, persistent):
    upstream_step = dict(type="mmpretrain.RandomGrayscale", prob=0.5, keep_channels=True)
    dataset = build_training_set(root, upstream_step)
    loaders = (
        build_batch_loader(dataset, 20, num_workers=2, persistent_workers=persistent),
        build_batch_loader(dataset, 20),
    )
    epochs = []
    for epoch in range(2):
        dataset.set_epoch(epoch, seed=3)
        parallel, serial = (torch.cat([b["views"][0] for b in loader]) for loader in loaders)
        assert torch.equal(parallel, serial)
        epochs.append(serial)
    assert (epochs[0] != epochs[1]).flatten(1).any(1).all()
    assert (epochs[0][:, 0] != epochs[0][:, 1]).flatten(1).any(1).all()


@pytest.mark.parametrize("workers", [0, 1])
def test_dataset_without_set_epoch_gives_new_views_each_pass(root, workers):
    dataset = FASDataset(root, SOURCES, pipeline=[RandomViews(size=16)])
    loader = DataLoader(dataset, 60, num_workers=workers, collate_fn=default_collate)
    first, second = (next(iter(loader))["inputs"][0] for _ in range(2))
    assert (first != second).flatten(1).any(1).all()


def test_batch_maker_matches_items_in_rgb(root):
    dataset = build_training_set(root)
    items, batch = [dataset[n] for n in range(5)], next(iter(build_batch_loader(dataset, 5)))
    expected = torch.stack(list(map(stack_views, items))).flip(2).movedim(2, -1)
    assert torch.equal(batch["views"][0], expected)
    for key in ("gt_label", "domain", "clip"):
        assert batch[key].tolist() == [int(item["data_samples"].get(key)) for item in items]


@pytest.mark.parametrize("jitter", [dict(brightness=0.5), dict(hue=0.4)])
def test_pipeline_step_after_views_draws_independently_per_view(root, jitter):
    identity = dict(area=(1, 1), degrees=0, flip=0)
    original = build_training_set(root, **identity)
    jittered = build_training_set(
        root, after=[dict(type="mmpretrain.ColorJitter", **jitter)], **identity
    )
    for index in range(8):
        before, after = stack_views(original[index]), stack_views(jittered[index])
        assert torch.equal(*before) and not torch.equal(*after) and not torch.equal(before, after)


@pytest.mark.parametrize("position", ["before", "after"])
def test_batch_maker_float_images_raise(root, position):
    step = dict(type="mmpretrain.Normalize", mean=[128] * 3, std=[64] * 3)
    dataset = (
        build_training_set(root, step)
        if position == "before"
        else build_training_set(root, after=[step])
    )
    with pytest.raises(UserError, match="must give uint8"):
        next(iter(build_batch_loader(dataset, 4)))


def test_dataset_frames_are_random_in_training_and_fixed_in_evaluation(root):
    train, seen = FASDataset(root, SOURCES), set()
    for epoch in range(30):
        train.set_epoch(epoch, seed=0)
        seen.add(train[0]["data_samples"].img_path)
    assert len(train) == len(train.clips) and len(seen) == 3
    test = FASDataset(root, target="sim_m", subset="test", frames=2)
    first = [item["data_samples"].img_path for item in test]
    test.set_epoch(5, seed=5)
    assert len(set(first)) == 48 and first == [item["data_samples"].img_path for item in test]


def test_balanced_sampler_small_source_repeats_with_new_views(root):
    dataset = build_training_set(root).get_subset(45)  # 20, 20 and 5 videos
    sampler = DomainBalancedSampler(dataset, seed=0)
    order = list(sampler)
    assert len(order) == len(sampler) == len(set(order)) == 60
    assert [dataset[index]["data_samples"].domain for index in order] == [0, 1, 2] * 20
    assert {index % 45 for index in order} == set(range(45))
    assert not np.array_equal(stack_views(dataset[44]), stack_views(dataset[44 + 45]))
    sampler.set_epoch(1)
    assert list(sampler) != order


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_batch_pool_referenced_batch_is_not_overwritten(root, start_method):
    dataset = build_training_set(root)
    expected = list(build_batch_loader(dataset, 7))
    pool = dataset.make_batch.pool = BatchPool(1, batch_bytes=expected[0]["views"][0].nbytes)
    kept = list(build_batch_loader(dataset, 7, num_workers=1, multiprocessing_context=start_method))
    torch.testing.assert_close(kept, expected, rtol=0, atol=0)  # more batches than slots
    assert any(pool.busy[:]) == (start_method == "fork")
    del kept
    assert not any(pool.busy[:])


def test_dataset_without_data_root_uses_settings_and_its_own_arguments(root):
    settings = {"data_root": str(root), "sources": SOURCES, "target": "sim_m"}

    def build_dataset(top_level=None, **arguments):
        loader = {"dataset": {"type": "mmsafas.FASDataset", **arguments}}
        resolved = resolve_config(Config(settings | (top_level or {}) | {"val_dataloader": loader}))
        return DATASETS.build(resolved.loaders["val_dataloader"]["dataset"])

    for arguments in ({"holdout": 0.5}, {"holdout": 0.1, "frames": 1}, {"frames": None}):
        expected = FASDataset(subset="val", **settings, **arguments)
        actual = build_dataset(subset="val", **arguments)
        assert actual.clips.key[actual.clip_rows].tolist() == (
            expected.clips.key[expected.clip_rows].tolist()
        )
    with pytest.raises(UserError, match="'typo'"):
        build_dataset(source_splits=["typo"])
    with pytest.raises(UserError, match="set holdout at the top of the config"):
        build_dataset({"holdout": 0.2}, holdout=0.1)
    with pytest.raises(UserError, match=r"requires data_root.*runner_type"):
        FASDataset()
