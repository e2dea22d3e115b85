# CLIP's image encoder, fully fine-tuned. This config is tested without its pretrained weights.
_base_ = ["../safas_ocim.py"]

model = dict(backbone=dict(model_name="vit_base_patch16_clip_quickgelu_224.openai"))
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-6, weight_decay=1e-6),
    clip_grad=dict(max_norm=1.0),
)
