"""The training loop: the whole step with ResNet-18, and all but the network."""

import resource
import time

import timm
import torch
from mmengine.registry import MODELS
from torch import nn

from benchmarks import fixtures, plain
from benchmarks.harness import print_row, time_side_by_side
from mmsafas.models.backbone import BackboneSpec


@MODELS.register_module()
class TrivialNetwork(nn.Linear):
    spec = BackboneSpec(16, 256, (0.5,) * 3, (0.25,) * 3)

    def __init__(self):
        super().__init__(3, 16)

    def forward(self, images):
        return super().forward(images[:, :, 16, 16])


TRIVIAL = {"model.backbone": dict(_delete_=True, type="mmengine.TrivialNetwork")}


def run_suite(directory, args):
    measure_full_step(fixtures.write_source_domains(directory / "few", args, 200, 48))
    measure_loop_overhead(fixtures.write_source_domains(directory / "many", args, 200, 1920))


def measure_full_step(root, videos=48):
    """Compare with a bare loop on preloaded batches. Our time includes loading."""
    trainer = plain.Trainer(timm.create_model("resnet18", num_classes=0), 512)
    batches = list(plain.build_training_loader(root, 0, batch_size=24))
    options = {"train_dataloader.batch_size": 24}
    variants = {"float32": options}
    if torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported():  # emulation is slow
        variants["--amp"] = options | {"amp": True}
    runners = [fixtures.build_ready_runner(root, variant) for variant in variants.values()]
    functions = [lambda: trainer.train_epoch(batches), *(r.train_loop.run_epoch for r in runners)]
    bare, *durations = (1000 * t / videos for t in time_side_by_side(*functions, rounds=2))
    for name, duration in zip(variants, durations, strict=True):
        print_row(
            f"training step, ResNet-18, {name}",
            bare,
            duration,
            "ms",
            "a sample; bare loop on ready batches",
        )


def measure_loop_overhead(root, videos=1920):
    trainer, batches = (
        plain.Trainer(TrivialNetwork(), 16),
        plain.build_training_loader(root, workers=4),
    )
    for name, workers in (("4 workers", 4), ("default workers", "auto")):
        runner = fixtures.build_ready_runner(
            root, TRIVIAL | {"train_dataloader.num_workers": workers}
        )
        times = time_side_by_side(
            lambda: trainer.train_epoch(batches), runner.train_loop.run_epoch, rounds=2
        )
        print_row(
            "loop with a trivial network",
            *(1000 * t / videos for t in times),
            "ms",
            f"a sample; {name} against 4",
        )
    measure_main_process(
        fixtures.build_ready_runner(
            root,
            TRIVIAL
            | {"train_dataloader.num_workers": 2, "val_dataloader.num_workers": 2, "holdout": 0.5},
        )
    )


def measure_main_process(runner):
    """Measure the main process's CPU time, excluding the normalization that a GPU would do."""
    torch.set_num_threads(1)  # idle threads spin, which would count as work
    preprocessor, arithmetic = runner.model.data_preprocessor, []
    normalize = preprocessor.normalize_images

    def normalize_with_timer(images):
        images.flatten()[:: resource.getpagesize()].sum()  # mapping the worker's pages does count
        start = time.thread_time()
        result = normalize(images)
        arithmetic.append(time.thread_time() - start)
        return result

    preprocessor.normalize_images = normalize_with_timer
    stages = {
        "training": (runner.train_loop.run_epoch, runner.train_dataloader, "a sample of two views"),
        "evaluation": (
            runner.val_loop.run,
            runner.val_dataloader,
            "a frame, metrics and files included",
        ),
    }
    for stage, (epoch, loader, unit) in stages.items():
        epoch()
        arithmetic.clear()
        start = time.process_time()
        for _ in range(5):
            epoch()
        cost = 1000 * (time.process_time() - start - sum(arithmetic)) / (5 * len(loader.dataset))
        print_row(
            f"main process's CPU time, {stage}", None, cost, "ms", f"{unit}; batch 96, 256 px"
        )
