# A view's only positive is the other view of its sample.
_base_ = ["supcon.py"]

model = dict(neck=dict(positives="instance", projector=128))
