"""Each mmsafas part alone, among mmpretrain's parts."""

import json
import runpy
import shutil
from uuid import uuid4

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from mmpretrain.registry import DATASETS
from torch.nn import functional as F

from mmsafas.datasets import FASDataset
from mmsafas.errors import UserError
from tests.support import REPOSITORY, UPSTREAM_BACKBONE, load_tiny_config, make_upstream_classifier

SOURCES = ["sim_o", "sim_c", "sim_i"]
RESIZE, PACK = dict(type="Resize", scale=16), dict(type="PackInputs")
HEAD = dict(type="mmsafas.MultiHyperplaneHead", in_channels=8)


def make_dataset_config(root, *pipeline, **options):
    domains = dict(data_root=str(root), sources=SOURCES, target="sim_m")
    return dict(
        type="mmsafas.FASDataset", pipeline=pipeline or [RESIZE, PACK], **domains, **options
    )


@pytest.fixture
def upstream_dataset(root, tmp_path):
    """An upstream data set, over a list that has each image's domain."""
    dataset = FASDataset(root, SOURCES)
    rows = [dataset.get_data_info(index) for index in range(len(dataset))]
    (tmp_path / "list.json").write_text(json.dumps({"metainfo": {}, "data_list": rows}))
    pipeline = [dict(type="LoadImageFromFile"), RESIZE, PACK | {"algorithm_keys": ["domain"]}]
    annotations = dict(ann_file=str(tmp_path / "list.json"), serialize_data=False)
    return dict(type="BaseDataset", pipeline=pipeline, **annotations)


def build_runner(tmp_path, model, dataset, test_dataset=None, **settings):
    def make_loader(dataset_config, shuffle):
        sampler, collate = dict(type="DefaultSampler", shuffle=shuffle), "default_collate"
        return dict(
            dataset=dataset_config, batch_size=20, sampler=sampler, collate_fn=dict(type=collate)
        )

    cfg = dict(
        default_scope="mmpretrain",
        model=model,
        work_dir=str(tmp_path),
        train_dataloader=make_loader(dataset, True),
        train_cfg=dict(by_epoch=True, max_epochs=1),
        optim_wrapper=dict(optimizer=dict(type="SGD", lr=0.1)),
        test_dataloader=make_loader(test_dataset or dataset, False),
        test_cfg={},
        test_evaluator=[dict(type="Accuracy"), dict(type="mmsafas.PADMetric")],
        randomness=dict(seed=0),
        experiment_name=uuid4().hex,
    )
    return Runner.from_cfg(Config(cfg | settings))


def get_logged_values(runner, name):
    return runner.message_hub.get_scalar(f"train/{name}").data[0]


def test_head_in_upstream_classifier_trains_and_predicts(upstream_dataset, tmp_path):
    runner = build_runner(tmp_path, make_upstream_classifier(head=HEAD), upstream_dataset)
    before = runner.model.head.planes.detach().clone()
    assert (runner.train().head.planes != before).any(1).all()
    result = runner.test()
    batch = next(iter(runner.test_dataloader))
    predictions = runner.model.test_step(batch)
    logits = runner.model(runner.model.data_preprocessor(batch)["inputs"])
    scores = torch.stack([sample.pred_score for sample in predictions])
    torch.testing.assert_close(scores[:, 1].float(), logits.sigmoid().mean(1))
    assert [int(sample.pred_label) for sample in predictions] == scores.argmax(1).tolist()
    assert {"accuracy/top1", "auc", "s_sep"} <= set(result)


def test_head_without_domain_field_raises(upstream_dataset, tmp_path):
    upstream_dataset["pipeline"][-1] = PACK
    with pytest.raises(UserError, match="no field `domain`"):
        build_runner(tmp_path, make_upstream_classifier(head=HEAD), upstream_dataset).train()


@pytest.mark.parametrize("options", [{}, {"projector": 4, "in_channels": 8}])
def test_neck_with_upstream_head_adds_its_loss(upstream_dataset, tmp_path, options):
    weights = []
    for weight in (0, 1):
        neck = dict(type="mmsafas.SupConNeck", loss_weight=weight, **options)
        runner = build_runner(
            tmp_path / f"weight{weight}", make_upstream_classifier(neck), upstream_dataset
        )
        weights.append(runner.train().backbone.conv1.weight)
        assert (get_logged_values(runner, "loss_contrast") > 0).tolist() == [weight > 0] * 3
    assert not torch.equal(*weights) and "accuracy/top1" in runner.test()


@pytest.mark.parametrize(
    "loop", [dict(by_epoch=True, max_epochs=2), dict(by_epoch=False, max_iters=6)]
)
def test_pgirm_hook_aligns_rows_of_upstream_head(upstream_dataset, tmp_path, loop):
    hook = dict(type="mmsafas.PGIRMHook", alpha=0.9, start_epoch=1, planes="head.fc.weight")
    zero_rate = dict(optimizer=dict(type="SGD", lr=0))
    runner = build_runner(
        tmp_path,
        make_upstream_classifier(),
        upstream_dataset,
        custom_hooks=[hook],
        optim_wrapper=zero_rate,
        train_cfg=loop,
    )
    cosines = []
    runner.model.head.fc.register_forward_hook(
        lambda layer, *_: cosines.append(F.cosine_similarity(*layer.weight, dim=0).item())
    )
    runner.train()
    assert cosines[0] == cosines[3] < cosines[4] < cosines[5]  # three steps an epoch


def test_pgirm_hook_upstream_head_without_planes_raises(upstream_dataset, tmp_path):
    hooks = [dict(type="mmsafas.PGIRMHook")]
    with pytest.raises(UserError, match=r"planes='head\.fc\.weight'"):
        build_runner(
            tmp_path, make_upstream_classifier(), upstream_dataset, custom_hooks=hooks
        ).train()


def test_pgirm_hook_more_hyperplanes_than_sources_raises(root, tmp_path):
    dataset, hooks = (
        make_dataset_config(root) | {"sources": SOURCES[:2]},
        [dict(type="mmsafas.PGIRMHook")],
    )
    with pytest.raises(UserError, match="set num_domains=2"):
        build_runner(
            tmp_path, make_upstream_classifier(head=HEAD), dataset, custom_hooks=hooks
        ).train()


def test_dataset_with_upstream_model_gives_accuracy(root, tmp_path):
    target = make_dataset_config(root, subset="test", frames=1)
    runner = build_runner(tmp_path, make_upstream_classifier(), make_dataset_config(root), target)
    runner.train()
    result, batches = runner.test(), runner.test_dataloader
    samples = [sample for batch in batches for sample in runner.model.test_step(batch)]
    correct = [int(sample.pred_label) == int(sample.gt_label) for sample in samples]
    assert result["accuracy/top1"] == pytest.approx(100 * sum(correct) / 24) and "hter" in result


@pytest.mark.parametrize(
    ("wrapper", "length"),
    [
        (dict(type="RepeatDataset", times=2), 120),
        (dict(type="ClassBalancedDataset", oversample_thr=0.9), 120),
        (dict(type="KFoldDataset", fold=0, num_splits=5), 48),
        (dict(type="ConcatDataset"), 120),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_dataset_in_upstream_wrapper_trains(root, tmp_path, wrapper, length):
    inner = make_dataset_config(root)
    parts = {"datasets": [inner] * 2} if wrapper["type"] == "ConcatDataset" else {"dataset": inner}
    runner = build_runner(tmp_path, make_upstream_classifier(head=HEAD), wrapper | parts)
    runner.train()
    assert len(runner.train_dataloader.dataset) == length
    assert len(get_logged_values(runner, "loss_cls")) == -(-length // 20)


def test_dataset_with_multi_view_gives_new_views_each_pass(root):
    crop = dict(type="RandomResizedCrop", scale=16)
    views = dict(type="MultiView", num_views=2, transforms=[[crop]])
    dataset = DATASETS.build(make_dataset_config(root, views, PACK) | {"_scope_": "mmpretrain"})
    first, second = dataset[-1], dataset[-1]
    assert [view.shape for view in first["inputs"]] == [(3, 16, 16)] * 2
    assert not torch.equal(*first["inputs"])
    assert not torch.equal(first["inputs"][0], second["inputs"][0])
    assert first["data_samples"].domain == 2


def test_classifier_under_upstream_loops_trains(root, tmp_path):
    cfg = load_tiny_config(root, tmp_path, {"model.neck.start_epoch": 1})
    cfg.train_cfg, cfg.val_cfg, cfg.param_scheduler = dict(by_epoch=True, max_epochs=2), {}, None
    cfg.default_hooks = dict(pgirm=cfg.default_hooks.pgirm)
    cfg.val_evaluator = [dict(type="Accuracy"), cfg.val_evaluator]
    (runner := Runner.from_cfg(cfg)).train()
    assert (get_logged_values(runner, "loss_contrast") > 0).tolist() == [False] * 4 + [True] * 4
    assert {"val/accuracy/top1", "val/val_eer"} <= set(runner.message_hub.log_scalars)


def test_loops_accept_upstream_wrappers_and_metrics(root, tmp_path):
    cfg = load_tiny_config(root, tmp_path)
    loader = cfg.train_dataloader
    loader.dataset = dict(type="RepeatDataset", dataset=loader.dataset, times=2)
    cfg.val_evaluator = [dict(type="Accuracy"), cfg.val_evaluator]
    (runner := Runner.from_cfg(cfg)).train()
    assert runner.iter == 2 * 7 and "val/accuracy/top1" in runner.message_hub.log_scalars
    assert json.loads((tmp_path / "metrics.json").read_text())["sources"] == SOURCES


@pytest.mark.parametrize("command", [("stock", "train"), ("train",)])
def test_all_stock_example_trains_and_resumes(cli, root, tmp_path, command):
    cfg = Config.fromfile(REPOSITORY / "examples/all_stock.py")
    cfg.model.backbone, cfg.model.head.in_channels = UPSTREAM_BACKBONE, 8
    cfg.train_dataloader.dataset.pipeline[0].transforms[0][1].scale = 32
    for loader in (cfg.train_dataloader, cfg.val_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
    for helper in ("view", "train_pipeline", "test_pipeline"):
        cfg.pop(helper)
    cfg.val_dataloader.dataset.pipeline[0].scale = 34
    cfg.val_dataloader.dataset.pipeline[1].crop_size = 32
    cfg.data_root = str(root)
    cfg.dump(small := tmp_path / "small.py")
    options = ("--work-dir", tmp_path / "run", "--cfg-options")
    cli(*command, small, *options, "train_cfg.max_epochs=1")
    cli(*command, small, *options, "train_cfg.max_epochs=2", "--resume")
    log = "".join(path.read_text() for path in tmp_path.glob("run/*/*.log"))
    assert "resumed epoch: 1" in log and "loss_contrast" in log and "hter" in log
    assert (tmp_path / "run/epoch_2.pth").exists() and any(tmp_path.glob("run/best_val_eer_*"))


def test_plain_timm_example_trains_on_directories(root, tmp_path, monkeypatch, capsys):
    for source in SOURCES:
        for label, name in (("live", "live"), ("spoof", "print")):
            (tmp_path / source / label).mkdir(parents=True)
            for crop in sorted(root.glob(f"{source}/crops/*{name}*"))[:2]:
                shutil.copy(crop, tmp_path / source / label)
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(REPOSITORY / "examples/plain_timm.py")
    assert example["load_domain"]("sim_c", 1, id)[0][1] == (1, 1)  # the first file is live
    example["main"](SOURCES, "test_resnet", pretrained=False, size=32, epochs=2)
    assert capsys.readouterr().out.count("risk") == 2
    assert torch.load("safas.pth")["1.planes"].shape[0] == len(SOURCES)
