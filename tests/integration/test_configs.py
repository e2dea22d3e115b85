import pytest
import torch
from mmpretrain import get_model, list_models
from torch.autograd import grad

import mmsafas
from mmsafas import engine
from mmsafas.config.loading import load_config
from mmsafas.config.shipped import list_configs
from mmsafas.datasets import FASDataset, RandomViews, SimulateAttacks
from mmsafas.errors import UserError
from tests.support import load_tiny_config

CLASSIFIERS = [name for name in list_configs() if "sgan" not in name]
#: tests/engine/test_frozen.py trains these.
CONTEXT_CONFIGS = ("safas_accurate", "safas_fast", "frozen/")


@pytest.mark.parametrize(
    "config", [name for name in CLASSIFIERS if not name.startswith(CONTEXT_CONFIGS)]
)
def test_shipped_config_builds_and_takes_step(root, tmp_path, config):
    options = {
        "model.backbone.pretrained": False,
        "train_dataloader.batch_size": 3 if config.startswith("backbones/") else 12,
        "model.input_size": 64,
    }
    if "vit" in config:
        options["model.backbone.depth"] = 1
    elif config.startswith(("methods/", "reproduce/")):  # safas_ocim covers their ResNet-18
        options["model.backbone.model_name"] = "test_resnet"
    runner = engine.build_runner(
        load_config(config, data_root=root, work_dir=tmp_path, options=options)
    )
    model, batch = runner.model, next(iter(runner.train_dataloader))
    model.epoch, model.progress = 50, 0.5  # past every warm-up
    before = model.head.planes.detach().clone()
    losses = model.train_step(batch, runner.build_optim_wrapper(runner.optim_wrapper))
    assert all(value.isfinite() for value in losses.values())
    assert all(losses[f"loss_{name}"] != 0 for name in ("cls", *model.terms))
    assert not torch.equal(before, model.head.planes)


#: What makes each method differ from ERM. A config that loses one of its terms fails below.
TERMS = {
    **dict.fromkeys(("safas_ocim", "supcon", "supcon_ssdg", "simclr"), ("contrast",)),
    "attack_simulation": ("contrast",),
    "dann": ("adversary",),
    "erm": (),
    "gacfas": ("contrast", "gac"),
    "ib_irm": ("irm", "bottleneck"),
    "irmv1": ("irm",),
    "pgirm": (),
    "simsiam": ("simsiam",),
    "ssdg": ("adversary", "triplet"),
    "triplet": ("triplet",),
    "vrex": ("vrex",),
}
ALIGNING = ("safas_ocim", "pgirm", "attack_simulation")


def list_active_parts(runner):
    """Return the losses with a backbone gradient, and "pgirm" if a step aligns the hyperplanes."""
    model, batch = runner.model, next(iter(runner.train_dataloader))
    model.epoch = runner.train_loop._epoch = 50  # past every warm-up
    model.progress = 0.5
    losses = model(**model.data_preprocessor(batch, training=True), mode="loss")
    first_layer, active = next(model.backbone.parameters()), set()
    for term in ("cls", *model.terms):
        loss = losses[f"loss_{term}"]
        if loss.requires_grad and grad(loss, first_layer, retain_graph=True)[0].any():
            active.add(term)
    runner.optim_wrapper, before = (
        runner.build_optim_wrapper(runner.optim_wrapper),
        get_mean_cosine(model),
    )
    for hook in runner.hooks:
        if isinstance(hook, engine.PGIRMHook):
            hook.before_train(runner)
            hook.before_train_iter(runner, 0)
    runner.optim_wrapper.step()
    return active | ({"pgirm"} if get_mean_cosine(model) > before + 1e-5 else set())


def get_mean_cosine(model):
    return model.head.mean_cosine().item()


@pytest.mark.parametrize("config", ["safas_ocim", *(c for c in CLASSIFIERS if "methods/" in c)])
def test_method_parts_are_active_until_disabled(root, tmp_path, config):
    runner, name = (
        engine.build_runner(load_tiny_config(root, tmp_path, config=config)),
        config.split("/")[-1],
    )
    assert list_active_parts(runner) == {"cls", *TERMS[name], *["pgirm"] * (name in ALIGNING)}
    for term in runner.model.terms.values():
        term.loss_weight = 0
    for hook in runner.hooks:
        if isinstance(hook, engine.PGIRMHook):
            hook.after_train(runner)
            hook.alpha = 1
    assert list_active_parts(runner) == {"cls"}
    steps = runner.train_dataloader.dataset.pipeline.transforms
    assert isinstance(steps[0], SimulateAttacks) == (name == "attack_simulation")


def test_register_models_lists_every_config():
    mmsafas.register_models()
    mmsafas.register_models()
    assert list_models("mmsafas") == sorted(
        f"mmsafas_{name.rpartition('/')[2]}" for name in CLASSIFIERS
    )
    assert get_model("mmsafas_safas_demo")(torch.zeros(1, 3, 64, 64)).shape == (1, 3)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("vrex", {"train_dataloader.sampler.shuffle": False}, "a sampler that shuffles"),
        ("simclr", {"train_dataloader.dataset.pipeline.0.num_views": 1}, "needs 2 views"),
    ],
)
def test_train_loss_with_unsuitable_batches_raises(root, tmp_path, config, options, message):
    with pytest.raises(UserError, match=message):
        engine.train(load_tiny_config(root, tmp_path, options, config))


def test_simulate_attacks_changes_label_and_both_views(root):
    views = RandomViews(area=(1, 1), degrees=0, flip=0, size=32)
    original, simulated = (
        FASDataset(root, ["sim_o", "sim_c", "sim_i"], pipeline=[*steps, views])
        for steps in ([], [SimulateAttacks(share=0.5)])
    )
    changes = []
    for dataset in (original, simulated):
        dataset.set_epoch(0, seed=0)
    for before, after in zip(original, simulated, strict=True):
        changes.append(int(before["data_samples"].gt_label - after["data_samples"].gt_label))
        differs = (torch.stack(before["inputs"]) != torch.stack(after["inputs"])).flatten(1).any(1)
        assert differs.tolist() == [changes[-1] == 1] * 2
    assert set(changes) == {0, 1} and 8 <= sum(changes) <= 22  # of 30 live samples
