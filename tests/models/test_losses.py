"""Each loss against an independent implementation, mostly with explicit loops."""

import copy
import math
from statistics import fmean, pvariance

import pytest
import torch
from mmengine.registry import MODELS
from torch.nn import functional as F

from mmsafas.config.loading import load_config
from mmsafas.config.shipped import list_configs
from mmsafas.errors import UserError
from mmsafas.models import SupConNeck, losses
from mmsafas.models.batch import Batch
from mmsafas.models.losses.base import LossContext
from tests.support import TINY

LABELS, DOMAINS = [1, 1, 0, 0, 1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 2, 2, 2, 2, 2, 2]  # no domain 1
ROWS = range(10)
GROUPS = {
    "domain_label": list(zip(LABELS, DOMAINS, strict=True)),
    "label": LABELS,
    "ssdg": ["live" if live else domain for live, domain in zip(LABELS, DOMAINS, strict=True)],
    "instance": [row // 2 for row in ROWS],
}


@pytest.fixture
def batch():
    torch.manual_seed(0)
    features, logits = (
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((10, 4), (10,))
    )
    return Batch(features, logits, torch.tensor(LABELS), torch.tensor(DOMAINS), 2, 3, progress=0.3)


def set_up_loss(loss):
    loss.set_up(LossContext(channels=4, num_domains=3, num_planes=1))
    return loss.double()


def compute_risk(batch, domain, scale=1.0):
    rows = [row for row in ROWS if DOMAINS[row] == domain]
    return fmean(
        math.log1p(math.exp((1 - 2 * LABELS[r]) * scale * batch.logits[r].item())) for r in rows
    )


def test_mean_risk_unequal_domains_weights_them_equally(batch):
    assert batch.compute_mean_risk().item() == pytest.approx(
        (compute_risk(batch, 0) + compute_risk(batch, 2)) / 2
    )


@pytest.mark.parametrize("positives", GROUPS)
def test_supcon_neck_each_grouping_matches_definition(batch, positives):
    group, neck = GROUPS[positives], set_up_loss(SupConNeck(0.5, None, positives, projector=3))
    z = F.normalize(neck.projector(batch.features)).detach()
    weight = [[math.exp(z[a] @ z[b] / 0.5) * (a != b) for b in ROWS] for a in ROWS]
    expected = fmean(
        fmean(
            -math.log(weight[a][p] / sum(weight[a]))
            for p in ROWS
            if p != a and group[p] == group[a]
        )
        for a in ROWS
    )
    assert neck.compute_loss(batch).item() == pytest.approx(expected)


@pytest.mark.parametrize("positives", ["domain_label", "ssdg"])
def test_triplet_loss_each_grouping_matches_definition(batch, positives):
    group, z = GROUPS[positives], F.normalize(batch.features).tolist()

    def compute_hardest_margin(a):
        pairs = [(p, n) for p in ROWS for n in ROWS if group[p] == group[a] != group[n]]
        return max(0, *(math.dist(z[a], z[p]) - math.dist(z[a], z[n]) + 0.2 for p, n in pairs))

    assert losses.TripletLoss(0.2, positives)(batch).item() == pytest.approx(
        fmean(map(compute_hardest_margin, ROWS))
    )


def test_simsiam_loss_matches_definition_and_stops_gradient(batch):
    loss = set_up_loss(losses.SimSiamLoss(width=8))
    z = loss.projector(batch.features)
    p = loss.predictor(z)
    expected = (
        -sum(p[r] @ z[r ^ 1].detach() / p[r].norm() / z[r ^ 1].detach().norm() for r in ROWS) / 10
    )
    actual = loss(batch)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, batch.features) for value in (actual, expected))
    )


@pytest.mark.parametrize("live_only", [False, True])
def test_domain_adversary_backward_reverses_only_feature_gradient(batch, live_only):
    loss = set_up_loss(losses.DomainAdversary(live_only=live_only))
    rows = [row for row in ROWS if LABELS[row] or not live_only]
    expected, actual = (
        F.cross_entropy(loss.judge(batch.features[rows]), batch.domains[rows]),
        loss(batch),
    )
    inputs = (batch.features, loss.judge[0].weight)
    expected_grads, actual_grads = (
        torch.autograd.grad(expected, inputs),
        torch.autograd.grad(actual, inputs),
    )
    strength = 2 / (1 + math.exp(-10 * 0.3)) - 1
    torch.testing.assert_close(
        (actual, *actual_grads), (expected, -strength * expected_grads[0], expected_grads[1])
    )


def test_invariance_penalties_match_definitions(batch):
    slopes = [
        (compute_risk(batch, d, 1 + 1e-6) - compute_risk(batch, d, 1 - 1e-6)) / 2e-6 for d in (0, 2)
    ]
    assert losses.IRMPenalty()(batch).item() == pytest.approx(fmean(s * s for s in slopes))
    assert losses.RiskVariance()(batch).item() == pytest.approx(
        pvariance([compute_risk(batch, 0), compute_risk(batch, 2)])
    )
    assert losses.FeatureVariance()(batch).item() == pytest.approx(
        fmean(map(pvariance, batch.features.T.tolist()))
    )
    assert losses.FeatureVariance(start_epoch=1).compute_weighted_loss(batch) == 0


def build_model(config, **options):
    model = MODELS.build(load_config(config, options=TINY | options).model)
    model.epoch, model.progress = 50, 0.5
    return model


def test_gradient_alignment_matches_loop_over_model_copies():
    torch.manual_seed(0)
    model = build_model("gacfas", **{"model.losses.gac.gamma": 0.01}).double()
    images, baseline = torch.randn(12, 3, 32, 32, dtype=torch.float64), copy.deepcopy(model)
    labels = {"gt_label": torch.tensor([0, 1] * 3), "domain": torch.tensor([0, 0, 1, 1, 2, 2])}
    targets = labels["gt_label"].repeat_interleave(2).double()

    def compute_gradients(network, rows):
        errors = F.binary_cross_entropy_with_logits(
            network(images)[:, 0], targets, reduction="none"
        )
        return torch.autograd.grad(errors[rows].mean(), list(network.parameters()))

    by_domain = [compute_gradients(copy.deepcopy(model), slice(4 * d, 4 * d + 4)) for d in range(3)]
    perturbed_gradients = []
    for domain_gradients in by_domain:
        perturbed = copy.deepcopy(model)
        t = [
            torch.ones_like(p) if n.endswith("bias") else p.detach().abs()
            for n, p in perturbed.named_parameters()
        ]
        norm = torch.cat(
            [(a * g).flatten() for a, g in zip(t, domain_gradients, strict=True)]
        ).norm()
        for k, parameter in enumerate(perturbed.parameters()):
            parameter.data += 0.1 * t[k] ** 2 * domain_gradients[k] / norm - 0.01 * sum(
                g[k] for g in by_domain
            )
        perturbed_gradients.append(compute_gradients(perturbed, slice(None)))
    baseline.losses.clear()
    for network in (model, baseline):
        network.parse_losses(network.loss(images, labels))[0].backward()
    expected = [
        p.grad + sum(g[k] for g in perturbed_gradients) / 3
        for k, p in enumerate(baseline.parameters())
    ]
    torch.testing.assert_close([p.grad for p in model.parameters()], expected, rtol=1e-7, atol=1e-9)
    torch.testing.assert_close(list(model.buffers()), list(baseline.buffers()))


def test_gradient_alignment_float16_applies_loss_scale():
    torch.manual_seed(0)
    model, images = build_model("gacfas"), torch.randn(12, 3, 32, 32)
    labels = {"gt_label": torch.tensor([0, 1] * 3), "domain": torch.tensor([0, 0, 1, 1, 2, 2])}

    def compute_small_risk_gradient(scale=None, half=True):
        model.loss_scaler = scale and torch.amp.GradScaler("cpu", init_scale=scale)
        with torch.autocast("cpu", torch.float16, enabled=half):
            batch = model.make_batch(images, labels)
        return batch.network.compute_gradients(1e-7 * batch.compute_mean_risk())[0]

    exact = compute_small_risk_gradient(half=False)
    error = [
        (compute_small_risk_gradient(s) - exact).norm() / exact.norm() for s in (2.0**24, None)
    ]
    assert error[0] < 0.2 and error[1] > 0.9  # unscaled, it underflows
    model.loss_scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)  # which overflows
    with torch.autocast("cpu", torch.float16):
        assert model.loss(images, labels)["loss_gac"].isfinite()


@pytest.mark.parametrize("config", [name for name in list_configs() if name.startswith("methods/")])
def test_losses_missing_domains_or_classes_stay_finite(config):
    model = build_model(config)
    for live, domains in (([0, 0], [1, 1]), ([1, 1], [0, 2]), ([1], [2])):
        labels = {"gt_label": torch.tensor(live), "domain": torch.tensor(domains)}
        total = model.parse_losses(model.loss(torch.randn(2 * len(live), 3, 32, 32), labels))[0]
        gradients = torch.autograd.grad(total, list(model.parameters()))  # raises if one is unused
        assert total.isfinite() and all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ("dann", {"model.num_domains": 1}, "needs at least 2 sources"),
        ("irmv1", {"model.head.shared": False}, "set model.head.shared=True"),
        ("supcon", {"model.neck.positives": "subject"}, "positives must be one of"),
    ],
)
def test_loss_unmet_requirement_raises(config, options, message):
    with pytest.raises(UserError, match=message):
        build_model(config, **options)
