_base_ = ["../safas_ocim.py"]

model = dict(backbone=dict(model_name="convnext_atto.d2_in1k"), input_size=224)
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=0.05),
    clip_grad=dict(max_norm=1.0),
)
