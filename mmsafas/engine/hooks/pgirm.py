"""PG-IRM in MMEngine's Runner."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmsafas.engine.loaders import unwrap_model
from mmsafas.errors import UserError
from mmsafas.nn import PGIRM, Hyperplanes
from mmsafas.registry import HOOKS


@HOOKS.register_module()
class PGIRMHook(Hook):
    """Attach ``mmsafas.nn.PGIRM`` to the run's optimizer, with any classifier and any loop.

    Args:
        alpha: The weight of a hyperplane itself in its interpolation with the farthest one.
            It
            applies per optimizer step, not per epoch.
        start_epoch: ``T_a``, counted from 0. An iteration-based loop counts passes over the
            data.
        variant: ``released`` for the authors' code, ``paper`` for the published algorithm.
        planes: The name of a ``(planes, channels)`` parameter, for a head without
            ``Hyperplanes``.

    Raises:
        UserError: The model does not have exactly one set of hyperplanes, or their number is
            neither 1 nor the number of sources.
    """

    priority = "ABOVE_NORMAL"

    def __init__(
        self,
        alpha: float = 0.995,
        start_epoch: int = 20,
        variant: str = "released",
        planes: str | None = None,
    ) -> None:
        PGIRM.check_settings(alpha, variant)
        self.alpha, self.variant = alpha, variant
        self.start_epoch, self.planes = start_epoch, planes

    def before_train(self, runner: Runner) -> None:
        model = unwrap_model(runner)
        if self.planes:
            matches = [weight for name, weight in model.named_parameters() if name == self.planes]
        else:
            matches = [part.planes for part in model.modules() if isinstance(part, Hyperplanes)]
        if len(matches) != 1:
            raise UserError(
                "PGIRMHook requires one MultiHyperplaneHead, or the name of a parameter as in "
                f"planes='head.fc.weight'; found {len(matches)} with planes={self.planes!r}"
            )
        dataset = getattr(runner.train_dataloader, "dataset", None)  # a fold has batches only
        # An extra hyperplane would stay untrained and still affect the score.
        sources = getattr(dataset, "metainfo", {}).get("sources")
        if sources and not self.planes and len(matches[0]) not in (1, len(sources)):
            raise UserError(f"there are {len(sources)} sources; set num_domains={len(sources)}")
        self._pgirm = PGIRM(matches[0], runner.optim_wrapper.optimizer, self.alpha, self.variant)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        epoch = runner.epoch or runner.iter // len(runner.train_dataloader)
        self._pgirm.enabled = epoch >= self.start_epoch

    def after_train(self, runner: Runner) -> None:
        self._pgirm.remove()
