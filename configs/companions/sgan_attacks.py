# SGAN on one camera's attack crops: mmsafas train sgan_attacks --data-root ROOT --sources DOMAIN
_base_ = ["../_base_/runtime.py"]
custom_imports = dict(imports=["mmsafas.sgan"])

data_root = "data"
holdout = 0.1  # as in the classifier's config, so that its held-out subjects stay unseen

model = dict(type="mmsafas.SGAN", num_pairs=2, image_size=64, width=8)
train_dataloader = dict(
    batch_size=16,
    num_workers="auto",
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="mmsafas.AttackCrops",
        subset="train",
        pipeline=[
            dict(type="mmsafas.RandomViews", num_views=1, area=(0.7, 1.0), degrees=0, size=64)
        ],
    ),
)
optim_wrapper = dict(
    optimizer=dict(type="Adam", lr=5e-4, betas=(0.5, 0.999), fused=True),
    # A messenger has few steps to discriminate the global generator, so it needs a higher rate.
    paramwise_cfg=dict(custom_keys=dict(messengers=dict(lr_mult=10))),
)
train_cfg = dict(type="mmsafas.FASTrainLoop", max_epochs=200)
default_hooks = dict(checkpoint=dict(interval=50), logger=dict(interval=100))
custom_hooks = [dict(type="mmsafas.WriteAttacksHook", ratio=0.5)]
