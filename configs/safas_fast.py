# A student of safas_accurate that costs less than the starter: MobileNetV4 on a context crop, with
# one of the starter's networks. The teacher is trained first, into the work_dir's teacher/.
# To use one that you have, set model.losses.distillation.teacher=run/final.pth.
_base_ = ["safas_accurate.py"]

model = dict(
    backbone=dict(
        adapter=None,
        branches=dict(
            scene=dict(
                _delete_=True,
                type="mmsafas.TimmEncoder",
                model_name="mobilenetv4_conv_small.e2400_r224_in1k",
                input_size=144,
                context=2.7,
                stages=4,
            ),
            near=dict(output="both"),
            far=None,
        ),
    ),
    neck=None,
    head=dict(shared=True, prior_weights=(0.2,)),
    losses=dict(distillation=dict(type="mmsafas.DistillationLoss", teacher="safas_accurate")),
)
optim_wrapper = dict(optimizer=dict(lr=0.001, weight_decay=1.0))
