# SA-FAS without the contrastive loss.
_base_ = ["../safas_ocim.py"]

model = dict(neck=None)
