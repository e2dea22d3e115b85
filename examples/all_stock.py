# SA-FAS with mmpretrain's own classifier, backbone, transforms, loops and checkpoints. Run it with
# mmpretrain's tools/train.py, or:
#
#     mmsafas stock train examples/all_stock.py --cfg-options data_root=data protocol=OCI_M
default_scope = "mmpretrain"
runner_type = "mmsafas.FASRunner"  # passes the next two settings to the data sets
data_root = "data"
protocol = "OCI_M"

model = dict(
    type="ImageClassifier",
    # mmpretrain's own preprocessor takes one view of a sample, and the contrastive loss needs two.
    data_preprocessor=dict(type="mmsafas.ViewPreprocessor"),
    backbone=dict(
        type="ResNet",
        depth=18,
        init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet18"),
    ),
    neck=[
        dict(type="GlobalAveragePooling"),
        dict(type="mmsafas.SupConNeck", temperature=0.1, loss_weight=0.1),
    ],
    head=dict(type="mmsafas.MultiHyperplaneHead", in_channels=512, num_domains=3),
)
custom_hooks = [dict(type="mmsafas.PGIRMHook", alpha=0.995, start_epoch=20)]

view = [
    dict(type="Rotate", magnitude_range=(0, 180), magnitude_std="inf", prob=1.0, pad_val=0),
    dict(type="RandomResizedCrop", scale=256, crop_ratio_range=(0.2, 1), aspect_ratio_range=(1, 1)),
    dict(type="RandomFlip", prob=0.5),
]
train_pipeline = [dict(type="MultiView", num_views=2, transforms=[view]), dict(type="PackInputs")]
test_pipeline = [
    dict(type="ResizeEdge", scale=270),
    dict(type="CenterCrop", crop_size=256),
    dict(type="PackInputs"),
]
train_dataloader, val_dataloader, test_dataloader = (
    dict(
        batch_size=96,
        num_workers=4,
        sampler=dict(type="DefaultSampler", shuffle=subset == "train"),
        dataset=dict(type="mmsafas.FASDataset", subset=subset, pipeline=pipeline),
    )
    for subset, pipeline in zip(
        ("train", "val", "test"), (train_pipeline, test_pipeline, test_pipeline), strict=True
    )
)
val_evaluator = dict(type="mmsafas.PADMetric")
# An upstream checkpoint has no threshold: set the one that validation logged for its epoch.
test_evaluator = dict(type="mmsafas.PADMetric", threshold=0.5)

optim_wrapper = dict(optimizer=dict(type="SGD", lr=5e-3, momentum=0.9, weight_decay=5e-4))
param_scheduler = dict(type="MultiStepLR", milestones=[40, 80], gamma=0.5)
train_cfg = dict(by_epoch=True, max_epochs=100)
val_cfg = dict()
test_cfg = dict()
default_hooks = dict(
    checkpoint=dict(type="CheckpointHook", max_keep_ckpts=1, save_best="val_eer", rule="less")
)
randomness = dict(seed=0)
