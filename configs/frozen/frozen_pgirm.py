# A hyperplane for each domain and PG-IRM, without the contrastive loss.
_base_ = ["../safas_accurate.py"]

model = dict(neck=None)
