_base_ = ["erm.py"]

model = dict(losses=dict(simsiam=dict(type="mmsafas.SimSiamLoss", loss_weight=0.1)))
