# ERM with SA-FAS's contrastive loss: positives share domain and label.
_base_ = ["../safas_ocim.py"]

model = dict(head=dict(shared=True))
