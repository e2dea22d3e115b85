model = dict(
    type="mmsafas.FASClassifier",
    backbone=dict(type="mmsafas.TimmEncoder", model_name="resnet18.tv_in1k"),
    neck=dict(type="mmsafas.SupConNeck", temperature=0.1, loss_weight=0.1),
    head=dict(type="mmsafas.MultiHyperplaneHead"),
    num_domains=3,  # `mmsafas train` sets this to the number of sources
    input_size=None,  # the weights' own size where they have a fixed one, otherwise 256
)
