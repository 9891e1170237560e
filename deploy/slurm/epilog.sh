#!/bin/sh
# Slurm epilog: takes a job out of the folder that prolog.sh writes.
# It always exits 0, because a failing epilog drains the node.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
: "${GPU_JOB_DIR:=/run/gpu-exporter-jobs}"

forget() (
    umask 022
    cd "$GPU_JOB_DIR" || exit
    exec 9>.lock
    flock -w 30 9 || exit
    for name in *; do
        grep -qs "^$SLURM_JOB_ID " "$name" || continue
        if grep -v "^$SLURM_JOB_ID " "$name" >.new; then mv .new "$name"; else rm "$name" .new; fi
    done
)

[ ! -d "$GPU_JOB_DIR" ] || forget
exit 0
