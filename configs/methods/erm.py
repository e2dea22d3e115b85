# One hyperplane for all domains and no other loss. The PG-IRM hook then has no effect.
_base_ = ["../safas_ocim.py"]

model = dict(neck=None, head=dict(shared=True))
