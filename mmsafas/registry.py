"""Children of MMEngine's root registries.

MMEngine imports this module when a config says ``type="mmsafas.Name"``, and then the ``locations``,
so upstream tools need no ``custom_imports``.
"""

from mmengine import registry as root

from mmsafas.compat import patch_all

patch_all()


def _create_child_registry(parent: root.Registry, *locations: str) -> root.Registry:
    return root.Registry(parent.name, parent=parent, scope="mmsafas", locations=list(locations))


DATASETS = _create_child_registry(root.DATASETS, "mmsafas.datasets")
DATA_SAMPLERS = _create_child_registry(root.DATA_SAMPLERS, "mmsafas.datasets")
TRANSFORMS = _create_child_registry(root.TRANSFORMS, "mmsafas.datasets")
MODELS = _create_child_registry(root.MODELS, "mmsafas.models")
HOOKS = _create_child_registry(root.HOOKS, "mmsafas.engine")
LOOPS = _create_child_registry(root.LOOPS, "mmsafas.engine")
OPTIM_WRAPPERS = _create_child_registry(root.OPTIM_WRAPPERS, "mmsafas.engine")
RUNNERS = _create_child_registry(root.RUNNERS, "mmsafas.engine")
METRICS = _create_child_registry(root.METRICS, "mmsafas.evaluation.pad_metric")
