# The contrastive loss, with one hyperplane for all domains.
_base_ = ["../safas_accurate.py"]

model = dict(head=dict(shared=True))
# One hyperplane gets every source's gradient, where each of SA-FAS's gets a fraction.
optim_wrapper = dict(optimizer=dict(lr=0.01, weight_decay=0.01))
