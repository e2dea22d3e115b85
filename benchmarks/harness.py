"""Timing, pinning and printing."""

import os
import platform
import re
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import torch

MMSAFAS = [sys.executable, "-m", "mmsafas"]

# A child's peak memory starts at its parent's size, so a small process must start the command.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def print_header():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    cores = len(os.sched_getaffinity(0))
    print(
        f"{cpu[1] if cpu else platform.machine()}, {cores} cores, {gpu}, torch {torch.__version__}"
    )
    print("\n| work | baseline | mmsafas | ratio | notes |\n|---|--:|--:|--:|---|", flush=True)


def print_row(work, baseline, value, unit, notes=""):
    against, ratio = (
        (f"{baseline:.3g} {unit}", f"{baseline / value:.2f}x") if baseline else ("", "")
    )
    print(f"| {work} | {against} | {value:.3g} {unit} | {ratio} | {notes} |", flush=True)


@contextmanager
def pin_to_one_core():
    """Restrict this process, its threads and its children to one core."""
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, {min(cores)})
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(threads)


def measure_seconds(work):
    start = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def time_side_by_side(*functions, rounds=3):
    """Return each function's median seconds over interleaved rounds, after one warm-up round."""
    times = [[measure_seconds(work) for work in functions] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def measure_process(*command, rounds=1):
    """Return the median seconds of a command, and the peak MB of its largest process."""
    results = []
    for _ in range(rounds):
        completed = subprocess.run(
            [sys.executable, "-c", _MEASURE, *map(str, command)], capture_output=True, text=True
        )
        if completed.returncode:
            raise RuntimeError(completed.stderr[-3000:])
        results.append(tuple(map(float, completed.stdout.split())))
    return sorted(results)[len(results) // 2]
