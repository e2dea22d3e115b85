import pytest
import timm
import torch
from mmengine.registry import MODELS
from mmengine.runner import Runner

from mmsafas.config.loading import load_config
from mmsafas.errors import UserError


def make_timm_config(name):
    return dict(type="mmsafas.TimmEncoder", model_name=name, pretrained=False)


def build_model(backbone, **options):
    return MODELS.build({**load_config("safas_ocim").model, "backbone": backbone, **options})


@pytest.mark.parametrize(
    ("backbone", "channels", "size", "mean"),
    [
        (make_timm_config("resnet18.tv_in1k"), 512, 256, 0.485),
        (make_timm_config("mobilenetv3_small_100"), 1024, 256, 0.485),
        (make_timm_config("convnext_atto"), 320, 256, 0.485),
        (make_timm_config("vit_tiny_patch16_224"), 192, 224, 0.5),
        (make_timm_config("swin_tiny_patch4_window7_224"), 768, 224, 0.485),
        (dict(type="ResNet", depth=18), 512, 256, 0.485),
        (dict(type="VisionTransformer", arch="deit-tiny", img_size=96), 192, 96, 0.485),
    ],
    ids=lambda value: value.get("model_name", value["type"]) if isinstance(value, dict) else "",
)
def test_backbone_config_alone_sets_views_head_and_normalization(
    root, tmp_path, backbone, channels, size, mean
):
    cfg = load_config("safas_ocim", data_root=root, work_dir=tmp_path)
    cfg.model.backbone, cfg.train_dataloader.batch_size = backbone, 2
    runner = Runner.from_cfg(cfg)
    model, batch = runner.model, next(iter(runner.train_dataloader))
    (views,) = batch["views"]
    assert views.shape == (2, 2, size, size, 3) and views.dtype == torch.uint8
    assert model.head.planes.shape == (3, channels)
    assert model.data_preprocessor.mean[0] == pytest.approx(255 * mean)
    model.init_weights()
    last_parameter = list(model.backbone.parameters())[-1]
    initial_weights = last_parameter.detach().clone()
    losses = model.train_step(batch, runner.build_optim_wrapper(cfg.optim_wrapper))
    assert losses["loss"].isfinite() and not torch.equal(last_parameter, initial_weights)


@pytest.mark.parametrize("name", ["resnet18", "test_vit", "swin_tiny_patch4_window7_224"])
def test_init_weights_timm_backbone_keeps_weights(name):
    model = build_model(make_timm_config(name))
    initial_weights = {key: value.clone() for key, value in model.backbone.state_dict().items()}
    model.init_weights()
    torch.testing.assert_close(model.backbone.state_dict(), initial_weights, rtol=0, atol=0)


def test_init_weights_default_model_has_pretrained_weights(hub_resnet):
    model = MODELS.build(load_config("safas_ocim").model)
    model.init_weights()
    torch.testing.assert_close(model.backbone.net.state_dict(), hub_resnet, rtol=0, atol=0)


def test_init_cfg_model_zoo_checkpoint_sets_weights_and_normalization(tmp_path):
    backbone = dict(type="VisionTransformer", arch="deit-tiny", img_size=32)
    source_model = build_model(backbone)
    path = tmp_path / "vit-base-p16_in21k-pre-3rdparty_ft-64xb64_in1k-384_20210928-98e8652b.pth"
    torch.save(source_model.state_dict(), path)
    model = build_model(
        {**backbone, "init_cfg": dict(type="Pretrained", checkpoint=str(path), prefix="backbone")}
    )
    model.init_weights()
    torch.testing.assert_close(model.backbone.state_dict(), source_model.backbone.state_dict())
    assert model.data_preprocessor.std.tolist() == [127.5] * 3


def test_init_cfg_checkpoint_with_other_sources_loads_backbone(finished):
    init_cfg = dict(type="Pretrained", checkpoint=str(finished / "final.pth"), prefix="backbone")
    model = build_model({**make_timm_config("test_resnet"), "init_cfg": init_cfg}, num_domains=1)
    model.init_weights()
    trained = torch.load(finished / "final.pth")["state_dict"]
    assert torch.equal(model.backbone.net.bn1.weight, trained["backbone.net.bn1.weight"])


def test_preprocessor_timm_backbone_normalizes_to_channels_last():
    model = build_model(make_timm_config("test_resnet"))
    views = torch.randint(256, (5, 2, 256, 256, 3), dtype=torch.uint8)
    images = model.data_preprocessor({"views": [views]})["inputs"]
    pretrained_cfg = timm.get_pretrained_cfg("test_resnet")
    expected = (views.flatten(0, 1) / 255 - torch.tensor(pretrained_cfg.mean)) / torch.tensor(
        pretrained_cfg.std
    )
    torch.testing.assert_close(images, expected.permute(0, 3, 1, 2))
    assert images.is_contiguous(memory_format=torch.channels_last)


def test_loss_and_projection_meta_device_need_no_host_sync():
    """A tensor on the meta device has no values, so any host sync would raise."""
    from mmsafas.nn import pgirm

    model = build_model(make_timm_config("test_resnet"), input_size=32).to("meta")
    labels = {
        key: torch.zeros(4, dtype=torch.long, device="meta") for key in ("gt_label", "domain")
    }
    model.loss(torch.empty(8, 3, 32, 32, device="meta"), labels)["loss_contrast"].backward()
    hyperplanes = model.head.planes.detach()
    assert pgirm.project_as_released(hyperplanes, 0.9).shape == hyperplanes.shape
    assert pgirm.project_as_published(hyperplanes, hyperplanes, 0.9).shape == hyperplanes.shape


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (dict(type="TIMMBackbone", model_name="test_vit"), "use type='mmsafas.TimmEncoder'"),
        (make_timm_config("resnet17"), "timm cannot provide 'resnet17'"),
    ],
)
def test_build_backbone_unsupported_config_raises(backbone, message):
    with pytest.raises(UserError, match=message):
        build_model(backbone)


def test_pooled_blocks_match_truncated_encoders():
    config = make_timm_config("test_vit") | {"input_size": 64}
    encoder = MODELS.build(config | {"pooled_blocks": (2, 4)}).eval()
    features = encoder(images := torch.randn(2, 3, 64, 64))
    assert features.shape == (2, encoder.spec.channels)
    for block, vectors in zip((2, 4), features.chunk(2, dim=1), strict=True):
        truncated = MODELS.build(config | {"blocks": block}).eval()
        truncated.load_state_dict(
            {key: encoder.state_dict()[key] for key in truncated.state_dict()}
        )
        tokens = truncated.net.forward_features(images)
        center = tokens[:, 1:].unflatten(1, (4, 4))[:, 1:3, 1:3].mean((1, 2))
        torch.testing.assert_close(
            vectors, torch.cat([tokens[:, 0], tokens[:, 1:].mean(1), center], 1)
        )
    with pytest.raises(UserError, match=r"pooled_blocks must be within \[1, 6\], got \(7,\)"):
        MODELS.build(config | {"pooled_blocks": (7,)})
