#!/usr/bin/env bash
# What S3Pool and SGAN's samples do to SA-FAS, on the schedule of methods.sh and beside its table.
# Usage: benchmarks/companions.sh DATA_ROOT WORK_DIR
set -euo pipefail
root=$1 work_dir=$2 here=$(cd "$(dirname "$0")" && pwd)

for domain in sim_o sim_c sim_i sim_m; do
    [ -f "$work_dir/samples/$domain/manifest.csv" ] ||
        "${PYTHON:-python}" -m mmsafas train sgan_attacks --data-root "$root" --sources "$domain" \
            --work-dir "$work_dir/sgan/$domain" --cfg-options "custom_hooks.0.out=$work_dir/samples"
done
printf '_base_ = ["%s"]\nextra_train = "%s"\n' \
    "$here/../configs/safas_ocim.py" "$work_dir/samples" >"$work_dir/safas_sgan.py"
exec "$here/methods.sh" "$root" "$work_dir/table" s3pool "$work_dir/safas_sgan.py"
