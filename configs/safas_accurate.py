# The recommended config: SA-FAS over frozen DINOv2, on a context crop around the face.
# The starter's two networks add their logits. Features are computed once, and then cached.
_base_ = ["safas_ocim.py"]

model = dict(
    backbone=dict(
        _delete_=True,
        type="mmsafas.Branches",
        frozen=True,
        cached_passes=2,
        adapter=32,
        branches=dict(
            scene=dict(
                type="mmsafas.TimmEncoder",
                model_name="vit_small_patch14_dinov2.lvd142m",
                input_size=168,
                context=2.7,
                blocks=10,  # the last two encode more semantics, and less texture
                class_and_mean=True,
            ),
            near=dict(type="mmsafas.MiniFASNetEncoder", variant="V2", output="logit"),
            far=dict(type="mmsafas.MiniFASNetEncoder", variant="V1SE", output="logit"),
        ),
    ),
    head=dict(average="logit", prior_weights=(0.25, 0.25)),
)
train_dataloader = dict(dataset=dict(pipeline=[dict(type="mmsafas.RandomScenes", num_views=2)]))
optim_wrapper = dict(optimizer=dict(lr=0.04, weight_decay=0.002))
param_scheduler = [dict(type="CosineAnnealingLR")]
train_cfg = dict(max_epochs=12, val_interval=12)
default_hooks = dict(
    pgirm=dict(alpha=0.8, start_epoch=0), logger=dict(interval=100), checkpoint=dict(interval=12)
)
# No subjects are held out: cross-validation over the source domains selects the threshold.
holdout = 0
val_cfg = dict(type="mmsafas.LeaveSourcesOutLoop", folds=3)
