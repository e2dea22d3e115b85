#!/usr/bin/env bash
# The simulated table of docs/methods.md: pretrained ResNet-18 at 64 px, on a schedule for a CPU.
# Usage: benchmarks/methods.sh DATA_ROOT WORK_DIR [CONFIG ... and options of `mmsafas benchmark`]
set -euo pipefail
root=$1 work_dir=$2
shift 2
[ $# -gt 0 ] || set -- erm supcon pgirm safas_ocim

exec "${PYTHON:-python}" -m mmsafas benchmark "$@" --data-root "$root" --work-dir "$work_dir" \
    --parallel 2 --amp --cfg-options model.input_size=64 train_dataloader.batch_size=32 \
    train_cfg.max_epochs=8 'param_scheduler.0.milestones=[4,6]' \
    default_hooks.pgirm.start_epoch=2 default_hooks.pgirm.alpha=0.95
