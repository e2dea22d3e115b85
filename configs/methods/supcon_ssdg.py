# SupCon with SSDG's groups: all live samples in one, attacks by domain.
_base_ = ["supcon.py"]

model = dict(neck=dict(positives="ssdg"))
