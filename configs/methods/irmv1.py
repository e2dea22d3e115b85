# The penalty starts when PG-IRM's projection would.
_base_ = ["erm.py"]

model = dict(losses=dict(irm=dict(type="mmsafas.IRMPenalty", loss_weight=1.0, start_epoch=20)))
