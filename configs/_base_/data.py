# These settings are resolved when a run starts, so a child config or an option can override them.
data_root = "data"
protocol = None  # a name or a file, see docs/protocols.md; with no choice at all, OCI_M
sources = None  # or name your own domains; without a target, the model is for deployment
target = None  # without sources, every other domain of the data root is one
source_splits = None  # None takes every split, as SA-FAS does; SSDG takes ["train", "test"]
target_splits = None
extra_train = None  # another root, whose domains extend the same-named sources in training
holdout = 0.1  # fraction of each source's subjects that selects the checkpoint and the threshold
eval_frames = 3  # a video's score is the mean over this many fixed frames; None for all

train_dataloader = dict(
    batch_size=96,  # videos in one forward pass, over all processes together
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="mmsafas.FASDataset",
        subset="train",
        pipeline=[dict(type="mmsafas.RandomViews", num_views=2, area=(0.2, 1.0), degrees=180)],
    ),
)
val_dataloader, test_dataloader = (
    dict(
        batch_size=96,
        sampler=dict(type="DefaultSampler", shuffle=False),
        dataset=dict(
            type="mmsafas.FASDataset", subset=subset, pipeline=[dict(type="mmsafas.CenterView")]
        ),
    )
    for subset in ("val", "test")
)
val_evaluator = dict(type="mmsafas.PADMetric")
test_evaluator = dict(type="mmsafas.PADMetric")
