_base_ = ["irmv1.py"]

model = dict(
    losses=dict(bottleneck=dict(type="mmsafas.FeatureVariance", loss_weight=0.1, start_epoch=20))
)
