# The penalty starts when PG-IRM's projection would.
_base_ = ["erm.py"]

model = dict(losses=dict(vrex=dict(type="mmsafas.RiskVariance", loss_weight=10.0, start_epoch=20)))
