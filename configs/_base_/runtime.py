default_scope = "mmpretrain"
runner_type = "mmsafas.FASRunner"

default_hooks = dict(
    runtime_info=dict(type="mmsafas.DeferredInfoHook"),
    param_scheduler=dict(type="ParamSchedulerHook"),
    logger=dict(type="LoggerHook", interval=20),
    checkpoint=dict(type="mmsafas.SafeCheckpointHook", interval=1, max_keep_ckpts=1),
)
env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
randomness = dict(seed=0, deterministic=False)
log_level = "INFO"
load_from = None
resume = False
