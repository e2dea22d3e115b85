# Fine-tuned at a low rate. The weights' own 518 px would mean five times the tokens, and most
# face crops have no such detail.
_base_ = ["../safas_ocim.py"]

model = dict(backbone=dict(model_name="vit_small_patch14_dinov2.lvd142m"), input_size=224)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=5e-6, weight_decay=0.01),
    clip_grad=dict(max_norm=1.0),
)
