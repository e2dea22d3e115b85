#!/usr/bin/env bash
# Usage: tools/slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [options of `mmsafas train`]
# GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS size the job. Without GPUs, set GRES=none.
set -euo pipefail
: "${4:?usage: slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [options]}"
per_node=${GPUS_PER_NODE:-8}
read -ra extra <<<"${SRUN_ARGS:-}"
[[ -z ${PORT:-} ]] || export MASTER_PORT=$PORT

exec srun --partition="$1" --job-name="$2" --gres="${GRES:-gpu:$per_node}" \
    --ntasks="${GPUS:-8}" --ntasks-per-node="$per_node" --cpus-per-task="${CPUS_PER_TASK:-8}" \
    --kill-on-bad-exit=1 "${extra[@]}" \
    "${PYTHON:-python}" -u -m mmsafas train "$3" --work-dir "$4" "${@:5}"
