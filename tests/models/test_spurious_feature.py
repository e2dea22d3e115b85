"""A task modeled on Colored MNIST, trained by MMEngine's Runner.

One input agrees with the label 80% of the time in every domain. Another agrees 98%, 90% and 82%
of the time in the sources, and 10% in the target. Two more inputs identify the domain.
"""

import pytest
import torch
from mmengine.registry import MODELS
from mmengine.runner import Runner
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader

from mmsafas.config.loading import load_config
from mmsafas.models.backbone import BackboneSpec

SOURCE_AGREEMENTS, SAMPLE_COUNT = (0.98, 0.9, 0.82), 2000
ADAM = dict(type="Adam", lr=0.01, weight_decay=1e-4)


@MODELS.register_module(force=True)
class SmallEncoder(torch.nn.Linear):
    spec = BackboneSpec(4, 1, (0, 0, 0), (1, 1, 1))

    def __init__(self, inputs):
        super().__init__(inputs, 4, bias=False)
        self.inputs = inputs

    def forward(self, rows):
        return super().forward(rows[:, : self.inputs])


def sample_domain(agreement, index=0):
    live = torch.arange(SAMPLE_COUNT) % 2
    cues = [
        (2 * live - 1) * torch.where(torch.rand(SAMPLE_COUNT) < p, 1.0, -1.0)
        for p in (0.8, agreement)
    ]
    camera = torch.tensor([[2.0, 0], [-1, 2], [-1, -2]])[index] + torch.randn(SAMPLE_COUNT, 2)
    return torch.cat([torch.stack(cues, 1), camera], 1), live, torch.full((SAMPLE_COUNT,), index)


def train_model(tmp_path, config, options, inputs=2, optimizer=ADAM):
    torch.manual_seed(0)
    rows, live, domains = map(
        torch.cat, zip(*(sample_domain(p, n) for n, p in enumerate(SOURCE_AGREEMENTS)), strict=True)
    )
    cfg = load_config(config, options=options)
    model = MODELS.build(
        {**cfg.model, "backbone": dict(type="mmengine.SmallEncoder", inputs=inputs)}
    )
    model.data_preprocessor = MODELS.build(dict(type="BaseDataPreprocessor"))
    batch = {"inputs": rows, "data_samples": {"gt_label": live, "domain": domains}}
    Runner(
        model,
        str(tmp_path),
        train_dataloader=DataLoader([batch] * 20, collate_fn=lambda batches: batches[0]),
        train_cfg=dict(type="mmsafas.FASTrainLoop", max_epochs=40),
        optim_wrapper={**cfg.optim_wrapper, "optimizer": optimizer},
        default_hooks=dict(checkpoint=None, pgirm=cfg.default_hooks.pgirm),
    ).train()
    return model, rows, domains


def compute_target_accuracy(model):
    rows, live, _ = sample_domain(0.1)
    return ((model(rows).mean(1) > 0) == live).float().mean().item()


def test_erm_spurious_feature_fails_on_target(tmp_path):
    assert compute_target_accuracy(train_model(tmp_path, "erm", {})[0]) < 0.2


@pytest.mark.parametrize(
    ("config", "term"), [("irmv1", "irm"), ("ib_irm", "irm"), ("vrex", "vrex")]
)
def test_invariance_penalty_high_weight_generalizes_to_target(tmp_path, config, term):
    model, *_ = train_model(tmp_path, config, {f"model.losses.{term}.loss_weight": 1e4})
    assert compute_target_accuracy(model) > 0.75


def test_pgirm_conflicting_domains_aligns_hyperplanes(tmp_path):
    unaligned, aligned = (
        train_model(tmp_path, "pgirm", {"default_hooks.pgirm.alpha": alpha})[0].head.mean_cosine()
        for alpha in (1.0, 0.9)
    )
    assert unaligned < 0.98 and aligned > 0.999


def test_dann_training_reduces_domain_accuracy(tmp_path):
    def compute_domain_accuracy(config, options):
        model, rows, domains = train_model(tmp_path, config, options, 4, dict(type="SGD", lr=0.005))
        noisy = model.extract_feat(rows).detach() + 0.1 * torch.randn(len(rows), 4)
        return LogisticRegression().fit(noisy, domains).score(noisy, domains)

    options = {"model.losses.adversary.loss_weight": 1.0, "model.losses.adversary.hidden": 32}
    assert compute_domain_accuracy("dann", options) < compute_domain_accuracy("erm", {}) - 0.15
