# SA-FAS as the paper prints it, where that differs from the released code: see docs/methods.md.
# To compare with its metrics, prepare the data with --whole-frames: see safas_released.py.
_base_ = ["safas_released.py"]

model = dict(
    neck=dict(base_temperature=None),
    head=dict(normalise_features=True, bias=False, average="logit"),
)
train_dataloader = dict(
    batch_size=3 * 96, sampler=dict(_delete_=True, type="mmsafas.DomainBalancedSampler")
)
default_hooks = dict(pgirm=dict(variant="paper"))
