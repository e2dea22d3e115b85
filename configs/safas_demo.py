# SA-FAS sized for a minute or two of CPU on the corpus of `mmsafas synth`.
_base_ = ["safas_ocim.py"]

# timm's smallest ResNet, from scratch: nothing to download.
model = dict(backbone=dict(model_name="test_resnet", pretrained=False), input_size=64)
train_dataloader = dict(
    batch_size=32,
    dataset=dict(pipeline=[dict(type="mmsafas.RandomViews", area=(0.4, 1.0))]),
)
optim_wrapper = dict(optimizer=dict(lr=0.05))
param_scheduler = [dict(type="MultiStepLR", milestones=[10, 13], gamma=0.3)]
train_cfg = dict(max_epochs=15)
# Alpha acts per step, and this run has a twentieth of the full recipe's steps.
default_hooks = dict(pgirm=dict(alpha=0.95, start_epoch=3), logger=dict(interval=100))
