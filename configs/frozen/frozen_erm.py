# One hyperplane for all domains and no other loss.
_base_ = ["../safas_accurate.py"]

model = dict(neck=None, head=dict(shared=True))
# One hyperplane gets every source's gradient, where each of SA-FAS's gets a fraction.
optim_wrapper = dict(optimizer=dict(lr=0.01, weight_decay=0.01))
