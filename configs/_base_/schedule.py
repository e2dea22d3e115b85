optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=5e-3, momentum=0.9, weight_decay=5e-4)
)
auto_scale_lr = dict(base_batch_size=96)  # for --auto-scale-lr
# ICM_O has a third of the videos of the other protocols, so it gets three times the epochs.
param_scheduler = [
    dict(type="MultiStepLR", milestones=dict(default=[40, 80], ICM_O=[120, 240]), gamma=0.5)
]
train_cfg = dict(
    type="mmsafas.FASTrainLoop", max_epochs=dict(default=100, ICM_O=300), val_interval=1
)
val_cfg = dict(type="mmsafas.FASValLoop")
test_cfg = dict(type="mmsafas.FASTestLoop")
