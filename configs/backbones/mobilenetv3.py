# The one to deploy on a CPU.
_base_ = ["../safas_ocim.py"]

model = dict(backbone=dict(model_name="mobilenetv3_small_100.lamb_in1k"), input_size=224)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=3e-4, weight_decay=0.01))
