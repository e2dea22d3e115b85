"""The plain PyTorch example and the configs, compared with the steps of the authors' code.

Every size and setting comes from the reference file.
"""

import runpy

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.optim import OptimWrapper
from mmengine.registry import MODELS
from mmengine.runner import Runner

from mmsafas.config.loading import load_config
from mmsafas.formats.manifest import Clip, write_domain_metadata, write_manifest
from mmsafas.formats.metadata import CropRule, DomainMetadata
from mmsafas.models.backbone import BackboneSpec
from mmsafas.nn import Hyperplanes, pgirm
from tests.support import REPOSITORY, read_reference, write_image

REFERENCE = read_reference("training_steps")
SETTINGS, STEPS, FINAL = REFERENCE["settings"], REFERENCE["steps"], REFERENCE["final"]
INPUTS = {k: torch.from_numpy(np.array(v)) for k, v in REFERENCE["inputs"].items()}
SAMPLES, VIEWS, WIDTH = INPUTS["views"].shape
DOMAINS, CHANNELS = INPUTS["planes"].shape
SGD = {key: SETTINGS[key] for key in ("lr", "momentum", "weight_decay")}
CONTRAST = {"temperature": SETTINGS["temperature"], "loss_weight": SETTINGS["supcon_weight"]}
PROJECTION = {"alpha": SETTINGS["alpha"], "start_epoch": SETTINGS["first_projected_step"]}
SIDE = 16


@pytest.fixture(scope="module")
def indexed_data(tmp_path_factory):
    """Write one crop per sample, with its index as gray level. Return the data settings."""
    root, sources = (
        tmp_path_factory.mktemp("numbered"),
        [f"camera{index}" for index in range(DOMAINS)],
    )
    metadata = DomainMetadata(layout="folder", crop_rule=CropRule(), cropped=True, simulated=True)
    for domain, source in enumerate(sources):
        indices = np.flatnonzero(INPUTS["domain"] == domain).tolist()
        for index in indices:
            write_image(root / source / f"{index}_0.png", np.full((SIDE, SIDE, 3), index, np.uint8))
        live = INPUTS["is_live"].bool().tolist()
        write_domain_metadata(root / source, metadata)
        write_manifest(
            root / source,
            [Clip(str(index), live[index], crops=f"{index}_", frames="0.png") for index in indices],
        )
    return {"data_root": str(root), "protocol": None, "sources": sources, "holdout": 0}


@MODELS.register_module(force=True)
class ReferenceEncoder(torch.nn.Linear):
    """The reference's linear encoder, which looks up a crop's input vectors by its index."""

    spec = BackboneSpec(CHANNELS, SIDE, (0,) * 3, (1 / 255,) * 3)

    def __init__(self):
        super().__init__(WIDTH, CHANNELS, bias=False)

    def forward(self, inputs):
        if inputs.ndim == 4:
            indices = inputs.amax((1, 2, 3)).round().long()  # a rotation leaves black corners
            inputs = INPUTS["views"][indices, torch.arange(len(inputs)) % VIEWS]
        return super().forward(inputs)[:, :, None, None]


def load_reference_weights(encoder, head):
    encoder.double().weight.data.copy_(INPUTS["encoder_weight"])
    head.double().planes.data.copy_(INPUTS["planes"])
    head.biases.data.copy_(INPUTS["biases"])


def describe_step(risk, contrast, head):
    return {
        "classification_loss": risk,
        "weighted_supcon_loss": contrast,
        "planes_after": head.planes.tolist(),
        "biases_after": head.biases.tolist(),
    }


def assert_steps_match(steps, expected):
    for step, expected_step in zip(steps, expected, strict=True):
        for key, value in step.items():
            np.testing.assert_allclose(value, expected_step[key], rtol=0, atol=1e-7, err_msg=key)


def assert_final_state_matches(encoder, scores):
    np.testing.assert_allclose(encoder.weight.tolist(), FINAL["encoder_weight"], 0, 1e-7)
    np.testing.assert_allclose(scores, FINAL["test_scores"], 0, 1e-7)


def test_plain_pytorch_example_matches_reference():
    train = runpy.run_path(REPOSITORY / "examples/plain_timm.py")["train"]
    encoder, head = torch.nn.Linear(WIDTH, CHANNELS, bias=False), Hyperplanes(CHANNELS, DOMAINS)
    load_reference_weights(encoder, head)
    losses = train(
        encoder,
        head,
        [(INPUTS["views"].unbind(1), (INPUTS["is_live"], INPUTS["domain"]))],
        torch.optim.SGD([*encoder.parameters(), *head.parameters()], **SGD),
        epochs=len(STEPS),
        align_from=SETTINGS["first_projected_step"],
        alpha=SETTINGS["alpha"],
        temperature=SETTINGS["temperature"],
        weight=SETTINGS["supcon_weight"],
    )
    assert_steps_match([describe_step(*step_losses, head) for step_losses in losses], STEPS)
    assert_final_state_matches(encoder, head.probability(encoder(INPUTS["test_inputs"])).tolist())


class StepRecorder(Hook):
    def __init__(self):
        self.steps = []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        losses = (outputs[name].item() for name in ("loss_cls", "loss_contrast"))
        self.steps.append(describe_step(*losses, runner.model.head))


def run_config(cfg, indexed_data, work_dir, repeats=1, build_wrapper=None):
    """Train with ``repeats`` full batches per epoch. Return the model and its steps."""
    cfg.merge_from_dict(indexed_data | {"work_dir": str(work_dir), "log_level": "ERROR"})
    cfg.model.backbone = dict(type="mmengine.ReferenceEncoder")
    cfg.train_dataloader.update(batch_size=SAMPLES, num_workers=0)
    if repeats > 1:
        loader = cfg.train_dataloader
        loader.dataset = dict(type="RepeatDataset", dataset=loader.dataset, times=repeats)
        loader.sampler.shuffle = False
    cfg.optim_wrapper.optimizer.update(SGD)
    cfg.train_cfg.max_epochs = cfg.default_hooks.checkpoint.interval = len(STEPS)
    cfg.param_scheduler = cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    runner = Runner.from_cfg(cfg)
    model = runner.model.double()
    load_reference_weights(model.backbone, model.head)
    if build_wrapper:
        runner.optim_wrapper = build_wrapper(model.parameters())
    runner.register_hook(recorder := StepRecorder())
    runner.train()
    return model, recorder.steps


def load_safas_ocim():
    cfg = load_config("safas_ocim", options={"model.num_domains": DOMAINS})
    cfg.model.neck.update(CONTRAST)
    cfg.default_hooks.pgirm.update(PROJECTION)
    cfg.train_dataloader.dataset.pipeline[0].num_views = VIEWS
    return cfg


def load_all_stock():
    cfg = Config.fromfile(REPOSITORY / "examples/all_stock.py")
    cfg.model.data_preprocessor.update(mean=[0] * 3, std=[1] * 3)
    cfg.model.neck[1].update(CONTRAST)
    cfg.model.head.update(in_channels=CHANNELS, num_domains=DOMAINS)
    cfg.custom_hooks[0].update(PROJECTION)
    views = cfg.train_dataloader.dataset.pipeline[0]
    views.num_views, views.transforms[0][1].scale = VIEWS, SIDE
    return cfg


@pytest.mark.parametrize("config", [load_safas_ocim, load_all_stock])
def test_config_steps_and_scores_match_reference(config, indexed_data, tmp_path):
    model, steps = run_config(config(), indexed_data, tmp_path)
    assert_steps_match(steps, STEPS)
    predictions = model(INPUTS["test_inputs"], mode="predict")
    assert_final_state_matches(model.backbone, [sample.live_score for sample in predictions])


def test_pgirm_with_accumulation_projects_once_per_optimizer_step(indexed_data, tmp_path):
    cfg = load_safas_ocim()
    cfg.optim_wrapper.accumulative_counts = 3
    assert_steps_match(run_config(cfg, indexed_data, tmp_path, repeats=3)[1][2::3], STEPS)


class OverflowingWrapper(OptimWrapper):
    """A real loss scaler, in which every other step overflows."""

    def __init__(self, optimizer):
        super().__init__(optimizer)
        self.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**60)

    def backward(self, loss):
        self._inner_count += 1
        self.scaler.scale(loss * (torch.inf if self._inner_count == 2 else 1)).backward()

    def step(self):
        self.scaler.step(self.optimizer)
        self.scaler.update()


@pytest.mark.parametrize("fused", [False, True])
def test_pgirm_skipped_step_is_not_projected(indexed_data, tmp_path, fused):
    def build_wrapper(parameters):
        return OverflowingWrapper(torch.optim.SGD(parameters, fused=fused, **SGD))

    _, steps = run_config(load_safas_ocim(), indexed_data, tmp_path, 2, build_wrapper)
    assert_steps_match(steps[::2], STEPS)
    assert [s["planes_after"] for s in steps[1::2]] == [s["planes_after"] for s in steps[::2]]


def test_project_as_published_moves_toward_farthest_hyperplane():
    before = torch.tensor([[0.0, 0.0], [1.0, 0.0], [0.0, 4.0]])
    moved = pgirm.project_as_published(before + 1, before, alpha=0.75)
    assert moved.tolist() == [[0.75, 1.75], [1.5, 1.75], [0.75, 3.75]]
