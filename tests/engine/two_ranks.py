"""Training runs for ``test_two_ranks``, alone and under torchrun: ``two_ranks.py ROOT OUT``."""

import sys
from pathlib import Path

import torch
from mmengine.hooks import Hook

from mmsafas import engine
from mmsafas.engine.loaders import unwrap_model
from tests.support import load_tiny_config

CASES = {
    "safas_ocim": {"optim_wrapper.accumulative_counts": 2, "default_hooks.pgirm.start_epoch": 0},
    "gacfas": {"model.losses.gac.start_epoch": 0},
    "ssdg": {},
}


class GradientRecorder(Hook):
    def before_train(self, runner):
        self.steps, parameters = [], list(unwrap_model(runner).parameters())
        runner.optim_wrapper.optimizer.register_step_pre_hook(
            lambda *_: self.steps.append(torch.cat([p.grad.flatten() for p in parameters]))
        )


def record_run(root, output_directory, config, options):
    runner = engine.build_runner(
        load_tiny_config(root, output_directory / config, options | {"eval_frames": 1}, config)
    )
    unwrap_model(runner).data_preprocessor.double()
    runner.register_hook(gradients := GradientRecorder())
    runner.train()
    results = {
        "gradients": gradients.steps,
        "weights": unwrap_model(runner).state_dict(),
        "test": runner.test(),
    }
    torch.save(results, output_directory / f"{config}_{runner.rank}.pth")


def record_all(root, output_directory):
    # In float64, since training amplifies the rounding of another order of summation.
    torch.set_default_dtype(torch.float64)
    try:
        for case in CASES.items():
            record_run(root, output_directory, *case)
        record_run(
            root,
            output_directory / "local_bn",
            "safas_ocim",
            CASES["safas_ocim"] | {"model.sync_bn": False},
        )
    finally:
        torch.set_default_dtype(torch.float32)


if __name__ == "__main__":
    record_all(*map(Path, sys.argv[1:]))
