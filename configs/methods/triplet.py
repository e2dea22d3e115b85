_base_ = ["erm.py"]

model = dict(losses=dict(triplet=dict(type="mmsafas.TripletLoss", margin=0.1, loss_weight=0.1)))
