"""An OCIM-sized epoch of safas_ocim with its validation, on one GPU. It needs no data.

It is timed against the plain recipe on the same samples, and against the bare training step.
"""

import statistics
import time

import timm
import torch
from mmengine.hooks import Hook

from benchmarks import fixtures, plain
from benchmarks.harness import measure_seconds, print_row
from mmsafas.config.loading import load_config
from mmsafas.engine import build_runner
from mmsafas.engine.batch_cache import stop_workers

#: Each domain of OCI_M: its number of videos, and a crop size that suits its frames
#: (1080x1920, up to 720x1280, 320x240, and about 640x480).
DOMAINS = {"a": (4950, 600), "b": (600, 300), "c": (1200, 100), "target": (280, 220)}
VARIANTS = {"default": {}, "--amp": {"amp": True}, "--amp, compile": {"amp": True, "compile": True}}
WARMUP_EPOCHS, TIMED_EPOCHS = 2, 5


def run_suite(directory, args):
    if not torch.cuda.is_available():
        print("| GPU training | | | | not measured: there is no GPU |")
        return
    write_data_root(directory, args)
    runs = {name: time_run(directory, name, options) for name, options in VARIANTS.items()}
    runner = runs["default"].runner
    step_count = len(runner.train_dataloader.dataset) / runner.train_dataloader.batch_size
    worker_counts = sorted({4, runner.train_dataloader.num_workers})
    baselines = {
        **{f"plain recipe, {n} workers": time_plain_epoch(runner, n) for n in worker_counts},
        "bare float32 steps, no validation": step_count * time_bare_step(amp=False),
        "bare bfloat16 steps, no validation": step_count * time_bare_step(amp=True),
    }
    for name, timer in runs.items():
        total, training = timer.get_seconds()
        notes = f"of which training {training:.3g} s; the first took {timer.epochs[0][0]:.3g} s"
        for baseline, baseline_seconds in baselines.items():
            print_row(f"epoch, {name}, against the {baseline}", baseline_seconds, total, "s", notes)


def write_data_root(root, args):
    for name, (video_count, side) in DOMAINS.items():
        fixtures.write_domain(root / name, args, side, video_count, frame_count=3)


class EpochTimer(Hook):
    """Time each epoch from the end of the previous one, so that no work is excluded."""

    priority = "LOWEST"

    def before_train(self, runner):
        self.runner, self.epochs, self.start = runner, [], time.perf_counter()

    def after_train_epoch(self, runner):
        torch.cuda.synchronize()
        self.training_seconds = time.perf_counter() - self.start

    def after_evaluated_epoch(self, runner, metrics, last):
        start, self.start = self.start, time.perf_counter()
        self.epochs.append((self.start - start, self.training_seconds))

    def get_seconds(self):
        """Return the median seconds of a whole epoch, and of its training."""
        return [statistics.median(part) for part in zip(*self.epochs[WARMUP_EPOCHS:], strict=True)]


def time_run(root, name, options):
    settings = {
        "log_level": "WARNING",
        "model.backbone.pretrained": False,
        "default_hooks.pgirm.start_epoch": 0,
        "train_cfg.max_epochs": WARMUP_EPOCHS + TIMED_EPOCHS,
    }
    domains = {"sources": fixtures.SOURCES, "target": "target"}
    runner = build_runner(
        load_config(
            "safas_ocim",
            data_root=root,
            work_dir=root / name,
            options=settings | options,
            **domains,
        )
    )
    runner.register_hook(timer := EpochTimer())
    runner.train()
    stop_workers(runner.train_dataloader)
    return timer


def time_plain_epoch(runner, worker_count):
    """Time the plain recipe's second epoch on the runner's samples. It saves no checkpoint."""

    def build_loader(dataset):
        infos = map(dataset.get_data_info, range(len(dataset)))
        samples = [(info["img_path"], info["gt_label"], info["domain"]) for info in infos]
        return plain.build_loader(samples, dataset.training, worker_count)

    training = build_loader(runner.train_dataloader.dataset)
    validation = build_loader(runner.val_dataloader.dataset)
    trainer = plain.Trainer(timm.create_model("resnet18", num_classes=0), 512)
    times = [
        measure_seconds(lambda: (trainer.train_epoch(training), trainer.run_validation(validation)))
        for _ in range(2)
    ]
    return times[-1]


def time_bare_step(amp, step_count=60):
    """Time ResNet-18's forward pass, backward pass and SGD step on 192 preloaded views."""
    network = timm.create_model("resnet18", num_classes=1).cuda()
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4)
    images = torch.randn(192, 256, 256, 3, device="cuda").permute(0, 3, 1, 2)

    def run_steps():
        for _ in range(step_count):
            with torch.autocast("cuda", torch.bfloat16, enabled=amp):
                loss = network(images).float().square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return min(measure_seconds(run_steps) for _ in range(3)) / step_count
