# SGAN on a grid of 25 Gaussians. The run leaves coverage.json.
_base_ = ["../_base_/runtime.py"]
custom_imports = dict(imports=["mmsafas.sgan"])

model = dict(type="mmsafas.SGAN", num_pairs=5, noise=8, width=64)
train_dataloader = dict(
    batch_size=128,
    num_workers=0,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="mmsafas.GaussianGrid"),
)
optim_wrapper = dict(optimizer=dict(type="Adam", lr=1e-3, betas=(0.5, 0.9), fused=True))
train_cfg = dict(type="mmsafas.FASTrainLoop", max_epochs=30)
default_hooks = dict(logger=dict(interval=200))
custom_hooks = [dict(type="mmsafas.ModeCoverageHook")]
