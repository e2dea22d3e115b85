"""The demo's training alone and twice at once, on two cores."""

import os
import subprocess
from itertools import count

from benchmarks.harness import MMSAFAS, measure_seconds, print_row

#: What GNU OpenMP does when nothing is set.
OPENMP_DEFAULT = {"GOMP_SPINCOUNT": "300000"}


def run_suite(directory, args):
    subprocess.run([*MMSAFAS, "synth", directory / "data"], check=True, capture_output=True)
    two_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    train = ["taskset", "-c", two_cores, *MMSAFAS, "train", "safas_demo"]
    train += ["--data-root", directory / "data", "--work-dir"]
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    work_dirs = (directory / f"run{index}" for index in count())

    def run_demos(process_count, settings):
        options = {"env": inherited | settings, "stdout": subprocess.DEVNULL}
        processes = [
            subprocess.Popen([*train, next(work_dirs)], **options) for _ in range(process_count)
        ]
        assert not any([process.wait() for process in processes])

    alone = measure_seconds(lambda: run_demos(1, {}))
    spinning = measure_seconds(lambda: run_demos(1, OPENMP_DEFAULT))
    print_row(
        "the demo's training, alone", spinning, alone, "s", "against OpenMP's default spinning"
    )
    together = measure_seconds(lambda: run_demos(2, {}))
    print_row(
        "two of them at once", 0, together, "s", f"{together / alone:.2f} times as long as one"
    )
