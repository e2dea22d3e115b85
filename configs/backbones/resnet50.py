_base_ = ["../safas_ocim.py"]

model = dict(backbone=dict(model_name="resnet50.a1_in1k"))
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-4, weight_decay=0.01))
