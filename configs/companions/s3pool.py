# SA-FAS with S3Pool in place of ResNet's max-pooling.
_base_ = ["../safas_ocim.py"]

model = dict(
    backbone=dict(
        replace=dict(maxpool=dict(type="mmsafas.S3Pool", kernel_size=2, stride=2, grid_size=8))
    )
)
