"""The configs with context views, reduced to train quickly and without downloads."""

from mmsafas.config.loading import load_config


def load_tiny_context_config(root, work_dir, options=None, config="safas_accurate", **settings):
    branches = "model.backbone.branches"
    tiny_options = {
        f"{branches}.scene.model_name": "test_vit",
        f"{branches}.scene.input_size": 32,
        f"{branches}.scene.blocks": 1,
        **{f"{branches}.{name}.pretrained": False for name in ("scene", "near")},
        f"{branches}.far": None,
        "model.head.prior_weights": (0.25,),
        "model.backbone.cached_passes": 1,
        "train_dataloader.batch_size": 24,
        "train_cfg.max_epochs": 3,
        "eval_frames": 1,
    }
    return load_config(
        config,
        data_root=root,
        work_dir=work_dir,
        options=tiny_options | (options or {}),
        **settings,
    )
