"""Hooks that write the outputs of a finished SGAN run."""

from itertools import chain, islice
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmsafas.errors import UserError
from mmsafas.faces.crop import encode_crop
from mmsafas.formats.generated_domains import check_replaceable, start_domain
from mmsafas.formats.manifest import Clip, read_domain_metadata, write_manifest
from mmsafas.formats.metadata import CropRule
from mmsafas.registry import HOOKS
from mmsafas.utils import atomic


@HOOKS.register_module()
class ModeCoverageHook(Hook):
    """Write the mode coverage of each generator on a ``GaussianGrid`` to ``coverage.json``."""

    @torch.no_grad()
    def after_train(self, runner: Runner) -> None:
        model, grid = runner.model, runner.train_dataloader.dataset
        torch.manual_seed(runner.seed)
        generators = (model.generator, *model.local_generators)
        first, *local = (grid.compute_coverage(model(10_000, g).cpu()) for g in generators)
        runner.logger.info(f"Mode coverage: {first}; of the local generators: {local}")
        atomic.write_json(Path(runner.work_dir, "coverage.json"), {"global": first, "local": local})


@HOOKS.register_module()
class WriteAttacksHook(Hook):
    """Write generated samples as attacks to ``out/DOMAIN``, for a config's ``extra_train``.

    Args:
        out: The output data root. The default is ``samples`` in the work directory.
        ratio: The number of samples per attack clip in the training set.

    Raises:
        UserError: The output would overwrite other data, or the pipeline does not produce one
            view of the model's ``image_size``.
    """

    def __init__(self, out: str | None = None, ratio: float = 0.5) -> None:
        self.out, self.ratio = out, ratio

    def before_train(self, runner: Runner) -> None:
        dataset = runner.train_dataloader.dataset
        self._directory = Path(self.out or Path(runner.work_dir, "samples"), dataset.sources[0])
        check_replaceable([self._directory], "sgan")
        if getattr(dataset[0]["inputs"], "shape", (0, 0))[1] != (size := runner.model.image_size):
            raise UserError(f"the pipeline must produce one view of model.image_size={size}")

    @torch.no_grad()
    def after_train(self, runner: Runner) -> None:
        directory, dataset = self._directory, runner.train_dataloader.dataset
        rule = read_domain_metadata(dataset.root / directory.name).crop_rule
        start_domain(directory, "sgan", rule, runner.experiment_name)
        torch.manual_seed(runner.seed)
        count, clips = max(1, round(self.ratio * len(dataset))), []
        # The generator uses batch statistics, so the batch size must be that of training.
        batches = (runner.model(runner.train_dataloader.batch_size) for _ in range(count))
        for index, sample in enumerate(islice(chain.from_iterable(batches), count)):
            image = ((sample + 1) * 127.5).round().byte().permute(1, 2, 0).cpu().numpy()
            clip = Clip(f"sgan/{index}", False, "train", "", "sgan", f"crops/{index}_", "0.png")
            encoded = encode_crop(CropRule(lossless=True), image)
            (directory / (clip.crops + clip.frames)).write_bytes(encoded)
            clips.append(clip)
        write_manifest(directory, clips)
        runner.logger.info(f"Wrote {len(clips)} attacks; train with extra_train={directory.parent}")
