# SA-FAS with the training recipe of the authors' released code, validated on the sources only.
_base_ = ["_base_/model.py", "_base_/data.py", "_base_/schedule.py", "_base_/runtime.py"]

# Among the default hooks, where a child config's custom_hooks cannot erase it.
default_hooks = dict(pgirm=dict(type="mmsafas.PGIRMHook", alpha=0.995, start_epoch=20))
